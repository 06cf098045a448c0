"""The records of a training: the job that describes it, and its result, with curves and any learned combination."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import Any, Literal

from rewardsmith.config.settings import Checkpoints, TrainSettings, VerifySettings
from rewardsmith.records.base import Record, Stored, derive_seed
from rewardsmith.records.task import TaskRef


class Combination(Record):
    code: str
    """The factors and the frozen network as one reward. This is what is confirmed and exported."""
    gates: dict[str, float]
    """Each factor's mean multiplier over the training's episodes. The plain sum has 1 throughout."""
    influence: dict[str, float]
    """Each factor's share of the variation of the reward from step to step."""
    plain_influence: dict[str, float]
    """The same in the plain sum."""
    agreement: float | None
    """The correlation of episodes' returns with their outcomes. None if all outcomes were alike."""


REFERENCE = "reference"
SPARSE = "sparse"
ALIVE_BONUS = "alive_bonus"
"""The name of the component that steering adds."""

_WEIGHTED = '''{code}


{unweighted} = reward


def reward(state, action, next_state):
    """The components above, each multiplied by its weight."""
    weights = {weights!r}
    parts = {unweighted}(state, action, next_state)
    total, parts = parts if isinstance(parts, tuple) else (None, parts)
    parts = dict(parts or {{"reward": total}}) if hasattr(parts, "keys") else {{"reward": parts}}
    if total is not None:
        # What the total holds beyond its named parts belongs to the last component.
        last = list(weights)[-1]
        parts[last] = total - sum(1.0 * part for name, part in parts.items() if name != last)
    parts = {{name: weights.get(name, 1.0) * part for name, part in parts.items()}}
{bonus}    return parts
'''


def weighted_code(code: str, weights: Mapping[str, float], alive_bonus: float = 0.0) -> str:
    """A reward whose components are those of `code` times `weights`, which lists them all in their order."""
    unweighted = "unweighted_reward"
    while unweighted in code:
        unweighted += "_"
    bonus = f"    parts[{ALIVE_BONUS!r}] = parts.get({ALIVE_BONUS!r}, 0.0) + {alive_bonus!r}\n" if alive_bonus else ""
    return _WEIGHTED.format(code=code.rstrip(), unweighted=unweighted, weights=dict(weights), bonus=bonus)


StopReason = Literal[
    "budget",  # it took all its steps, or is paused
    "solved",  # its policy passed the early-stopping test
    "gate",  # it had no success by `gate_share` of its steps
    "dropped",  # a scheduler gave its steps to other candidates
]


class Limits(Record):
    """What one call of a reward may use."""

    timeout_s: float = 5.0
    memory_mb: int = 1024

    @staticmethod
    def of(verify: VerifySettings) -> "Limits":
        return Limits(timeout_s=verify.timeout_s, memory_mb=verify.memory_mb)


class TrainJob(Record):
    """Everything that decides a training's result. Its digest is part of the cache key."""

    task: TaskRef
    reward: str
    """Code, `reference` or `sparse`."""
    own_observation: bool = False
    """The policy sees what the code's `observation` returns."""
    learner: str = "ppo"
    profile: str = "quick"
    steps: int
    seed: int
    checkpoint: Checkpoints = "last"
    start_policy: str | None = None
    """A blob's name."""
    start_share: float = 1.0
    """Its share in the actor's first weights. The rest is fresh."""
    combine: bool = False
    """Learn how to weigh the reward's components."""
    steer: bool = False
    """Scale the reward's components by how the policy measures against the task's requirements."""
    weight_ranges: dict[str, tuple[float, float]] = {}
    """With `steer`: the lowest and highest factor, by component. Equal ends freeze it, and (0, 0) drops it."""
    gate_share: float = 1.0
    until_solved: bool = False
    """Stop as soon as the policy passes a test of the task."""
    until: int | None = None
    """Pause at this step. The same job with a later `until`, or none, carries on as if it had never paused."""
    options: dict[str, Any] = {}
    """Those of the learner's options that differ from its defaults, as JSON values."""
    physics: dict[str, tuple[float, float]] = {}
    """Ranges from which each episode draws its multiples of `friction`, `mass`, `motor` and `damping`."""
    limits: Limits = Limits()

    @staticmethod
    def of(train: TrainSettings, task: TaskRef, reward: str, seed: int, **more: Any) -> "TrainJob":
        """A whole training from scratch, as the settings ask, unless `more` says otherwise."""
        chosen = train.model_dump(include={"learner", "options", "profile", "steps", "checkpoint"})
        chosen["until_solved"] = train.max_steps is not None
        chosen["steer"] = train.steer and reward not in (REFERENCE, SPARSE)
        return TrainJob(task=task, reward=reward, seed=seed, **chosen | more)

    def again(self, n: int, until: int | None = None) -> "TrainJob":
        """On its `n`th further seed."""
        return self.model_copy(update={"seed": derive_seed(self.seed, "again", n), "until": until})


class Curves(Record):
    """Training as the candidate's own reward saw it, at about ten evenly spaced points."""

    env_steps: tuple[int, ...] = ()
    components: dict[str, tuple[float, ...]] = {}
    """Mean per simulator step."""
    own_return: tuple[float, ...] = ()
    """Mean per training episode."""
    episode_length: tuple[float, ...] = ()


class TrainResult(Stored):
    cause: str | None = None
    """Set if the reward broke during training. There is no policy then."""
    line: int | None = None
    message: str = ""
    env_steps: int = 0
    extra_steps: int = 0
    """Spent on probes, tests and further seeds of this candidate. They count in the budget."""
    evaluation_steps: int = 0
    """Played to choose the checkpoint."""
    stop_reason: StopReason = "budget"
    policy: str | None = None
    """A blob's name."""
    policy_env_steps: int = 0
    """When the kept checkpoint was taken."""
    curves: Curves = Curves()
    task_curve: tuple[float, ...] = ()
    """The task's score in the training episodes, at the points of `curves`. Empty if it has none.

    With requirements it is the score in a few episodes without exploration noise."""
    violation_curve: tuple[float, ...] = ()
    """With requirements: the `Benchmark.violation` of those episodes."""
    combination: Combination | None = None
    weights: dict[str, float] = {}
    """If it was steered: each component's factor when the kept policy was taken."""
    alive_bonus: float = 0.0
    """What steering added to every step's reward at that time."""
    weight_path: tuple[tuple[int, tuple[float, ...]], ...] = ()
    """How they got there: the simulator step until which each set held, and its factors and then its alive bonus."""
    links: dict[str, str] = {}
    """The requirement that each steered component serves. One that serves none is left out."""
    replay: str | None = None
    """The blob of a shared replay buffer."""
    options: dict[str, Any] = {}
    """All that the learner ran with, defaults too."""
    details: dict[str, Any] = {}
    """What the learner or planner has to tell, as JSON values."""

    @property
    def solved(self) -> bool:
        return self.stop_reason == "solved"

    def final_code(self, code: str) -> str:
        """The reward `code` as the kept policy met it last: with its learned combination, or its steered weights."""
        if self.combination:
            return self.combination.code
        return weighted_code(code, self.weights, self.alive_bonus) if self.weights else code

    def weight_lines(self) -> list[str]:
        """For people: a line for each steered component, and one for the alive bonus."""
        lines = [
            f"{name}: x {weight:.3g}" + (f", for the requirement {self.links[name]}" if name in self.links else "")
            for name, weight in self.weights.items()
        ]
        return [*lines, f"and {self.alive_bonus:.3g} added to every step"] if self.alive_bonus else lines

    def steering_note(self) -> str:
        """A comment to put above the reward's code, for whoever takes that alone. Empty if it was not steered."""
        if not self.weights:
            return ""
        lines = [
            "This reward was steered: during training, measurements of the requirements scaled its components.",
            "With fixed weights, these or the final ones, it may miss the limits. To train it as it was confirmed, use",
            "`rewardsmith export`, or `rewardsmith train` with `-S train.steer=true`. One training ended with:",
            *(f"    {line}" for line in self.weight_lines()),
        ]
        return "".join(f"# {line}\n" for line in lines)

    def dropped(self, because: str) -> "TrainResult":
        """This result as that of a training which a scheduler ended early, with the reason for the report."""
        note = f"Stopped after {self.env_steps:,} steps: {because}."
        return self.model_copy(update={"stop_reason": "dropped", "details": self.details | {"note": note}})

    def gaining(self, by_score: bool = False) -> bool:
        """Whether the task's score, or unless `by_score` the reward's own return, rose over the last third.

        It must have risen by a tenth of all that it has covered, and by more than it jumps from point to point.
        A fall in the violation of requirements counts as a rise of the score.
        """
        scores = [self.task_curve, tuple(-violation for violation in self.violation_curve)]
        for curve in scores if by_score else [*scores, self.curves.own_return]:
            if len(curve) >= 4:
                before, after = last_thirds(curve)
                jitter = median(abs(b - a) for a, b in pairwise(curve))
                if after - before > max(0.1 * (max(curve) - min(curve)), jitter):
                    return True
        return False


def last_thirds(curve: Sequence[float]) -> tuple[float, float]:
    """The means of a curve's middle and last thirds."""
    third = max(1, len(curve) // 3)
    return fmean(curve[-2 * third : -third] or curve), fmean(curve[-third:])


class Trainings(Stored):
    """The train stage's output, by candidate."""

    jobs: dict[str, TrainJob] = {}
    results: dict[str, TrainResult] = {}
    skipped: dict[str, str] = {}
    """Why a candidate that passed verification was not trained."""
    repeats: tuple[dict[str, TrainResult], ...] = ()
    """The results on each further seed, of those that got one."""

    def blobs(self) -> list[str | None]:
        results = (result for each in (self.results, *self.repeats) for result in each.values())
        return [blob for result in results for blob in (result.policy, result.replay)]
