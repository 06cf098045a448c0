"""Which settings cannot go together, which have no effect, and which an external trainer cannot serve.

These rules follow from the traits of the chosen parts. Those of one paper's setting are in its hook's `clashes`.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain
from math import ceil

from rewardsmith import plugins
from rewardsmith.config.methods import load_preset
from rewardsmith.config.settings import AUTO, PARTS, Settings
from rewardsmith.config.values import defaults
from rewardsmith.errors import InputError

_PROMPT_SETTINGS = (
    "generate.context",
    "generate.history",
    "generate.design_thought",
    "generate.redescribe",
    "generate.reflection",
    "generate.examples",
    "generate.safety",
    "generate.reward_api",
    "search.guidance",
    "feedback.components",
    "feedback.trajectories",
    "feedback.audit",
    "feedback.summarise",
)
_PARENT_SETTINGS = (
    "generate.history",
    "generate.splice_share",
    "train.warm_start",
    "select.keep_incumbent",
)


def refuse_impossible(s: Settings) -> None:
    """Raises InputError for the first combination that cannot run."""
    for message in chain(_model_clashes(s), _selection_clashes(s), _part_clashes(s)):
        raise InputError(message)


def _model_clashes(s: Settings) -> Iterator[str]:
    if s.judged and not s.judge.name:
        yield (
            f"{s.method} needs a judge. Set judge.name to a vision-language model (with judge.base_url "
            "for your own server), or to `human` to judge for yourself."
        )
    if s.traits("generate.proposer").needs_model and not s.model.name:
        yield f"generate.proposer is `{s.proposer}`, but model.name is unset. Set it, or use `auto`."
    if s.generate.proposer == AUTO and s.model.base_url and not s.model.name:
        yield "model.base_url is set, but model.name is not. Set it to the model's name on that server."
    models = {"model": s.model, "judge": s.judge}
    for section, model in models.items():
        if model.command and (model.base_url or model.by_file):
            other = "base_url" if model.base_url else "name"
            yield f"{section}.command stands in place of {section}.{other}. Keep one."
    if s.feedback.review and not s.reads_prompts and not s.traits("evaluate.fitness").ranks:
        yield (
            "The only guide of this search is the judge's written review, which the grammar cannot read. "
            "Set model.name."
        )
    in_use = {"model": s.reads_prompts, "judge": s.judged}
    yield from s.caps.clashes({section: model for section, model in models.items() if in_use[section]})


def _selection_clashes(s: Settings) -> Iterator[str]:
    strategy, evaluator = s.traits("select.strategy"), s.traits("evaluate.fitness")
    fitness = f"evaluate.fitness is `{s.evaluate.fitness}`"
    if not evaluator.ranks:
        if strategy.needs_fitness or s.select.keep_incumbent:
            yield (
                f"{fitness}, but selection has to compare candidates. Choose a fitness, "
                "or select.strategy=greedy with select.keep_incumbent=false."
            )
        if s.select.final == "best":
            yield f"{fitness}, so no candidate is best. Set select.final=last, or choose a fitness."
        if s.generate.splice_share > 0:
            yield f"generate.splice_share draws parents by fitness, but {fitness}. Change either."
    if s.select.final == "last" and not strategy.single_chain:
        yield f"select.final is `last`, but `{s.select.strategy}` makes no single chain. Set select.final=best."
    if s.search.restart_every and (not evaluator.ranks or evaluator.compares_pairs):
        yield (
            f"search.restart_every compares the winners of separate searches, but {fitness}, which gives them "
            "no common scale. Choose another fitness."
        )
    if s.train.seeds > 1 and (evaluator.needs_judge or not evaluator.ranks):
        yield f"train.seeds rates each seed by the task's score, but {fitness}. Set evaluate.fitness=task."
    if evaluator.compares_pairs and s.search.candidates < 2:
        yield (
            f"evaluate.fitness={s.evaluate.fitness} compares the candidates of a round. "
            "Set search.candidates to 2 or more."
        )
    if strategy.waits_for_faults and s.train.combine != "learned" and s.feedback.diagnosis != "labels":
        yield (
            f"select.strategy={s.select.strategy} edits a reward only when a fault is found. Set "
            "train.combine=learned or feedback.diagnosis=labels."
        )
    given = len(s.search.start_from) + (1 if s.search.after else 0)
    if given > s.candidates_in(1):
        yield (
            f"search.start_from and search.after name {given} rewards, but round 1 has "
            f"{s.candidates_in(1)} places. Raise search.candidates."
        )


def _part_clashes(s: Settings) -> Iterator[str]:
    """What each chosen part and hook asks of the learner and of other settings."""
    for key in PARTS:
        choice, traits = f"{key}={s.part(key)}", s.traits(key)
        for need in traits.learner_needs:
            if not getattr(s.traits("train.learner"), need):
                able = " or ".join(plugins.built_in_with("learners", need))
                yield (
                    f"{choice} needs a learner with the trait `{need}`, which `{s.train.learner}` lacks. "
                    f"Set train.learner={able}, or change {key}."
                )
        for other, value in traits.requires.items():
            if s.flat()[other] != value:
                yield f"{choice} needs {other}={str(value).lower()}. Set that, or change {key}."
    for name in s.hooks:
        hook = plugins.load("hooks", name)
        if hasattr(hook, "clashes"):
            yield from hook.clashes(s)


def inactive(s: Settings) -> dict[str, str]:
    """The settings whose value cannot matter beside the others, each with the first reason that applies."""
    reasons: dict[str, str] = {}
    for keys, reason in _inactive_groups(s):
        reasons = dict.fromkeys(keys, reason) | reasons
    return reasons


def _inactive_groups(s: Settings) -> Iterator[tuple[Iterable[str], str]]:
    strategy, evaluator = s.traits("select.strategy"), s.traits("evaluate.fitness")
    rounds, proposer = s.search.rounds, f"the {s.proposer}"
    if not s.reads_prompts:
        yield _PROMPT_SETTINGS, f"{proposer} reads no prompt"
        yield _section("model"), f"{proposer} asks no model"
        yield ["feedback.review"], f"{proposer} cannot read a review"
        yield ["verify.repair", "verify.attempts"], f"{proposer} writes no broken code"
        yield ["verify.refit"], "its critics are written by a model"
        if s.feedback.diagnosis != "labels":
            yield ["feedback.diagnosis"], f"{proposer} reads only `labels`"
        if not evaluator.scores_subtasks:
            yield ["feedback.subtasks"], f"{proposer} reads no prompt"

    if rounds == 1 or not strategy.has_parents:
        # With findings, a model is also asked for a different approach in each of its first rewards.
        feedback = [key for key in _section("feedback") if key != "feedback.findings" or not s.reads_prompts]
        yield [*_PARENT_SETTINGS, *feedback], "no candidate has a parent"
    if rounds == 1:
        yield ["select.strategy"], "there is one round"
        yield ["verify.refit"], "one round stores no earlier episodes"
        if s.verify.screen != "audit":
            yield ["verify.screen"], "one round stores no earlier episodes"
    if rounds == 1 or s.search.candidates == 1:
        yield ["search.schedule"], "there is nothing to spread"
    if rounds <= 2:
        yield ["generate.history", "select.keep_incumbent"], "it needs three rounds"
    if (s.search.restart_every or 0) >= rounds:
        yield ["search.restart_every"], "no round follows it"

    read = ("strategy", "final", *strategy.uses)
    unread = [key for key in _section("select") if key.removeprefix("select.") not in read]
    yield unread, f"`{s.select.strategy}` does not use it"
    for name in plugins.built_in_with("hooks", "uses"):
        if name not in s.hooks:
            yield plugins.traits("hooks", name).uses, f"it belongs to `{name}`"
    if not s.traits("train.learner").learns:
        yield ["train.warm_start", "train.checkpoint"], "a planner learns nothing"
    if s.train.seeds == 1:
        yield ["evaluate.over_seeds"], "each candidate has one seed"
    if s.verify.repair == "none":
        yield ["verify.attempts"], "nothing is repaired"
    if not evaluator.compares_pairs:
        yield ["evaluate.ranking"], "no preferences are collected"
    if not (s.feedback.subtasks or evaluator.scores_subtasks):
        yield ["judge.scale", "judge.repeats", "judge.rollouts", "judge.components"], "no subtasks are scored"
    if not s.judged:
        yield _section("judge"), "nothing is judged"


def _section(name: str) -> list[str]:
    return [key for key in defaults() if key.startswith(f"{name}.")]


def idle_choices(s: Settings) -> list[str]:
    """Sentences naming the user's own settings that have no effect. Nothing is said of what the preset itself set."""
    inherited = list(defaults().items())
    with suppress(InputError):  # A preset file may be moved while its search runs, and that must not cost the summary.
        preset = load_preset(s.method)
        inherited += [(key, given.value) for key, given in (*preset.choices.items(), *preset.published.items())]
    values = s.flat()
    by_reason: dict[str, list[str]] = {}
    for key, reason in sorted(inactive(s).items()):
        if (key, values[key]) not in inherited:
            by_reason.setdefault(reason, []).append(key)
    notes = [f"No effect, because {reason}: {', '.join(keys)}." for reason, keys in by_reason.items()]
    late = [round for round in s.search.guidance if round > s.search.rounds]
    return notes + [f"The guidance for round {n} has no effect: raise search.rounds to {n}." for n in late]


def for_trainer(s: Settings) -> Settings:
    """The settings without the choices that their trainer cannot serve. Built-in learners leave them unchanged."""
    learner = s.traits("train.learner")
    if not learner.own_loop:
        return s
    plain = {
        "gate_share": 1.0,
        "planner": "single" if s.traits("train.planner").learner_needs else s.train.planner,
        "checkpoint": "last" if learner.opaque else s.train.checkpoint,
    }
    cluster = None if learner.opaque else s.cluster
    return s.with_train(**plain).model_copy(update={"cluster": cluster})


def why_no_steering(s: Settings) -> str:
    """Why these settings' trainings cannot be steered, as a clause. Empty if they can."""
    learner = s.traits("train.learner")
    if learner.opaque or not learner.has_network:
        return f"{s.train.learner} gives no network to measure while it trains"
    if {"off_policy", "tabular"} & set(s.traits("train.planner").learner_needs):
        return f"train.planner={s.train.planner} trains its candidates together"
    return "train.combine=learned sets the weights" if s.train.combine == "learned" else ""


def shortcomings(s: Settings) -> list[str]:
    """Sentences that tell the user what `for_trainer` drops. Empty for a built-in learner."""
    learner, name = s.traits("train.learner"), s.train.learner
    said = [
        (learner.own_loop, f"{name} cannot pause, so each candidate gets one whole training, with no race or gate."),
        (
            learner.opaque,
            f"{name} returns a function, so every training starts afresh and keeps its last policy. The reward "
            "can be exported, but the policy cannot: it acts only on this machine, so no cluster is used.",
        ),
    ]
    return [sentence for applies, sentence in said if applies]


def _shortest_training(settings: Settings) -> tuple[int, str]:
    """The fewest simulator steps that the settings give a training from scratch, and the setting that says so."""
    train = settings.train
    steps, setting = train.steps, "train.steps"
    if train.probe_share < 1:
        steps, setting = max(1, round(steps * train.probe_share)), "train.steps times train.probe_share"
    if settings.report.steps and settings.report.steps < steps:
        return settings.report.steps, "report.steps"
    return steps, setting


def refuse_too_short(settings: Settings, action_repeat: int, first_update: int, options: str) -> None:
    """Raises InputError if a training would end before agent step `first_update`, which `options` decide."""
    steps, setting = _shortest_training(settings)
    if ceil(steps / action_repeat) >= first_update:
        return
    repeat = f" at action_repeat={action_repeat}" if action_repeat > 1 else ""
    raise InputError(
        f"{settings.train.learner} would make no update: with {options}, its first comes after "
        f"{first_update * action_repeat:,} simulator steps{repeat}, but {setting} is {steps:,}. "
        "Train for several times that many steps, or lower those train.options."
    )
