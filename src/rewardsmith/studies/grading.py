"""A graded score for tasks with requirements, which tells policies apart while all of their episodes fail."""

from collections.abc import Iterable, Sequence

from rewardsmith.records.evaluation import Benchmark, Rollouts
from rewardsmith.records.summary import Confirmed, Summary
from rewardsmith.records.task import RequirementInfo
from rewardsmith.search.finish.confirm import WINNER, confirmed
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies.spec import Study
from rewardsmith.tasks.loading.catalog import load_task

ENDED_EARLY = 0.5
"""The most that an episode can get if it terminated without success."""


def graded_tasks(study: Study, tasks: Iterable[str]) -> list[str]:
    """Those of `tasks` on which the study counts grades."""
    return [task for task in tasks if study.graded and load_task(task).requirements]


def grades(benchmark: Benchmark, requirements: Sequence[RequirementInfo]) -> tuple[float, ...]:
    """Each episode's grade, from 0 to 1. Only an episode that passes gets 1.

    It is 1 over the worst requirement's multiple of its limit, so twice the limit gives 0.5. That is multiplied by the
    success test's score, and after a termination by `ENDED_EARLY` times the share of the time limit that it lasted.
    """
    found = []
    for episode in range(len(benchmark.scores)):
        grade = 1 / max(1.0, *(each.ratio(benchmark.requirements[each.name][episode]) for each in requirements))
        if benchmark.success:
            grade *= benchmark.success[episode]
        if benchmark.terminated[episode]:
            grade *= ENDED_EARLY * benchmark.lasted[episode]
        found.append(grade)
    return tuple(found)


def graded_summary(files: Workspace) -> Summary:
    """A finished search's summary, with mean grades in place of the shares of episodes that pass.

    The grades come from its recorded episodes. The search itself never sees them, and its files stay as they are.
    """
    summary = files.summary()
    if summary.winner is None:
        return summary
    requirements, retrainings = files.report_plan().task.requirements, files.confirmation().rewards

    def graded(rollouts: Rollouts | None) -> Benchmark:
        assert rollouts and rollouts.benchmark, "A policy that has a score has its episodes."
        return rollouts.benchmark.model_copy(update={"scores": grades(rollouts.benchmark, requirements)})

    def retrained(name: str) -> Confirmed:
        return confirmed([graded(run.rollouts) for run in retrainings[name]])

    played = {id: each for row in summary.rounds for id, each in files.measurements(row.round).rollouts.items()}
    scores = {row.id: graded(played[row.id]).score for row in summary.candidates if row.benchmark_score is not None}
    winner = {
        "selection_score": scores.get(summary.winner.id),
        "confirmed": retrained(WINNER) if summary.winner.confirmed else None,
    }
    candidates = (row.model_copy(update={"benchmark_score": scores.get(row.id)}) for row in summary.candidates)
    return summary.model_copy(
        update={
            "winner": summary.winner.model_copy(update=winner),
            "baselines": {name: retrained(name) for name in summary.baselines},
            "candidates": tuple(candidates),
        }
    )
