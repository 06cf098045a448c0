"""DrEureka's domain randomisation, which runs after the winner is confirmed.

It sweeps each physical parameter to find the bounds within which the winner's policy still works. A model then proposes
ranges within those bounds, and the winner is retrained on them. Last, the policies trained with and without
randomisation are compared under held-out physics.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence

from rewardsmith.config.settings import Settings
from rewardsmith.errors import RewardFault, Unsupported
from rewardsmith.evaluate.benchmark import RolloutJob
from rewardsmith.methods.dreureka.ranges import GRIDS, bounded, draw_ranges, range_requests, read_ranges
from rewardsmith.records.calls import ModelCall
from rewardsmith.records.evaluation import Benchmark
from rewardsmith.records.plans import ReportPlan
from rewardsmith.records.state import EvaluatedCandidate
from rewardsmith.records.summary import (
    RANDOMISATION_FILE,
    Confirmed,
    Randomisation,
    Randomised,
    Ranges,
    Retraining,
    Sweep,
    Transfer,
)
from rewardsmith.records.task import TaskInfo
from rewardsmith.records.training import TrainJob
from rewardsmith.search.execution.caps import CapReached
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.confirm import confirmed
from rewardsmith.search.finish.finish import FollowUp
from rewardsmith.statistics import describe_interval
from rewardsmith.store.files import write_record, write_unless_edited
from rewardsmith.store.workspace import Workspace
from rewardsmith.tasks.sim.physics import WITH_MUJOCO, mujoco_of
from rewardsmith.tasks.sim.start import with_simulator

log = logging.getLogger(__name__)

HELD_OUT: Ranges = dict.fromkeys(GRIDS, (0.5, 2.0))
"""The held-out multipliers. They are the same for every task and search, whatever the sweep found."""
_TransferScores = tuple[Benchmark, Benchmark]
"""Under the task's own physics, and under held-out physics."""


def clashes(settings: Settings) -> Iterator[str]:
    if not settings.traits("train.learner").has_network:
        learner = settings.train.learner
        yield f"report.randomisations trains policies on changed physics, which `{learner}` cannot. Set it to 0."


def check(settings: Settings, task: TaskInfo) -> None:
    """Raises Unsupported if the task has no physics to change, or no score to sweep."""
    if not with_simulator(task.ref.name, mujoco_of):
        fix = f"{WITH_MUJOCO} Or set report.randomisations=0."
        raise Unsupported("report.randomisations changes a MuJoCo model", "has none in this interpreter", fix)
    if task.measure is None:
        fix = "Give the Task `success=` or `score=`."
        raise Unsupported("report.randomisations sweeps the task's score", "has none", fix)


def scoring_episodes(settings: Settings) -> int:
    """How many episodes the sweep and the final comparison take, for the estimate of a search's cost."""
    report = settings.report
    sweep = sum(map(len, GRIDS.values())) * settings.evaluate.episodes
    return sweep + (2 * report.randomisations + report.confirm_seeds) * report.episodes


def randomise(
    winner: EvaluatedCandidate,
    plain: Sequence[Retraining],
    other_scores: Sequence[float],
    files: Workspace,
    resources: Resources,
) -> FollowUp:
    """Writes `randomisation.json` and the randomised policies beside the winner, whose retrainings are `plain`.

    `other_scores` are other policies' scores on the task, which the intervals need.
    """
    randomiser = _Randomiser(files.report_plan(), other_scores, resources)
    try:
        randomiser.run(winner, plain, files)
    except RewardFault as fault:
        randomiser.notes.append(f"The physics was not randomised: the winner broke under changed physics ({fault}).")
    except CapReached as reached:
        randomiser.notes.append(f"The physics was not randomised: it would have passed caps.{reached.cap}.")
    return FollowUp(tuple(randomiser.notes), randomiser.calls, randomiser.env_steps)


class _Randomiser:
    """Runs the steps, and counts their cost as it goes, so that it is known even if a step fails."""

    def __init__(self, plan: ReportPlan, other_scores: Sequence[float], resources: Resources) -> None:
        self.other_scores = other_scores
        self.task, self.settings, self.resources = plan.task, plan.settings, resources
        self.notes: list[str] = []
        self.calls: tuple[ModelCall, ...] = ()
        self.env_steps = 0

    def run(self, winner: EvaluatedCandidate, plain: Sequence[Retraining], files: Workspace) -> None:
        if not all(run.rollouts for run in plain):
            self.notes.append("The physics was not randomised: the winner has no plain policies to compare with.")
            return
        sweep = self._sweep(plain[0].job, str(winner.policy))
        if sweep is None:
            self.notes.append(
                "The physics was not randomised: the winning policy never succeeds, so no sweep can bound it. "
                "Try more train.steps."
            )
            return
        proposals = self._propose(sweep.bounds)
        # Each takes a confirmation seed in turn, so it differs from that plain policy in its physics alone.
        jobs = {
            f"randomised {i + 1}": plain[i % len(plain)].job.model_copy(update={"physics": proposal.ranges})
            for i, proposal in enumerate(proposals)
            if proposal.ranges
        }
        log.info("Randomising: training on each set of ranges (%d)", len(jobs))
        results = {label: timed.result for label, timed in train_all(jobs, self.task, self.resources).items()}
        self.env_steps += sum(result.env_steps for result in results.values())
        log.info("Randomising: scoring under held-out physics")
        trained = self._transfer({k: (jobs[k], result.policy) for k, result in results.items() if result.policy})
        before = self._transfer({f"plain {i}": (run.job, str(run.result.policy)) for i, run in enumerate(plain)}, plain)

        for i, proposal in enumerate(proposals):
            label, name = f"randomised {i + 1}", f"{files.winner_folder.name}/randomised_{i + 1}.safetensors"
            if label in trained:
                write_unless_edited(files.reports / name, self.resources.store.get(str(results[label].policy)))
                proposals[i] = proposal.model_copy(
                    update={"policy_file": name, "scores": _pooled([trained[label]], self.other_scores)}
                )
            elif label in results:
                proposals[i] = proposal.model_copy(update={"message": f"The reward broke: {results[label].message}"})
        record = Randomisation(
            sweep=sweep,
            model=self.settings.model.name if self.calls else None,
            held_out=HELD_OUT,
            plain=_pooled(list(before.values()), self.other_scores),
            randomised=_pooled(list(trained.values()), self.other_scores) if trained else None,
            proposals=tuple(proposals),
            calls=self.calls,
            env_steps=self.env_steps,
        )
        write_record(files.winner_folder / RANDOMISATION_FILE, record)
        self.notes.append(_comparison_note(record))
        log.info(self.notes[-1])

    def _sweep(self, job: TrainJob, policy: str) -> Sweep | None:
        """None if the policy never succeeds. It uses selection's initial states, so the confirmation's stay unseen."""
        log.info("Randomising: sweeping %s around the winning policy", ", ".join(GRIDS))
        unchanged = rollout_job(job, policy, self.settings.seed, self.settings.evaluate.episodes, "select")
        nominal = self._score({"nominal": unchanged})["nominal"].score
        if self.task.measure == "success" and not nominal:
            return None
        jobs = {
            f"{name} {value}": unchanged.model_copy(update={"physics": {name: value}})
            for name, grid in GRIDS.items()
            for value in grid
        }
        scored = self._score(jobs)
        return bounded(nominal, {name: {v: scored[f"{name} {v}"].score for v in grid} for name, grid in GRIDS.items()})

    def _propose(self, bounds: Ranges) -> list[Randomised]:
        settings, count = self.settings, self.settings.report.randomisations
        why = "No language model was used"
        if settings.reads_prompts and settings.model.name:
            requests = range_requests(self.task.goal, bounds, count, settings.seed)
            try:
                self.calls = tuple(self.resources.model(settings.model).ask(requests))
                return [read_ranges(call.reply, bounds) for call in self.calls]
            except CapReached as reached:
                why = f"The model could not be asked within caps.{reached.cap}"
        self.notes.append(f"{why}, so the ranges of the physics were drawn at random within the sweep's bounds.")
        return draw_ranges(bounds, count, settings.seed)

    def _transfer(
        self, policies: Mapping[str, tuple[TrainJob, str]], known: Sequence[Retraining] = ()
    ) -> dict[str, _TransferScores]:
        """Each policy's scores under the task's own and held-out physics. `known` may already hold the first."""
        episodes = self.settings.report.episodes
        jobs = {k: rollout_job(job, policy, job.seed, episodes, "confirm") for k, (job, policy) in policies.items()}
        nominal = [run.rollouts.benchmark for run in known if run.rollouts and run.rollouts.benchmark]
        held_out = self._score({k: job.model_copy(update={"physics_ranges": HELD_OUT}) for k, job in jobs.items()})
        pairs = zip(nominal or self._score(jobs).values(), held_out.values(), strict=True)
        return dict(zip(jobs, pairs, strict=True))

    def _score(self, jobs: Mapping[str, RolloutJob]) -> dict[str, Benchmark]:
        scores = {}
        for label, outcome in score_all(jobs, self.task, self.resources).items():
            if isinstance(outcome, RewardFault):
                raise outcome
            assert outcome.benchmark
            scores[label] = outcome.benchmark
            self.env_steps += outcome.env_steps
        return scores


def _pooled(scores: Sequence[_TransferScores], others: Sequence[float]) -> Transfer:
    nominal, held_out = zip(*scores, strict=True)
    return Transfer(nominal=confirmed(nominal, others), held_out=confirmed(held_out, others))


def _comparison_note(record: Randomisation) -> str:
    def figure(score: Confirmed) -> str:
        digits = 0 if abs(score.mean) >= 100 else 2
        spec = f",.{digits}f"
        return f"{score.mean:{spec}} ({describe_interval(score.low, score.high, spec)})"

    opening = f"Under held-out physics the winner's plain policies score {figure(record.plain.held_out)}"
    if record.randomised is None:
        return f"{opening}. No proposed ranges could be trained. {record.proposals[0].message}"
    count = f"{len(record.randomised.held_out.seeds)} of {len(record.proposals)} proposals"
    return f"{opening}, and those trained on randomised physics ({count}) {figure(record.randomised.held_out)}."
