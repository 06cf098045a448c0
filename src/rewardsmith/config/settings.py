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
    rounds: int = Field(3, ge=1, le=1000)
    """Rounds of generate, verify, train, evaluate and select."""
    stop_when_solved: bool = False
    """End after a round whose winner holds up. A preset's value lapses if you set `rounds`."""
    candidates: int = Field(6, ge=1, le=10_000)
    """Candidates per round; with a schedule, their mean."""
    schedule: Literal["constant", "taper", "ramp"] = "constant"
    """Spread the same number of candidates evenly, mostly early, or mostly late."""
    budget: Literal["laptop", "published"] = "laptop"
    """`published` takes rounds and candidates from the method's paper, and its constants too."""
    constants: Literal["laptop", "published"] = "laptop"
    """`published` takes only the paper's constants, such as its frames, islands and repairs."""
    first_round: int | None = Field(None, ge=1, le=10_000)
    """Candidates in round 1. Unset: as the schedule has it."""
    restart_every: int | None = Field(None, ge=1, le=1000)
    """After so many rounds, start afresh and show nothing of the earlier ones. The fittest of all wins."""
    start_from: tuple[str, ...] = ()
    """Your own reward files. They take the first places of round 1."""
    after: str | None = None
    """A finished search's folder. Its winner takes a place in round 1, and its policy is where trainings start."""
    guidance: dict[Annotated[int, Field(ge=1)], Annotated[str, Field(max_length=10_000)]] = {}
    """Advice to the model by the round from which it holds, as in `{3: Keep the gripper shut.}`."""


class GenerateSettings(Section):
    proposer: str = "auto"
    """`model`, `grammar`, `grid`, `tuner` or an installed one. `auto` is `model` when a model is set."""
    context: Literal["fields", "class", "source"] = "fields"
    """The model sees the fields as a list, as a typed class, or as the code that reads them."""
    history: int = Field(1, ge=1, le=1000)
    """How many ancestors, each with its feedback, the model sees as earlier turns."""
    design_thought: bool = False
    """Ask for the design in words before the code."""
    redescribe: bool = False
    """After training, the model restates the design from the code, and later prompts show that."""
    reflection: bool = False
    """Show the parent's whole reply, and ask for a review of each component, or a rewrite if the task went undone."""
    safety: bool = False
    """Ask for behaviour that would be safe on a real robot."""
    reward_api: bool = False
    """The model describes the motion, then turns that into calls to a small reward API, in place of code."""
    examples: int = Field(0, ge=0, le=5)
    """Worked rewards of the most similar other tasks to show."""
    observation: bool = False
    """Candidates also define what the policy observes."""
    tune_weights: bool = False
    """The grammar also writes children with the terms of a promising parent, and weights from Optuna."""
    ranges: dict[str, tuple[float, float]] = {}
    """`tuner`: the lowest and highest factor on a component's weight, as in `{slip: [0.5, 10]}`."""
    splice_share: float = Field(0.0, ge=0, le=1)
    """Share of children made by moving a component between two parents, without a model."""


class VerifySettings(Section):
    repair: Literal["none", "resample", "trace"] = "none"
    """After a refusal: give up, ask again, or ask again and show the error."""
    attempts: int = Field(2, ge=1, le=20)
    """Most repairs of one candidate."""
    timeout_s: float = Field(5.0, gt=0, le=3600)
    """Processor time for one call of a reward."""
    memory_mb: int = Field(1024, ge=64, le=1_000_000)
    """Memory that a reward may allocate."""
    checks: tuple[str, ...] = ()
    """Installed checks to run after the built-in ones."""
    screen: Literal["none", "success_order", "alignment", "audit"] = "none"
    """Skip rewards that rank stored failures above successes, that agree least with the judge, or that
    cheap probes game."""
    threshold: float = Field(0.8, ge=0, le=1)
    """`success_order`: share of successes that must out-earn the best failure."""
    keep_share: float = Field(0.5, gt=0, le=1)
    """`alignment`: share of a round that is trained."""
    refit: bool = False
    """Fit each reward's numbers to preferences voted by model-written critics."""


class TrainSettings(Section):
    learner: str = AUTO
    """`auto` (`sac` or `ppo`, by the task), `ppo`, `sac`, `mpc` (planning, with no learning), `q-learning` (tabular),
    an installed one, `sb3:NAME` for Stable-Baselines3, or a `.py` file with `train(env, steps, seed)`."""
    options: dict[str, JsonValue] = {}
    """The learner's own, such as `train.options.learning_rate`."""
    planner: str = "single"
    """How a round shares the simulator: `single` (a whole training each), `race`, `blend`, `shared_replay`,
    `lockstep` (many Q-tables at once) or an installed one."""
    steps: int = Field(50_000, ge=1, le=10**10)
    """Simulator steps per policy."""
    max_steps: int | None = Field(None, ge=1, le=10**10)
    """With a success test, in place of `steps`: train until the policy passes a test of the task, up to this many.
    A preset's value lapses if you set `steps`."""
    max_steps_with_requirements: int | None = Field(None, ge=1, le=10**10)
    """Replaces `max_steps` on a task with requirements. A preset's value lapses if you set `steps` or `max_steps`."""
    steer: bool = False
    """On a task with requirements: measure the policy as it trains, and scale the reward's components to meet them."""
    profile: Literal["quick", "standard"] = "quick"
    """`quick` is tuned to learn soon. `standard` is Stable-Baselines3's defaults."""
    checkpoint: Checkpoints = "last"
    """Keep the final policy, or the one that earned most under its own reward: in the training episodes, or in
    3 separate ones at each of 20 checkpoints."""
    seeds: int = Field(1, ge=1, le=100)
    """Trainings of each candidate."""
    warm_start: bool = False
    """Start from the first parent's policy."""
    combine: Literal["sum", "learned"] = "sum"
    """Add a reward's components, or learn to weigh them so that returns agree with the task's outcomes."""
    probe_share: float = Field(1.0, gt=0, le=1)
    """Share of `steps` that a candidate gets during the search. The winner is confirmed on all."""
    gate_share: float = Field(1.0, gt=0, le=1)
    """Stop a training at this share of its steps if under 1% of its episodes succeeded."""


class EvaluateSettings(Section):
    fitness: str = "task_peak"
    """What selection sees: `task` (the trained policy's score on fresh episodes), `task_peak` or `task_mean` (the
    highest or mean score in the training episodes), `subtasks` or `preferences` (a judge), `none`, or an installed
    evaluator."""
    over_seeds: Literal["mean", "median", "interquartile_mean", "minimum"] = "mean"
    """How the fitness of a candidate's `train.seeds` becomes one."""
    ranking: Literal["bradley_terry", "elo"] = "bradley_terry"
    """How `preferences` become fitness."""
    success_at: Literal["task", "any", "last", "share"] = "task"
    """Replaces the task's own rule: success at `any` step, at the `last`, or as the `share` of steps."""
    episodes: int = Field(10, ge=1, le=10_000)
    """Episodes on which each candidate's policy is scored."""


class FeedbackSettings(Section):
    components: bool = True
    """Each component's course over training."""
    trajectories: bool = False
    """Samples from the episodes that earned most and least."""
    subtasks: bool = False
    """The judge's score and reason for each subtask."""
    review: bool = False
    """The judge's description of the parent's behaviour, with advice."""
    diagnosis: Literal["none", "metrics", "taxonomy", "labels"] = "none"
    """Diagnostic figures; with a list of known faults; or with the faults found in this training."""
    audit: bool = False
    """What the audit's cheap probes find: how the reward can be gamed, and dead or dominant components."""
    findings: bool = False
    """In a supervised search: why the policy fails, in figures. A model also sees how earlier siblings fared, and is
    asked for a different approach in each place of a round."""
    summarise: bool = False
    """The model condenses the feedback before it is used."""


class SelectSettings(Section):
    strategy: str = "greedy"
    """`greedy`, `independent`, `islands`, `tree`, `map_elites`, `elites`, `on_fault` or an installed one."""
    keep_incumbent: bool = False
    """`greedy`: the parent changes only when it is beaten."""
    final: Literal["best", "last"] = "best"
    """Return the fittest of all rounds, or the end of the chain."""
    islands: int = Field(2, ge=1, le=100)
    """`islands` and `map_elites`: number of separate populations."""
    crossover: float = Field(0.5, ge=0, le=1)
    """`islands`: chance that a child has two parents."""
    horizon: int = Field(18, ge=1)
    """`tree`: trainings over which exploration fades."""


class ReportSettings(Section):
    confirm_seeds: int = Field(6, ge=1, le=100)
    """Fresh seeds on which the winner is retrained. With fewer than five, no result is clear of chance."""
    episodes: int = Field(20, ge=1, le=10_000)
    """Episodes on which each of those policies is scored."""
    baselines: bool = True
    """Train `reference` and `sparse` on the same seeds."""
    term_seeds: int = Field(3, ge=1, le=100)
    """`tune`: seeds on which the winner is retrained without each component, to see whether it is needed."""
    profile: Literal["same", "quick", "standard"] = "same"
    """The learner's profile in these retrainings."""
    steps: int | None = Field(None, ge=1, le=10**10)
    """Their simulator steps. Unset: `train.steps`."""
    audit: bool = True
    """Look for ways in which the winner can be gamed."""
    video: bool = True
    """Film the winner."""
    randomisations: int = Field(0, ge=0, le=100)
    """Sweep MuJoCo's physics around the winner, then train it on this many sets of ranges within the bounds found."""


class Settings(Section):
    task: str = "metaworld/pick-place"
    """A built-in task's name, or the path of a task file."""
    method: str = "racing"
    """A preset's name, or the path of a preset file."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Every other seed derives from this one."""
    workers: int | None = Field(None, ge=1, le=1024)
    """Trainings at once. Unset: one per core. Changes no result."""
    cluster: str | None = None
    """A Ray cluster's address, on which trainings then run. Changes no result."""
    suite_python: str | None = None
    """The interpreter in which HumanoidBench or Assistax is installed."""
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
