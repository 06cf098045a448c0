"""The registry: finds a part by name, among the built-in ones and those of installed packages, and knows its traits.

It is the core's only way to the papers' code in `methods/`. That code is either a part, such as a strategy, or a hook:
a module that a stage calls while one setting is on.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from rewardsmith.errors import InputError, SetupError, nearest

Group = Literal[
    "tasks",
    "presets",
    "proposers",
    "checks",
    "planners",
    "learners",
    "policies",
    "evaluators",
    "strategies",
    "wrappers",
    "hooks",
]


@dataclass(frozen=True)
class Traits:
    """What the loop must know of a part. An installed part declares any of them as class attributes."""

    reads_score: bool = False
    """It needs the task's score, which makes a search supervised."""
    requires: Mapping[str, Any] = field(default_factory=dict)
    """Other settings, with the value that each must have."""
    learner_needs: tuple[str, ...] = ()
    """Traits that the learner must have."""

    reads_prompts: bool = True
    """A proposer that can use words: feedback, guidance and repairs."""
    needs_model: bool = False
    """A proposer that cannot work without `model.name`."""

    pausable: bool = True
    """A learner that a scheduler may stop halfway. Unless it is `Resumable`, it then starts again."""
    own_loop: bool = False
    """A learner that trains in one call, which nothing can pause. A search gives up the choices that would."""
    opaque: bool = False
    """A learner that takes no policy to start from, and gives one only at the end."""
    off_policy: bool = False
    """A learner that learns from stored steps."""
    has_network: bool = True
    """A learner that acts through `Environments`, on whatever observation, reward and physics those give it."""
    tabular: bool = False
    """A learner that steps the task's table."""
    learns: bool = True
    """A learner, or a kind of policy, that acts on what it has learned. A planner does not."""

    ranks: bool = True
    """An evaluator that gives a fitness."""
    needs_judge: bool = False
    """An evaluator that asks the judge."""
    scores_subtasks: bool = False
    """An evaluator that reads the judge's subtask scores."""
    compares_pairs: bool = False
    """An evaluator that collects the judge's preferences."""

    single_chain: bool = True
    """A strategy whose rounds form one line of descent, which `select.final=last` can end."""
    needs_fitness: bool = False
    """A strategy that has to compare candidates."""
    has_parents: bool = True
    """A strategy that builds on earlier candidates."""
    waits_for_faults: bool = False
    """A strategy that edits a reward only when a fault is diagnosed."""
    kept_share: float = 0.0
    """Of each later round, what a strategy fills with earlier rewards."""
    uses: tuple[str, ...] = ()
    """The options under `select` that a strategy reads, such as `islands`. For a hook, the settings that it reads."""


_WARM: dict[str, Any] = {"train.warm_start": True}
_SCORED: dict[str, Any] = {"reads_score": True}
_POPULATION: dict[str, Any] = {"single_chain": False, "needs_fitness": True}

# Named by text, so that checking a setting imports no part.
_BUILT_IN: dict[Group, dict[str, tuple[str, dict[str, Any]]]] = {
    "proposers": {
        "grammar": ("generate.grammar:Grammar", {"reads_prompts": False}),
        "grid": ("methods.optimal_reward_search.grid:Grid", {"reads_prompts": False}),
        "tuner": (
            "methods.tune.search:Tuner",
            {"reads_prompts": False, "requires": {"select.strategy": "fixed_weights", "train.steer": False}},
        ),
        "model": ("generate.model_proposer:ModelProposer", {"needs_model": True}),
    },
    "planners": {
        "single": ("train.schedulers.scheduler:Single", {}),
        "race": ("train.schedulers.race:Race", {"learner_needs": ("pausable",)}),
        "blend": ("methods.roska.blend:Blend", _SCORED | {"learner_needs": ("pausable",), "requires": _WARM}),
        "shared_replay": (
            "methods.lares.population:SharedReplay",
            _SCORED
            | {
                "learner_needs": ("off_policy",),
                "requires": _WARM | {"train.gate_share": 1, "train.checkpoint": "last", "train.seeds": 1},
            },
        ),
        "lockstep": (
            "methods.optimal_reward_search.q_learning:Lockstep",
            {"learner_needs": ("tabular",), "requires": {"train.gate_share": 1, "train.seeds": 1}},
        ),
    },
    "learners": {
        "ppo": ("train.learners.ppo:PPO", {}),
        "sac": ("train.learners.sac:SAC", {"off_policy": True}),
        "mpc": ("methods.l2r.mpc:MPC", {"pausable": False, "has_network": False, "learns": False}),
        "q-learning": (
            "methods.optimal_reward_search.q_learning:QLearning",
            {"pausable": False, "has_network": False, "tabular": True},
        ),
    },
    "policies": {
        "mlp": ("policies.actor:MlpActor", {}),
        "mpc": ("methods.l2r.controller:PlanningActor", {"learns": False}),
        "idle": ("policies.actor:IdleActor", {"learns": False}),
        "random": ("policies.actor:RandomActor", {"learns": False}),
        "function": ("policies.function:FunctionActor", {}),
    },
    "evaluators": {
        "task": ("evaluate.evaluator:TaskFitness", _SCORED),
        "task_peak": ("evaluate.evaluator:PeakTaskFitness", _SCORED),
        "task_mean": ("evaluate.evaluator:MeanTaskFitness", _SCORED),
        "subtasks": ("methods.rda.subtasks:SubtaskFitness", {"needs_judge": True, "scores_subtasks": True}),
        "preferences": ("evaluate.preferences:PreferenceFitness", {"needs_judge": True, "compares_pairs": True}),
        "none": ("evaluate.evaluator:NoFitness", {"ranks": False}),
    },
    "strategies": {
        "greedy": ("select.strategy:Greedy", {"uses": ("keep_incumbent",)}),
        "independent": ("select.strategy:Independent", {"single_chain": False, "has_parents": False}),
        "fixed_weights": ("methods.tune.search:FixedWeights", _POPULATION),
        "islands": ("methods.revolve.islands:Islands", _POPULATION | {"uses": ("islands", "crossover")}),
        "tree": ("methods.rf_agent.tree:Tree", _POPULATION | {"uses": ("horizon",)}),
        "map_elites": ("methods.limen.map_elites:MapElites", _POPULATION | {"uses": ("islands",)}),
        "elites": ("methods.lares.population:Elites", _POPULATION | {"requires": _WARM, "kept_share": 0.6}),
        "on_fault": (
            "methods.mira.pathologies:OnFault",
            {"requires": _WARM, "waits_for_faults": True, "uses": ("keep_incumbent",)},
        ),
    },
    # Each wraps a training's environments, and is named after the `TrainJob` flag that turns it on.
    "wrappers": {
        "own_observation": ("methods.limen.observation:DesignedObservation", {}),
        "combine": ("methods.mira.combining:LearnedCombination", {}),
    },
    # Each is named after the setting that turns it on. Besides what its stage calls, the module may define
    # `clashes(settings)`, which yields a message for each setting that it cannot run with, and `check(settings, task)`.
    # The report stage calls any `extend_confirmation` and `follow_up`, whose trainings `retrainings` counts.
    "hooks": {
        "generate.examples": ("methods.text2reward.examples", {}),
        "generate.observation": ("methods.limen.map_elites", {}),
        "generate.proposer=tuner": (
            "methods.tune.finish",
            _SCORED | {"uses": ("generate.ranges", "report.term_seeds")},
        ),
        "generate.redescribe": ("methods.rf_agent.ideas", {}),
        "generate.reward_api": ("methods.l2r.reward_api", {}),
        "verify.refit": ("methods.r_star.refit", {}),
        "verify.screen=success_order": ("methods.card.screen", _SCORED | {"uses": ("verify.threshold",)}),
        "verify.screen=alignment": ("methods.gran_turismo.screen", {"uses": ("verify.keep_share",)}),
        "train.combine=learned": ("methods.mira.pathologies", _SCORED),
        "feedback.diagnosis": ("methods.diagnostic.diagnosis", _SCORED),
        "feedback.subtasks": ("methods.rda.subtasks", {}),
        "report.randomisations": ("methods.dreureka.randomise", {}),
    },
}
SB3_ALGORITHMS = {"PPO": False, "A2C": False, "SAC": True, "TD3": True, "DDPG": True, "DQN": True}
"""Each with whether it is off-policy."""
RSL_RL = "rsl_rl"


def _external(group: Group, name: str) -> tuple[str, dict[str, Any]] | None:
    """The adapter and traits of `sb3:NAME`, of `rsl_rl` or of a trainer file."""
    prefix, _, algorithm = name.partition(":")
    traits = {"pausable": False, "own_loop": True}
    if group == "learners" and name.lower().endswith(".py"):
        return "train.learners.external.trainer_file:TrainerFile", traits | {"opaque": True}
    if group == "learners" and prefix == "sb3" and algorithm in SB3_ALGORITHMS:
        return "train.learners.external.sb3:StableBaselines", traits | {"off_policy": SB3_ALGORITHMS[algorithm]}
    if group == "learners" and name == RSL_RL:
        return "device.learner:RslRl", traits
    return None


_installed = cache(entry_points)
"""Listing them reads a file in every installed package, so it is done once for all groups."""


@cache
def _entries(group: Group) -> dict[str, EntryPoint]:
    installed = {entry.name: entry for entry in _installed().select(group=f"rewardsmith.{group}")}
    built_in = _BUILT_IN.get(group, {})
    return installed | {name: EntryPoint(name, f"rewardsmith.{path}", group) for name, (path, _) in built_in.items()}


def names(group: Group) -> list[str]:
    """The names of the built-in and installed parts of a group, sorted."""
    return sorted(_entries(group))


def built_in_with(group: Group, trait: str) -> list[str]:
    """The names of the built-in parts of a group that have this trait."""
    return [name for name in _BUILT_IN[group] if getattr(traits(group, name), trait)]


@cache
def traits(group: Group, name: str) -> Traits:
    """A part that is no longer installed has the defaults, so that its searches still open."""
    if known := _BUILT_IN.get(group, {}).get(name) or _external(group, name):
        return Traits(**known[1])
    part = load(group, name) if name in _entries(group) else None
    return Traits(**{each.name: getattr(part, each.name) for each in fields(Traits) if hasattr(part, each.name)})


def package(group: Group, name: str) -> str | None:
    """The top-level module of an installed part."""
    entry = None if name in _BUILT_IN.get(group, {}) else _entries(group).get(name)
    return entry.module.partition(".")[0] if entry else None


def hook_functions(hooks: Iterable[str], name: str) -> list[Callable[..., Any]]:
    """The function `name` of each of these hooks that defines one."""
    modules = [load("hooks", hook) for hook in hooks]
    return [getattr(module, name) for module in modules if hasattr(module, name)]


AUTO_LEARNERS = ("sac", "ppo")
"""Those among which `auto` picks."""


def options_class(learner: str) -> Any:
    """The class of a learner's `train.options`. One that declares no `Options` has only those that all share."""
    shared = EntryPoint(learner, "rewardsmith.train.learners.options:LearnerOptions", "learners")
    return getattr(load("learners", learner), "Options", None) or shared.load()


def load(group: Group, name: str) -> Any:
    """Imports a part, or a hook's module. Raises InputError for an unknown name, and SetupError if importing fails."""
    if external := _external(group, name):
        try:
            return EntryPoint(name, f"rewardsmith.{external[0]}", group).load()
        except ModuleNotFoundError as error:
            extra = "rsl-rl" if name == RSL_RL else "sb3"
            raise SetupError(f"{name} needs {error.name}. Install it: pip install 'rewardsmith[{extra}]'") from None
    entries = _entries(group)
    if name not in entries:
        raise InputError(f"There is no {name!r} among the {group}. {nearest(name, entries)}")
    try:
        return entries[name].load()
    except Exception as error:
        raise SetupError(
            f"Cannot load {name!r} from {entries[name].value}: {error!r}. Fix or reinstall its package."
        ) from error
