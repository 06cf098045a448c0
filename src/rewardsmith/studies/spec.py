"""What a study file may hold, with each default and its explanation."""

from math import ceil
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from rewardsmith.config.section import Section
from rewardsmith.config.settings import Settings

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Choices = dict[str, Annotated[list[Any], Field(min_length=2, max_length=100)]]

STUDY_FORMAT = 1
BASELINE_METHOD = "best-of-n"
VERDICT_PAIRS = 6
"""With fewer, not even winning every one is detectable."""

# Small enough for a laptop. A study's own `settings` are laid over these.
SMALL_BUDGET = {
    "train.steps": 10_000,
    "evaluate.episodes": 5,
    "report.confirm_seeds": 2,
    "report.episodes": 10,
    # A study reads only each search's scores.
    "report.audit": False,
    "report.video": False,
}

_SPACE: dict[str, list[Any]] = {
    "train.checkpoint": ["last", "peak_reward"],
    "evaluate.fitness": ["task_peak", "task", "task_smooth"],
    "train.warm_start": [False, True],
    "select.strategy": ["greedy", "independent", "islands", "tree", "map_elites"],
    "select.keep_incumbent": [False, True],
    "generate.splice_share": [0.0, 0.5],
    "search.schedule": ["constant", "taper", "ramp"],
    "verify.screen": ["none", "success_order"],
    "feedback.diagnosis": ["none", "labels"],
    "feedback.findings": [False, True],
    "generate.tune_weights": [False, True],
    "train.seeds": [1, 2],
    "train.probe_share": [1.0, 0.5],
    "train.gate_share": [1.0, 0.75, 0.5],
    "train.planner": ["single", "race"],
    "train.skip_within": [0.0, 0.03],
    "generate.history": [1, 2],
    "generate.design_thought": [False, True],
    "feedback.summarise": [False, True],
    "verify.repair": ["none", "trace"],
}
_ABLATED = (
    "train.checkpoint",
    "evaluate.fitness",
    "train.warm_start",
    "generate.history",
    "feedback.summarise",
)


class Cells(Section):
    """Tasks and seeds. Every configuration is searched once on each pair."""

    tasks: tuple[str, ...] = Field((), max_length=1000)
    seeds: tuple[Seed, ...] = Field((), max_length=1000)

    @field_validator("seeds", mode="before")
    @classmethod
    def _one_seed(cls, value: Any) -> Any:
        return (value,) if isinstance(value, int) else value

    @field_validator("tasks", "seeds")
    @classmethod
    def _no_repeats(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(set(values)) < len(values):
            raise ValueError("a repeat would count one search as two, so list each once")
        return values


class Study(Cells):
    tasks: tuple[str, ...] = Field(("minigrid/door-key-5x5", "mujoco/inverted-pendulum"), min_length=1, max_length=1000)
    """Built-in names, or task files."""
    seeds: tuple[Seed, ...] = Field((0, 1, 2), min_length=1, max_length=1000)
    """Search seeds."""
    rounds: int = Field(2, ge=1, le=1000)
    candidates: int = Field(4, ge=1, le=1000)
    """Each search may train for rounds x candidates x `train.steps` simulator steps."""
    match_budgets: bool = True
    """Give a method with a shape of its own as many rounds or candidates as fill that budget."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """Fixed for every search."""
    parallel: int | None = Field(None, ge=1, le=1024)
    """Searches at once, which share the `workers`. Unset: one, or 64 on a `cluster`. Changes no result."""

    def decisive(self) -> dict[str, Any]:
        """As JSON values, without what changes no result, such as the addresses of a database or a cluster."""
        idle = self.settings.keys() - Settings().decisive().keys()
        return self.model_dump(mode="json", exclude={"storage": True, "parallel": True, "settings": idle})


class CompareStudy(Study):
    seeds: tuple[Seed, ...] = Field((0, 1, 2, 3), min_length=1, max_length=1000)
    """Three methods need seven pairs of task and seed for a verdict."""
    methods: tuple[str, ...] = Field(("eureka", "rf-agent", "card"), min_length=1, max_length=50)
    """Presets or preset files. `best-of-n` is always added."""


class ClimbStudy(Study):
    start: str = "eureka"
    """The preset of the first trial."""
    trials: int = Field(12, ge=1, le=10_000)
    """Configurations to try, the start among them."""
    space: Choices = Field(_SPACE, max_length=100)
    """A setting and its values, or a name of your own and groups of settings that change together."""
    sampler: Literal["hill_climb", "tpe", "random"] = "hill_climb"
    sampler_seed: Seed = 0
    prune: bool = True
    """Stop a trial that clearly loses to the best so far, or is not ahead of it by half-way."""
    held_out: Cells = Cells(tasks=("metaworld/drawer-close",))
    """Where the result is confirmed. Without seeds: enough fresh ones. Without tasks: the climb's own."""
    rivals: tuple[str, ...] = Field((), max_length=50)
    """Presets that the result also meets there."""
    shares: tuple[Annotated[float, Field(ge=0.01, lt=1)], ...] = Field((), max_length=10)
    """Shares of the budget on which the result is also run there, to see where it draws level with the start."""
    storage: str | None = None
    """Optuna's database URL. Unset: `optuna.db` in the study's folder. It is never written to a result."""

    @model_validator(mode="after")
    def _unseen(self) -> "ClimbStudy":
        for kind in ("tasks", "seeds"):
            for seen in sorted(set(getattr(self, kind)) & set(getattr(self.held_out, kind))):
                raise ValueError(f"{seen} is among both the {kind} and held_out.{kind}. Remove it from one")
        return self

    @property
    def confirmation(self) -> Cells:
        after, tasks = max(self.seeds) + 1, self.held_out.tasks or self.tasks
        # A climb on one or two seeds is a quick look, and its confirmation stays as small.
        count = max(len(self.seeds), ceil(VERDICT_PAIRS / len(tasks)) if len(self.seeds) > 2 else 0)
        fresh = tuple((after + n) % 2**63 for n in range(count))
        return Cells(tasks=tasks, seeds=self.held_out.seeds or fresh)


class AblateStudy(Study):
    baselines: tuple[str, ...] = Field(("eureka", BASELINE_METHOD), min_length=1, max_length=50)
    """The presets on which each choice is changed."""
    choices: Choices = Field({key: _SPACE[key][:2] for key in _ABLATED}, max_length=100)
    """As a climb's `space`. Each later value is compared with the first."""
    sweep: tuple[Annotated[int, Field(ge=1)], ...] | None = None
    """Numbers of rounds over which the first baseline spreads its candidates. Unset: all that divide them."""
