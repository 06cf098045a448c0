"""Study files: the keys that each kind of study may hold, with their defaults, and `load_study` to read them."""

from collections.abc import Mapping
from math import ceil
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError, field_validator, model_validator

from rewardsmith.config.files import place, read_yaml
from rewardsmith.config.resolve import combine
from rewardsmith.config.section import Section
from rewardsmith.config.settings import Settings
from rewardsmith.config.values import Given, defaults, flatten
from rewardsmith.errors import InputError, nearest
from rewardsmith.tasks.loading.catalog import task_ref
from rewardsmith.tasks.suite_python import set_suite_python

Seed = Annotated[int, Field(ge=0, lt=2**63)]
Choices = dict[str, Annotated[list[Any], Field(min_length=2, max_length=100)]]

STUDY_FORMAT = 1
BASELINE_METHOD = "best-of-n"
MAX_SEEDS = 1000
VERDICT_PAIRS = 6
"""The fewest pairs of task and seed on which a permutation test can detect a difference."""

# Small enough for a laptop. A study's own `settings` override these.
SMALL_BUDGET = {
    "train.steps": 10_000,
    "evaluate.episodes": 5,
    # Fewer than in a single search: a study's intervals are over its searches, and each retraining multiplies its cost.
    "report.confirm_seeds": 2,
    "report.episodes": 10,
    # A study reads only each search's scores.
    "report.audit": False,
    "report.video": False,
}

_SPACE: dict[str, list[Any]] = {
    "train.checkpoint": ["last", "peak_reward"],
    "evaluate.fitness": ["task_peak", "task"],
    "train.warm_start": [False, True],
    "select.strategy": ["greedy", "independent", "islands", "tree", "map_elites"],
    "select.keep_incumbent": [False, True],
    "generate.splice_share": [0.0, 0.5],
    "search.schedule": ["constant", "taper", "ramp"],
    "verify.screen": ["none", "success_order"],
    "feedback.diagnosis": ["none", "labels"],
    "feedback.findings": [False, True],
    "train.seeds": [1, 2],
    "train.probe_share": [1.0, 0.5],
    "train.gate_share": [1.0, 0.75, 0.5],
    "train.planner": ["single", "race"],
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


class TasksAndSeeds(Section):
    """Tasks and seeds. Every configuration is searched once on each pair."""

    tasks: tuple[str, ...] = Field((), max_length=1000)
    seeds: tuple[Seed, ...] = Field((), max_length=MAX_SEEDS)

    @field_validator("seeds", mode="before")
    @classmethod
    def _one_seed(cls, value: Any) -> Any:
        if isinstance(value, int) and value > 0:
            raise ValueError(
                f"{value} may mean one seed or so many seeds. Write [{value}] for the seed {value} alone, or list "
                "the seeds, as in [0, 1, 2]"
            )
        return (value,) if isinstance(value, int) else value

    @field_validator("tasks", "seeds")
    @classmethod
    def _no_repeats(cls, values: tuple[Any, ...]) -> tuple[Any, ...]:
        if len(set(values)) < len(values):
            raise ValueError("a repeat would count one search as two, so list each once")
        return values


class Study(TasksAndSeeds):
    """The keys that every kind of study has."""

    tasks: tuple[str, ...] = Field(("minigrid/door-key-5x5", "mujoco/inverted-pendulum"), min_length=1, max_length=1000)
    """Built-in names, or task files."""
    seeds: tuple[Seed, ...] = Field((0, 1, 2), min_length=1, max_length=MAX_SEEDS)
    """Search seeds."""
    effect: float | None = Field(None, gt=0, allow_inf_nan=False)
    """In place of `seeds`: the difference in score that the study must be able to detect."""
    deviation: float | None = Field(None, gt=0, allow_inf_nan=False)
    """The expected standard deviation of a score from seed to seed. Unset: see `power.assumed_deviation`."""
    graded: bool = True
    """On a task with requirements, a search counts by how near its policies come to passing."""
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
        runtime = defaults().keys() - Settings().decisive().keys()
        return self.model_dump(mode="json", exclude={"storage": True, "parallel": True, "settings": runtime})


class CompareStudy(Study):
    """The keys of `rewardsmith compare`."""

    seeds: tuple[Seed, ...] = Field((0, 1, 2, 3), min_length=1, max_length=MAX_SEEDS)
    """Three methods need seven pairs of task and seed for a verdict."""
    methods: tuple[str, ...] = Field(("eureka", "rf-agent", "card"), min_length=1, max_length=50)
    """Presets or preset files. `best-of-n` is always added."""


class ClimbStudy(Study):
    """The keys of `rewardsmith climb`."""

    start: str = "eureka"
    """The preset of the first trial."""
    trials: int = Field(12, ge=1, le=10_000)
    """Configurations to try, the start among them."""
    space: Choices = Field(_SPACE, max_length=100)
    """A setting and its values, or a name of your own and groups of settings that change together."""
    try_first: dict[str, Any] = Field(default_factory=dict, max_length=100)
    """An option for some of those choices. The first trial after the start makes these changes together."""
    sampler: Literal["hill_climb", "tpe", "random"] = "hill_climb"
    sampler_seed: Seed = 0
    prune: bool = True
    """Stop a trial that clearly loses to the best so far, or is not ahead of it by half-way."""
    held_out: TasksAndSeeds = TasksAndSeeds(tasks=("metaworld/drawer-close",))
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
    def confirmation(self) -> TasksAndSeeds:
        """The held-out tasks and seeds, with their defaults filled in."""
        after, tasks = max(self.seeds) + 1, self.held_out.tasks or self.tasks
        # A climb on one or two seeds is a quick look, and its confirmation stays as small.
        count = max(len(self.seeds), ceil(VERDICT_PAIRS / len(tasks)) if len(self.seeds) > 2 else 0)
        fresh = tuple((after + n) % 2**63 for n in range(count))
        return TasksAndSeeds(tasks=tasks, seeds=self.held_out.seeds or fresh)


class AblateStudy(Study):
    """The keys of `rewardsmith ablate`."""

    baselines: tuple[str, ...] = Field(("eureka", BASELINE_METHOD), min_length=1, max_length=50)
    """The presets on which the choices are changed."""
    choices: Choices = Field({key: _SPACE[key][:2] for key in _ABLATED}, max_length=100)
    """As a climb's `space`. Each later value is compared with the first."""
    sweep: tuple[Annotated[int, Field(ge=1)], ...] | None = None
    """Numbers of rounds over which the first baseline spreads its candidates. Unset: all that divide them."""


S = TypeVar("S", bound=Study)

_COMMAND_LINE = "-S"
_METHOD_KEYS = ("start", "methods", "baselines")
_KEYS_WITH_PATHS = ("tasks", "held_out.tasks", "rivals", *_METHOD_KEYS)
_SIZES = {"seeds", "effect"}
_SHAPE = {"search.rounds": "rounds", "search.candidates": "candidates"}


def load_study(kind: type[S], file: Path | str | None = None, values: Mapping[str, Any] | None = None) -> S:
    """The study from its defaults, then its `file`, then `values`. Raises InputError.

    `values` may hold both the study's own keys and settings for every search.
    """
    given = _from_file(kind, Path(file)) if file is not None else {}
    settings = {key: Given(value, "default") for key, value in SMALL_BUDGET.items()}
    for layer in (given.copy(), _from_values(kind, values or {})):
        fixed = layer.pop("settings", Given({}, "")).value
        settings |= fixed
        if len(sizes := layer.keys() & _SIZES) > 1:
            raise InputError(f"{layer['effect'].source}: `effect` decides the number of `seeds`. Keep one.")
        if sizes:
            given = {key: entry for key, entry in given.items() if key not in _SIZES}
        given |= layer | {name: fixed[key] for key, name in _SHAPE.items() if key in fixed}
    given["settings"] = Given({key: _checked(key, entry) for key, entry in settings.items()}, "settings")
    set_suite_python(given["settings"].value.get("suite_python"))
    for key in given.keys() & {"tasks", "held_out.tasks"}:
        names = given[key].value
        if isinstance(names := [names] if isinstance(names, str) else names, list | tuple):
            given[key] = Given([task_ref(str(name)).name for name in names], given[key].source)
    if issubclass(kind, ClimbStudy):
        _keep_held_out_unseen(given)
    return _validate(kind, given)


def is_file_name(name: Any) -> bool:
    """Whether a task or a method is named by its file. In a study file, that is relative to the study file."""
    return isinstance(name, str) and name.lower().endswith((".py", ".yaml", ".yml"))


def _checked(key: str, given: Given) -> Any:
    """A setting's value after validation and conversion to its type."""
    return combine({key: given.value}, given.source).flat().get(key, str(given.value))


def _keys(kind: type[Study]) -> list[str]:
    held_out = ["held_out.tasks", "held_out.seeds"] if issubclass(kind, ClimbStudy) else []
    return [*kind.model_fields, *held_out]


def _split(kind: type[Study], data: Mapping[Any, Any], source: str) -> tuple[dict[str, Given], dict[Any, Any]]:
    """Splits `data` into the study's own keys, with `settings` by dotted key, and everything else."""
    own: dict[str, Given] = {}
    rest = {}
    for written, value in data.items():
        key, where = str(written).strip().lower().replace("-", "_"), place(source, data, written)
        if key not in _keys(kind):
            rest[written] = value
        elif value is None:
            continue
        elif key not in ("settings", "held_out"):
            own[key] = Given(value, where)
        elif not isinstance(value, Mapping):
            raise InputError(f"{where}: `{key}` must hold indented `key: value` lines.")
        elif key == "held_out":
            for name, item in value.items():
                if item is not None:
                    own[f"{key}.{name}"] = Given(item, place(source, value, name))
        else:
            own[key] = Given(flatten(value, source), where)
            for varied in own[key].value.keys() & {"task", "method", "seed"}:
                where, instead = own[key].value[varied].source, _study_key_for(kind)[varied]
                raise InputError(f"{where}: a study sets {varied} with its own `{instead}`. Use that.")
    return own, rest


def _study_key_for(kind: type[Study]) -> dict[str, str]:
    """The study's own key for each setting that a study varies."""
    method = next(key for key in _METHOD_KEYS if key in kind.model_fields)
    return {"task": "tasks", "seed": "seeds", "method": method}


def _from_file(kind: type[Study], path: Path) -> dict[str, Given]:
    if not (data := read_yaml(path)):
        raise InputError(f"{path} is empty. Fill it in, or name no file for the default study.")
    if str(version := data.get("format") or STUDY_FORMAT) != str(STUDY_FORMAT):
        raise InputError(f"{path} has format {version}, not {STUDY_FORMAT}. Upgrade rewardsmith.")
    own, rest = _split(kind, data, str(path))
    for key in (key for key in rest if key != "format"):
        hint = _study_key_for(kind).get(key)
        hint = f"Use `{hint}`." if hint else nearest(str(key), _keys(kind))
        where = place(str(path), data, key)
        raise InputError(f"{where}: this study has no key {key!r}; settings go under `settings`. {hint}")

    def beside(name: Any) -> Any:
        if isinstance(name, list):
            return [beside(item) for item in name]
        return str(path.parent / Path(name).expanduser()) if is_file_name(name) else name

    return own | {key: Given(beside(own[key].value), own[key].source) for key in own.keys() & _KEYS_WITH_PATHS}


def _from_values(kind: type[Study], values: Mapping[str, Any]) -> dict[str, Given]:
    own, rest = _split(kind, values, _COMMAND_LINE)
    sections = {key.split(".")[0] for key in defaults()}
    for key in (str(key).strip().lower() for key in rest):
        if key.split(".")[0] not in sections:
            hint = nearest(key, [*_keys(kind), *defaults()])
            raise InputError(f"{_COMMAND_LINE}: there is no setting or study key {key!r}. {hint}")
    fixed = own.pop("settings", Given({}, "")).value | flatten(rest, _COMMAND_LINE)
    narrowed = {name: fixed.pop(key) for key, name in _study_key_for(kind).items() if key in fixed}
    if (seed := narrowed.get("seeds")) and isinstance(seed.value, int):
        narrowed["seeds"] = Given([seed.value], seed.source)
    for name in narrowed.keys() & own.keys():
        raise InputError(f"{_COMMAND_LINE}: `{name}` is set twice, once by its singular. Keep one.")
    return own | narrowed | {"settings": Given(fixed, _COMMAND_LINE)}


def _keep_held_out_unseen(given: dict[str, Given]) -> None:
    """A task or seed that the user moves into the climb is no longer held out."""
    default = ClimbStudy()
    for kind in ("tasks", "seeds"):
        unseen = given.setdefault(f"held_out.{kind}", Given(getattr(default.held_out, kind), "default"))
        seen = given.get(kind)
        if seen and unseen.source != _COMMAND_LINE and (seen.source == _COMMAND_LINE or unseen.source == "default"):
            moved, held = (v if isinstance(v, list | tuple) else [v] for v in (seen.value, unseen.value))
            left = [item for item in held if item not in moved]
            if held and not left and kind == "tasks":
                left = [task for task in default.tasks if task not in moved][:1]
            given[f"held_out.{kind}"] = Given(left, unseen.source)


def _validate(kind: type[S], given: dict[str, Given]) -> S:
    tree: dict[str, Any] = {}
    for key, entry in given.items():
        section, _, name = key.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[name] = entry.value
    try:
        return kind.model_validate(tree)
    except ValidationError as error:
        first = error.errors()[0]
        path = ".".join(map(str, first["loc"]))
        source = next((e.source for key, e in given.items() if f"{path}.".startswith(f"{key}.")), "study")
        reason = first["msg"].removeprefix("Value error, ")
        raise InputError(f"{source}: {path}{': ' if path else ''}{reason[0].lower()}{reason[1:]}.") from None
