"""Checks that a search's files come from one run, so that a score is shown only with its own reward and policy.

DVC replaces a search's files stage by stage, so an interrupted run leaves new rounds beside an old summary, under
the same candidate ids. Whatever shows or hands over a result reads it through here, where contents are compared.
"""

from pathlib import Path

from rewardsmith.records.state import EvaluatedCandidate, SearchState, Selection
from rewardsmith.records.summary import Summary, Winner
from rewardsmith.store.cache import content_name
from rewardsmith.store.files import DamagedFile
from rewardsmith.store.workspace import Workspace

WINNER = "winner"
"""The name of the winner's retrainings in a confirmation."""


class InconsistentSearch(DamagedFile):
    """A search's files come from different runs."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        return "{} does not describe the stored rounds: {}, so another search has begun there. Finish it.".format(
            *self.args
        )


def consistent_round(files: Workspace, round: int) -> Selection:
    """A round's members, if each is the code that was verified and trained, with the episodes that were scored."""
    selection, trainings = files.selection(round), files.trainings(round)
    codes = {each.id: each.verdict.code for each in files.verdicts(round).candidates}
    rollouts = files.measurements(round).rollouts
    for member in selection.members:
        same = codes.get(member.id) == member.code
        if same and member.status == "trained":
            result, scored = trainings.results.get(member.id), rollouts.get(member.id)
            same = bool(result and scored and result.policy == member.policy)
            same = same and member.evaluation.episodes in (None, scored and scored.episodes)
        if not same:
            raise InconsistentSearch(files.record_file("select", round), f"{member.id} is now another reward or policy")
    return selection


def consistent_summary(files: Workspace) -> tuple[Summary, SearchState]:
    """The summary and the final state, if the first was drawn from the second. Raises InconsistentSearch."""
    summary, plan, state = files.summary(), files.report_plan(), SearchState()
    for key, value in plan.settings.decisive().items():
        if summary.settings.get(key, value) != value:
            raise InconsistentSearch(files.summary_file, f"{key} has changed")
    scores: dict[str, float] = {}
    for round in range(1, len(summary.rounds) + 1):
        state = state.after(consistent_round(files, round))
        scores |= {
            id: each.benchmark.score for id, each in files.measurements(round).rollouts.items() if each.benchmark
        }
    stored = {
        id: (m.status, m.fitness, scores.get(id) if m.status == "trained" else None) for id, m in state.members.items()
    }
    told = {row.id: (row.status, row.fitness, row.benchmark_score) for row in summary.candidates}
    if other := sorted(id for id in stored | told if stored.get(id) != told.get(id)):
        raise InconsistentSearch(files.summary_file, f"{other[0]} has other scores")
    if summary.winner:
        for run in files.confirmation().rewards.get(WINNER, ()):
            if run.job.reward != state.members[summary.winner.id].reward:
                raise InconsistentSearch(files.summary_file, "it confirms another reward")
            if run.job.task.fingerprint != plan.task.ref.fingerprint:
                raise InconsistentSearch(files.summary_file, "the task has changed")
    return summary, state


def trained_policy(files: Workspace, round: int, blob: str) -> Path:
    """The file of a policy that was trained during the search. Raises DamagedFile."""
    return _intact(files.folder("train", round) / Path(blob).name, blob)


def winner_policy(files: Workspace, winner: Winner, member: EvaluatedCandidate) -> Path:
    """The file of the policy that was handed over: the first retraining's, unless that broke."""
    retrained = [run.result.policy for run in files.confirmation().rewards.get(WINNER, ())]
    blob = next(iter(retrained), None) or member.policy
    return _intact(files.reports / winner.policy_file, str(blob))


def _intact(path: Path, blob: str) -> Path:
    """A blob is named by its content."""
    if not path.is_file():
        raise DamagedFile(f"{path} is missing. Run the search again to rebuild it.")
    if content_name(path.read_bytes(), Path(blob).suffix) != blob:
        raise DamagedFile(
            f"{path} is damaged: it is not the policy that was scored. Delete it and run the search again."
        )
    return path
