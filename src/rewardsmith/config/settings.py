"""Every setting, with its default and its explanation."""

from operator import attrgetter
from typing import Annotated, Any, Literal

from pydantic import Field, JsonValue

from rewardsmith import plugins
from rewardsmith.config.model_settings import CapSettings, JudgeSettings, ModelSettings, RequestSettings
from rewardsmith.config.section import Section

AUTO = "auto"
RUNTIME = ("workers", "cluster", "suite_python")
PARTS: dict[str, plugins.Group] = {
    "generate.proposer": "proposers",
    "train.learner": "learners",
    "train.planner": "planners",
    "evaluate.fitness": "evaluators",
    "select.strategy": "strategies",
}
"""The settings that choose one part each."""
Checkpoints = Literal["last", "peak_reward", "peak_evaluation"]
OPTIONS = "train.options"
FREE = ("model.options", "judge.options", OPTIONS)
"""The groups whose keys the user chooses."""


class SearchSettings(Section):
    """The size of the search, and where it starts."""

    rounds: int = Field(3, ge=1, le=1000)
    """The number of rounds."""
    stop_when_solved: bool = False
    """End the search once a reward solves the task quickly and reliably. Setting `search.rounds` turns this off."""
    candidates: int = Field(6, ge=1, le=10_000)
    """Candidates per round, on average."""
    schedule: Literal["constant", "taper", "ramp"] = "constant"
    """Whether rounds keep their size, shrink or grow. The total stays the same."""
    budget: Literal["laptop", "published"] = "laptop"
    """`published` uses the rounds, candidates and other constants of the method's paper."""
    constants: Literal["laptop", "published"] = "laptop"
    """`published` uses the paper's constants, such as its number of islands, but keeps your budget."""
    first_round: int | None = Field(None, ge=1, le=10_000)
    """Candidates in round 1, if it should differ from the others."""
    restart_every: int | None = Field(None, ge=1, le=1000)
    """Start from scratch after this many rounds. The best candidate of all restarts wins."""
    start_from: tuple[str, ...] = ()
    """Your own reward files, which enter round 1 as candidates."""
    after: str | None = None
    """A finished search's folder. Its winner enters round 1, and trainings start from its policy."""
    guidance: dict[Annotated[int, Field(ge=1)], Annotated[str, Field(max_length=10_000)]] = {}
    """Advice for the model. `{3: Keep the gripper shut.}` applies from round 3 on."""


class GenerateSettings(Section):
    """How candidates are written. Most of these change the language model's prompt."""

    proposer: str = "auto"
    """What writes the rewards: `model`, `grammar`, `grid`, `tuner` or a plug-in. `auto` uses the model if one is set,
    and otherwise the grammar."""
    context: Literal["fields", "class", "source"] = "fields"
    """Show the fields as a list, as a typed class, or as the code that reads them."""
    history: int = Field(1, ge=1, le=1000)
    """How many of a candidate's ancestors the prompt shows, each with its feedback."""
    design_thought: bool = False
    """Ask the model to describe its design before it writes the code."""
    redescribe: bool = False
    """After training, ask the model to describe the code again, and use that description in later prompts."""
    reflection: bool = False
    """Show the parent's whole reply, and ask the model to review each component, or to start over if the policy
    failed."""
    safety: bool = False
    """Ask for behaviour that would be safe on a real robot."""
    reward_api: bool = False
    """The model calls a small library of reward terms instead of writing code."""
    examples: int = Field(0, ge=0, le=5)
    """How many example rewards from similar tasks to show."""
    observation: bool = False
    """Candidates also define what the policy observes."""
    ranges: dict[str, tuple[float, float]] = {}
    """For `tune`: the lowest and highest factor on each weight, as in `{slip: [0.5, 10]}`."""
    splice_share: float = Field(0.0, ge=0, le=1)
    """The share of children made without a model, by copying a component from one parent into another."""


class VerifySettings(Section):
    """How candidates are checked before training."""

    repair: Literal["none", "resample", "trace"] = "none"
    """What to do when a candidate is refused: give up, ask again, or ask again with the error shown."""
    attempts: int = Field(2, ge=1, le=20)
    """How often to try repairing one candidate."""
    timeout_s: float = Field(5.0, gt=0, le=3600)
    """The CPU time allowed for one call of a reward."""
    memory_mb: int = Field(1024, ge=64, le=1_000_000)
    """The memory that a reward may allocate."""
    checks: tuple[str, ...] = ()
    """Plug-in checks to run after the built-in ones."""
    screen: Literal["none", "success_order", "alignment", "audit"] = "none"
    """Skip valid but unpromising rewards: those that pay earlier rounds' failed episodes more than successful ones,
    that rank episodes least like a judge (a model or a person) does, or that can be earned without doing the task."""
    threshold: float = Field(0.8, ge=0, le=1)
    """For `success_order`: the share of successful episodes that must earn more than the best failed one."""
    keep_share: float = Field(0.5, gt=0, le=1)
    """For `alignment`: the share of each round that is trained."""
    refit: bool = False
    """Fit the numbers in each reward to preferences between episode segments, which model-written programs vote on."""


class TrainSettings(Section):
    """How a policy is trained on each candidate. Steps are simulator steps."""

    learner: str = AUTO
    """The RL algorithm: `auto`, `sac`, `ppo`, `q-learning` (tabular), `mpc` (a planner), `sb3:NAME`
    (Stable-Baselines3), `rsl_rl` (on the simulator's device), your own `.py` file, or a plug-in."""
    options: dict[str, JsonValue] = {}
    """The learner's own, such as `train.options.learning_rate`."""
    planner: str = "single"
    """How a round's steps are divided among its candidates: `single` (a full training each), `race`, `blend` (ROSKA),
    `shared_replay` (LaRes), `lockstep` (many Q-tables at once) or a plug-in."""
    steps: int = Field(50_000, ge=1, le=10**10)
    """Steps per policy."""
    max_steps: int | None = Field(None, ge=1, le=10**10)
    """On a task with a success test, train until the policy solves it, for at most this many steps. Setting
    `train.steps` overrides the method's value."""
    max_steps_with_requirements: int | None = Field(None, ge=1, le=10**10)
    """The same, for a task with requirements. Setting `train.steps` or `train.max_steps` overrides the method's
    value."""
    steer: bool = False
    """Adjust the reward's weights during training to meet the task's requirements."""
    profile: Literal["quick", "standard"] = "quick"
    """The default hyperparameters: tuned to learn fast, or those of Stable-Baselines3."""
    checkpoint: Checkpoints = "last"
    """Which policy to keep: the final one, the one with the highest return in training, or the one with the highest
    return in separate test episodes."""
    seeds: int = Field(1, ge=1, le=100)
    """How many times each candidate is trained."""
    warm_start: bool = False
    """Start a child's training from its first parent's policy."""
    combine: Literal["sum", "learned"] = "sum"
    """Add up the components, or learn to weight them so that returns predict the score."""
    probe_share: float = Field(1.0, gt=0, le=1)
    """Train candidates for only this share of `train.steps`. Confirmation still uses all of them."""
    gate_share: float = Field(1.0, gt=0, le=1)
    """After this share of its steps, stop a training if under 1% of its episodes succeeded."""


class EvaluateSettings(Section):
    """How trained policies are rated."""

    fitness: str = "task_peak"
    """What selection compares: `task` (the policy's score on new episodes), `task_peak` or `task_mean` (its highest or
    mean score during training), `subtasks` or `preferences` (a judge's rating), `none`, or a plug-in."""
    over_seeds: Literal["mean", "median", "interquartile_mean", "minimum"] = "mean"
    """How to combine a candidate's fitness over its `train.seeds`."""
    ranking: Literal["bradley_terry", "elo"] = "bradley_terry"
    """How pairwise preferences become fitness."""
    success_at: Literal["task", "any", "last", "share"] = "task"
    """Overrides the task's `success_at`."""
    episodes: int = Field(10, ge=1, le=10_000)
    """Episodes on which each candidate's policy is scored."""


class FeedbackSettings(Section):
    """What the next round is told about a parent."""

    components: bool = True
    """Each component's values over training."""
    trajectories: bool = False
    """Samples from the episodes with the highest and lowest return."""
    subtasks: bool = False
    """The judge's rating of each subtask, with its reason."""
    review: bool = False
    """The judge's description of the parent's behaviour, with advice."""
    diagnosis: Literal["none", "metrics", "taxonomy", "labels"] = "none"
    """Statistics on the reward: alone, with a list of common faults, or with the faults that were detected."""
    audit: bool = False
    """The findings of a quick audit."""
    findings: bool = False
    """The diagnosis of why the policy fails, and how earlier attempts did. A model is also asked to vary its approach.
    The grammar replaces faulty parents. Supervised searches only."""
    summarise: bool = False
    """Have the model summarise the feedback first."""


class SelectSettings(Section):
    """How parents and the winner are chosen."""

    strategy: str = "greedy"
    """`greedy`, `independent`, `islands`, `tree`, `map_elites`, `elites`, `on_fault` or an installed one."""
    keep_incumbent: bool = False
    """For `greedy`: keep the same parent until a candidate beats it."""
    final: Literal["best", "last"] = "best"
    """Whether the winner is the best of all rounds, or the best of the last."""
    islands: int = Field(2, ge=1, le=100)
    """For `islands` and `map_elites`: the number of separate populations."""
    crossover: float = Field(0.5, ge=0, le=1)
    """For `islands`: the chance that a child has two parents."""
    horizon: int = Field(18, ge=1)
    """For `tree`: the number of trainings over which exploration fades."""


class ReportSettings(Section):
    """How the winner is confirmed and reported."""

    confirm_seeds: int = Field(6, ge=1, le=100)
    """How many new seeds the winner is retrained on. A clear verdict needs at least five."""
    episodes: int = Field(20, ge=1, le=10_000)
    """Episodes on which each of those policies is scored."""
    baselines: bool = True
    """Also train on the environment's own reward and on a sparse one, for comparison."""
    term_seeds: int = Field(3, ge=1, le=100)
    """For `tune`: how many seeds are used to test whether each component is needed."""
    profile: Literal["same", "quick", "standard"] = "same"
    """The profile used for confirmation."""
    steps: int | None = Field(None, ge=1, le=10**10)
    """The steps used for confirmation. Unset: `train.steps`."""
    audit: bool = True
    """Look for ways in which the winner can be gamed."""
    distances: bool = True
    """Measure the rewards' EPIC distances."""
    video: bool = True
    """Record a video of the winner."""
    randomisations: int = Field(0, ge=0, le=100)
    """How many times to retrain the winner with randomised MuJoCo physics, each time with different ranges."""


class Settings(Section):
    task: str = "quadruped/walk"
    """A built-in task's name, or the path of a task file."""
    method: str = "racing"
    """A preset's name, or the path of a preset file."""
    seed: int = Field(0, ge=0, lt=2**63)
    """The search's seed, from which all others derive."""
    workers: int | None = Field(None, ge=1, le=1024)
    """How many trainings run at once. Unset: one per core. It does not affect results."""
    cluster: str | None = None
    """The address of a Ray cluster to train on."""
    suite_python: str | None = None
    """The Python interpreter in which HumanoidBench or Assistax is installed."""
    search: SearchSettings = Field(default_factory=SearchSettings)
    model: ModelSettings = Field(default_factory=ModelSettings)
    judge: JudgeSettings = Field(default_factory=JudgeSettings)
    requests: RequestSettings = Field(default_factory=RequestSettings)
    caps: CapSettings = Field(default_factory=CapSettings)
    generate: GenerateSettings = Field(default_factory=GenerateSettings)
    verify: VerifySettings = Field(default_factory=VerifySettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    evaluate: EvaluateSettings = Field(default_factory=EvaluateSettings)
    feedback: FeedbackSettings = Field(default_factory=FeedbackSettings)
    select: SelectSettings = Field(default_factory=SelectSettings)
    report: ReportSettings = Field(default_factory=ReportSettings)

    @property
    def proposer(self) -> str:
        if self.generate.proposer != AUTO:
            return self.generate.proposer
        return "model" if self.model.name else "grammar"

    def part(self, key: str) -> str:
        """The name of the part that one of `PARTS` chooses."""
        return self.proposer if key == "generate.proposer" else attrgetter(key)(self)

    def with_train(self, **changes: Any) -> "Settings":
        return self.model_copy(update={"train": self.train.model_copy(update=changes)})

    def traits(self, key: str) -> plugins.Traits:
        return plugins.traits(PARTS[key], self.part(key))

    @property
    def hooks(self) -> list[str]:
        """The names of the registry's hooks that these settings turn on."""
        turned_on = []
        for name in plugins.names("hooks"):
            key, _, wanted = name.partition("=")
            value = attrgetter(key)(self)
            if (value == wanted) if wanted else (value and value != "none"):
                turned_on.append(name)
        return turned_on

    @property
    def reads_prompts(self) -> bool:
        return self.traits("generate.proposer").reads_prompts

    @property
    def success_at(self) -> Literal["any", "last", "share"] | None:
        return None if self.evaluate.success_at == "task" else self.evaluate.success_at

    @property
    def confirming_profile(self) -> str:
        return self.train.profile if self.report.profile == "same" else self.report.profile

    @property
    def judged(self) -> bool:
        """Whether any choice asks a judge."""
        return self.traits("evaluate.fitness").needs_judge or self.feedback.subtasks or self.feedback.review

    @property
    def task_score_readers(self) -> list[str]:
        """The choices that read the task's score. A search with none is unsupervised, and never sees it."""
        reads = {key: self.traits(key).reads_score for key in PARTS} | {
            "verify.screen": self.verify.screen == "audit",
            "train.gate_share": self.train.gate_share < 1,
            "train.steer": self.train.steer,
            "feedback.audit": self.feedback.audit,
        }
        for name in self.hooks:
            reads[name.partition("=")[0]] = plugins.traits("hooks", name).reads_score
        return [key for key, value in reads.items() if value]

    @property
    def supervised(self) -> bool:
        return bool(self.task_score_readers)

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key, as JSON values."""
        flat: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            if isinstance(value, dict):
                flat |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                flat[name] = value
        for group in FREE:
            flat |= {f"{group}.{name}": value for name, value in flat.pop(group).items()}
        return flat

    def decisive(self) -> dict[str, Any]:
        """`flat` without the settings that change no result."""
        return {k: v for k, v in self.flat().items() if k not in RUNTIME and not k.startswith("requests.")}

    def candidates_in(self, round: int) -> int:
        """The size of a round, counted from 1. Every schedule spends rounds x candidates in all."""
        rounds, mean = self.search.rounds, self.search.candidates
        if round == 1 and self.search.first_round:
            return self.search.first_round
        if self.search.schedule == "constant" or rounds == 1:
            return mean
        # Symmetric about the middle round, and so is rounding, which keeps the total.
        lean = (rounds + 1 - 2 * round) / (rounds - 1) * (1 if self.search.schedule == "taper" else -1)
        return mean + int(lean * (mean // 2))
