"""Which choices cannot go together, and which have no effect beside the others."""

from collections.abc import Iterator

from rewardsmith import plugins
from rewardsmith.config.settings import AUTO, PARTS, Settings
from rewardsmith.config.values import defaults
from rewardsmith.errors import InputError

LOWEST_PRICE = 0.005
"""Dollars per million tokens. No provider charges less, so a lower price was given per token or per thousand."""


def unenforceable_caps(s: Settings) -> Iterator[tuple[bool, str]]:
    """Whether each fault applies, with its message."""
    caps = s.caps
    for section, model, used in (("model", s.model, s.reads_prompts), ("judge", s.judge, s.judged)):
        if not (used and model.name) or model.by_file:
            continue
        for cap in ("tokens", "usd"):
            yield (
                getattr(caps, cap) is not None and model.max_tokens is None,
                f"caps.{cap} cannot hold while a reply may have any length. Set {section}.max_tokens.",
            )
        for price in (f"{section}_prompt_price", f"{section}_reply_price"):
            yield (
                caps.usd is not None and getattr(caps, price) is None,
                f"caps.usd needs the prices of {model.name}. Set caps.{price}, in dollars per million tokens.",
            )
    for name, price in caps.model_dump(exclude_none=True).items():
        if name.endswith("_price"):
            yield (
                0 < price < LOWEST_PRICE,
                f"caps.{name} is in dollars per million tokens, and {price:g} is too low for that. If it is per "
                f"token, write {price * 1e6:g}; if per thousand, {price * 1e3:g}. For a free model, write 0.",
            )


_WORDS_ONLY = (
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
_FEEDBACK = tuple(key for key in defaults() if key.startswith("feedback."))
_JUDGE = tuple(key for key in defaults() if key.startswith("judge."))
_MODEL = tuple(key for key in defaults() if key.startswith("model."))
_FROM_PARENTS = (
    "generate.history",
    "generate.tune_weights",
    "generate.splice_share",
    "train.warm_start",
    "select.keep_incumbent",
)


def refuse_impossible(s: Settings) -> None:
    """Raises InputError for the first combination that cannot run."""
    strategy, evaluator, learner = (s.traits(key) for key in ("select.strategy", "evaluate.fitness", "train.learner"))
    unranked, learned = not evaluator.ranks, s.train.combine == "learned"
    no_fitness, given = f"evaluate.fitness is `{s.evaluate.fitness}`", len(s.search.start_from) + bool(s.search.after)
    impossible = [
        (
            s.judged and not s.judge.name,
            f"{s.method} needs a judge. Set judge.name to a vision-language model (with judge.base_url "
            "for your own server), or to `human` to judge for yourself.",
        ),
        (
            s.traits("generate.proposer").needs_model and not s.model.name,
            f"generate.proposer is `{s.proposer}`, but model.name is unset. Set it, or use `auto`.",
        ),
        (
            s.generate.proposer == AUTO and bool(s.model.base_url) and not s.model.name,
            "model.base_url is set, but model.name is not. Set it to the model's name on that server.",
        ),
        *(
            (
                bool(model.command and (model.base_url or model.by_file)),
                f"{section}.command stands in place of {section}.{'base_url' if model.base_url else 'name'}. Keep one.",
            )
            for section, model in (("model", s.model), ("judge", s.judge))
        ),
        (
            s.feedback.review and not s.reads_prompts and unranked,
            "The only guide of this search is the judge's written review, which the grammar cannot read. "
            "Set model.name.",
        ),
        (
            unranked and (strategy.needs_fitness or s.select.keep_incumbent),
            f"{no_fitness}, but selection has to compare candidates. Choose a fitness, "
            "or select.strategy=greedy with select.keep_incumbent=false.",
        ),
        (
            unranked and s.select.final == "best",
            f"{no_fitness}, so no candidate is best. Set select.final=last, or choose a fitness.",
        ),
        (
            unranked and s.generate.splice_share > 0,
            f"generate.splice_share draws parents by fitness, but {no_fitness}. Change either.",
        ),
        (
            s.select.final == "last" and not strategy.single_chain,
            f"select.final is `last`, but `{s.select.strategy}` makes no single chain. Set select.final=best.",
        ),
        (
            s.verify.screen == "alignment" and not evaluator.compares_pairs,
            "verify.screen=alignment needs the judge's stored preferences. Set evaluate.fitness=preferences.",
        ),
        (
            bool(s.search.restart_every) and (unranked or evaluator.compares_pairs),
            f"search.restart_every compares the winners of separate searches, but {no_fitness}, which gives them "
            "no common scale. Choose another fitness.",
        ),
        (
            s.train.seeds > 1 and (evaluator.needs_judge or unranked),
            f"train.seeds rates each seed by the task's score, but {no_fitness}. Set evaluate.fitness=task.",
        ),
        (
            evaluator.compares_pairs and s.search.candidates < 2,
            f"evaluate.fitness={s.evaluate.fitness} compares the candidates of a round. "
            "Set search.candidates to 2 or more.",
        ),
        (
            s.generate.observation and s.train.warm_start,
            "train.warm_start cannot reuse a policy when generate.observation changes its input. Turn one off.",
        ),
        (
            s.generate.observation and bool(s.search.after),
            "search.after reuses a policy, whose input generate.observation would change. Turn one off.",
        ),
        *_unmet(s),
        (
            not learner.has_network and (s.generate.observation or learned),
            f"`{s.train.learner}` has no network, so it cannot use generate.observation or train.combine=learned.",
        ),
        (
            not learner.has_network and s.report.randomisations > 0,
            f"report.randomisations trains policies on changed physics, which `{s.train.learner}` cannot. Set it to 0.",
        ),
        (
            s.generate.reward_api and s.generate.observation,
            "generate.reward_api has no call that defines an observation. Turn it or generate.observation off.",
        ),
        (
            learned and learner.off_policy,
            f"train.combine=learned changes the reward during training, and `{s.train.learner}` would go on learning "
            "from the old one. Use train.learner=ppo.",
        ),
        (
            strategy.waits_for_faults and not learned and s.feedback.diagnosis != "labels",
            f"select.strategy={s.select.strategy} edits a reward only when a fault is found. Set "
            "train.combine=learned or feedback.diagnosis=labels.",
        ),
        (
            given > s.candidates_in(1),
            f"search.start_from and search.after name {given} rewards, but round 1 has "
            f"{s.candidates_in(1)} places. Raise search.candidates.",
        ),
    ]
    for applies, message in (*impossible, *unenforceable_caps(s)):
        if applies:
            raise InputError(message)


def _unmet(s: Settings) -> Iterator[tuple[bool, str]]:
    """What each chosen part asks of the learner and of other settings."""
    for key in PARTS:
        choice, traits = f"{key}={s.part(key)}", s.traits(key)
        for need in traits.learner_needs:
            able = " or ".join(plugins.built_in_with("learners", need))
            message = f"{choice} needs a learner with the trait `{need}`, which `{s.train.learner}` lacks."
            yield not getattr(s.traits("train.learner"), need), f"{message} Set train.learner={able}, or change {key}."
        for other, value in traits.requires.items():
            yield s.flat()[other] != value, f"{choice} needs {other}={str(value).lower()}. Set that, or change {key}."


def inactive(s: Settings) -> dict[str, str]:
    """The settings whose value cannot matter beside the others, each with the reason."""
    strategy, evaluator = s.traits("select.strategy"), s.traits("evaluate.fitness")
    grammar, by = not s.reads_prompts, f"the {s.proposer}"
    childless = not strategy.has_parents or s.search.rounds == 1
    by_subtask = s.feedback.subtasks or evaluator.scores_subtasks
    unused = tuple(
        f"select.{key}" for key in ("keep_incumbent", "islands", "crossover", "horizon") if key not in strategy.uses
    )
    cases: list[tuple[bool, tuple[str, ...], str]] = [
        (grammar, _WORDS_ONLY, f"{by} reads no prompt"),
        (not grammar, ("generate.tune_weights",), "a model chooses its own weights"),
        (grammar, _MODEL, f"{by} asks no model"),
        (grammar, ("feedback.review",), f"{by} cannot read a review"),
        (grammar and not evaluator.scores_subtasks, ("feedback.subtasks",), f"{by} reads no prompt"),
        (grammar, ("verify.repair", "verify.attempts"), f"{by} writes no broken code"),
        (grammar, ("verify.refit",), "its critics are written by a model"),
        (childless, (*_FROM_PARENTS, *_FEEDBACK), "no candidate has a parent"),
        (s.search.rounds == 1, ("verify.refit",), "one round stores no earlier episodes"),
        (
            s.search.rounds == 1 and s.verify.screen != "audit",
            ("verify.screen",),
            "one round stores no earlier episodes",
        ),
        (s.search.rounds == 1, ("select.strategy",), "there is one round"),
        (
            s.search.rounds == 1 or s.search.candidates == 1,
            ("search.schedule",),
            "there is nothing to spread",
        ),
        (s.search.rounds <= 2, ("generate.history", "select.keep_incumbent"), "it needs three rounds"),
        (True, unused, f"`{s.select.strategy}` does not use it"),
        (not s.traits("train.learner").learns, ("train.warm_start", "train.checkpoint"), "a planner learns nothing"),
        (s.train.seeds == 1, ("evaluate.over_seeds",), "each candidate has one seed"),
        ((s.search.restart_every or 0) >= s.search.rounds, ("search.restart_every",), "no round follows it"),
        (s.verify.repair == "none", ("verify.attempts",), "nothing is repaired"),
        (s.verify.screen != "success_order", ("verify.threshold",), "it belongs to `success_order`"),
        (s.verify.screen != "alignment", ("verify.keep_share",), "it belongs to `alignment`"),
        (not evaluator.compares_pairs, ("evaluate.ranking",), "no preferences are collected"),
        (
            not by_subtask,
            ("judge.scale", "judge.repeats", "judge.rollouts", "judge.components"),
            "no subtasks are scored",
        ),
        (not s.judged, _JUDGE, "nothing is judged"),
    ]
    reasons: dict[str, str] = {}
    for applies, keys, reason in cases:
        if applies:
            reasons = dict.fromkeys(keys, reason) | reasons
    return reasons


def idle_choices(s: Settings) -> list[str]:
    """Sentences naming the settings that differ from their defaults and have no effect."""
    values = s.flat()
    by_reason: dict[str, list[str]] = {}
    # The default method sets these, and nobody who names a model or shortens a search needs telling.
    unsaid = {"generate.tune_weights"}
    if s.search.rounds <= 2:
        unsaid.add("select.keep_incumbent")
    for key, reason in sorted(inactive(s).items()):
        if values[key] != defaults()[key] and key not in unsaid:
            by_reason.setdefault(reason, []).append(key)
    notes = [f"No effect, because {reason}: {', '.join(keys)}." for reason, keys in by_reason.items()]
    late = [round for round in s.search.guidance if round > s.search.rounds]
    return notes + [f"The guidance for round {n} has no effect: raise search.rounds to {n}." for n in late]
