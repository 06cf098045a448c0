"""Which choices cannot go together, and which have no effect beside the others."""

from rewardsmith.config.caps import unenforceable_caps
from rewardsmith.config.settings import Settings
from rewardsmith.config.values import defaults
from rewardsmith.errors import InputError

_WORDS_ONLY = (
    "generate.context",
    "generate.history",
    "generate.design_thought",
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
_FROM_PARENTS = ("generate.history", "generate.splice_share", "train.warm_start", "select.keep_incumbent")


def refuse_impossible(s: Settings) -> None:
    """Raises InputError for the first combination that cannot run."""
    strategy, fitness = s.select.strategy, s.evaluate.fitness
    unranked, train, given = fitness == "none", s.train, len(s.search.start_from) + bool(s.search.after)
    impossible = [
        (
            s.judged and not s.judge.name,
            f"{s.method} needs a judge. Set judge.name to a vision-language model (with judge.base_url "
            "for your own server), or to `human` to judge for yourself.",
        ),
        (
            s.proposer == "model" and not s.model.name,
            "generate.proposer is `model`, but model.name is unset. Set it, or use `auto`.",
        ),
        (
            s.generate.proposer == "auto" and bool(s.model.base_url) and not s.model.name,
            "model.base_url is set, but model.name is not. Set it to the model's name on that server.",
        ),
        (
            s.feedback.review and not s.reads_prompts and unranked,
            "The only guide of this search is the judge's written review, which the grammar cannot read. "
            "Set model.name.",
        ),
        (
            unranked and (strategy in ("islands", "tree", "map_elites", "elites") or s.select.keep_incumbent),
            "evaluate.fitness is `none`, but selection has to compare candidates. Choose a fitness, "
            "or select.strategy=greedy with select.keep_incumbent=false.",
        ),
        (
            unranked and s.select.final == "best",
            "evaluate.fitness is `none`, so no candidate is best. Set select.final=last, or choose a fitness.",
        ),
        (
            unranked and s.generate.splice_share > 0,
            "generate.splice_share draws parents by fitness, but evaluate.fitness is `none`. Change either.",
        ),
        (
            s.select.final == "last" and strategy in ("independent", "islands", "tree", "map_elites", "elites"),
            f"select.final is `last`, but `{strategy}` makes no single chain. Set select.final=best.",
        ),
        (
            s.verify.screen == "alignment" and fitness != "preferences",
            "verify.screen=alignment needs the judge's stored preferences. Set evaluate.fitness=preferences.",
        ),
        (
            fitness == "preferences" and s.search.candidates < 2,
            "evaluate.fitness=preferences compares the candidates of a round. Set search.candidates to 2 or more.",
        ),
        (
            s.generate.observation and s.train.warm_start,
            "train.warm_start cannot reuse a policy when generate.observation changes its input. Turn one off.",
        ),
        (
            s.generate.observation and bool(s.search.after),
            "search.after reuses a policy, whose input generate.observation would change. Turn one off.",
        ),
        (
            train.planner == "shared_replay" and train.learner != "sac",
            "train.planner=shared_replay learns from stored steps, which needs train.learner=sac.",
        ),
        (
            train.planner in ("blend", "shared_replay") and not train.warm_start,
            f"train.planner={train.planner} continues from parents' policies. Set train.warm_start=true.",
        ),
        (
            train.planner == "shared_replay" and (train.gate_share < 1 or train.checkpoint != "last"),
            "train.planner=shared_replay trains a round as one, so train.gate_share and train.checkpoint "
            "cannot apply. Unset them.",
        ),
        (
            train.planner in ("race", "blend") and train.learner in ("mpc", "q-learning"),
            f"train.planner={train.planner} pauses trainings, which `{train.learner}` cannot. Set it to `single`.",
        ),
        (
            train.planner == "lockstep" and (train.learner != "q-learning" or train.gate_share < 1),
            "train.planner=lockstep needs train.learner=q-learning and train.gate_share=1. Or set it to `single`.",
        ),
        (
            train.learner in ("mpc", "q-learning") and (s.generate.observation or train.combine == "learned"),
            f"`{train.learner}` has no network, so it cannot use generate.observation or train.combine=learned.",
        ),
        (
            train.learner in ("mpc", "q-learning") and s.report.randomisations > 0,
            f"report.randomisations trains policies on changed physics, which `{train.learner}` cannot. Set it to 0.",
        ),
        (
            train.learner == "mpc" and fitness == "task_perturbed",
            "evaluate.fitness=task_perturbed stresses a policy, and `mpc` learns none. Choose another fitness.",
        ),
        (
            s.generate.reward_api and s.generate.observation,
            "generate.reward_api has no call that defines an observation. Turn it or generate.observation off.",
        ),
        (
            train.combine == "learned" and train.learner == "sac",
            "train.combine=learned changes the reward during training, and `sac` would go on learning from the "
            "old one. Use train.learner=ppo.",
        ),
        (
            strategy == "on_fault" and train.combine != "learned" and s.feedback.diagnosis != "labels",
            "select.strategy=on_fault edits a reward only when a fault is found. Set train.combine=learned or "
            "feedback.diagnosis=labels.",
        ),
        (
            strategy in ("elites", "on_fault") and not train.warm_start,
            f"select.strategy={strategy} carries policies on from round to round. Set train.warm_start=true.",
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


def inactive(s: Settings) -> dict[str, str]:
    """The settings whose value cannot matter beside the others, each with the reason."""
    strategy, grammar, by = s.select.strategy, not s.reads_prompts, f"the {s.proposer}"
    childless = strategy == "independent" or s.search.rounds == 1
    by_subtask = s.feedback.subtasks or s.evaluate.fitness == "subtasks"
    cases: list[tuple[bool, tuple[str, ...], str]] = [
        (grammar, _WORDS_ONLY, f"{by} reads no prompt"),
        (grammar, _MODEL, f"{by} asks no model"),
        (grammar, ("feedback.review",), f"{by} cannot read a review"),
        (grammar and s.evaluate.fitness != "subtasks", ("feedback.subtasks",), f"{by} reads no prompt"),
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
        (strategy not in ("greedy", "on_fault"), ("select.keep_incumbent",), "it belongs to `greedy`"),
        (strategy not in ("islands", "map_elites"), ("select.islands",), f"`{strategy}` has no islands"),
        (strategy != "islands", ("select.crossover",), "it belongs to `islands`"),
        (strategy != "tree", ("select.horizon",), "it belongs to `tree`"),
        (s.train.learner == "mpc", ("train.warm_start", "train.checkpoint"), "a planner learns nothing"),
        (s.verify.repair == "none", ("verify.attempts",), "nothing is repaired"),
        (s.verify.screen != "success_order", ("verify.threshold",), "it belongs to `success_order`"),
        (s.verify.screen != "alignment", ("verify.keep_share",), "it belongs to `alignment`"),
        (s.evaluate.fitness != "preferences", ("evaluate.ranking",), "no preferences are collected"),
        (not by_subtask, ("judge.scale", "judge.repeats", "judge.rollouts"), "no subtasks are scored"),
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
    for key, reason in sorted(inactive(s).items()):
        # The default method keeps its incumbent, and nobody who shortens a search needs telling.
        if values[key] != defaults()[key] and not (key == "select.keep_incumbent" and s.search.rounds <= 2):
            by_reason.setdefault(reason, []).append(key)
    notes = [f"No effect, because {reason}: {', '.join(keys)}." for reason, keys in by_reason.items()]
    late = [round for round in s.search.guidance if round > s.search.rounds]
    return notes + [f"The guidance for round {n} has no effect: raise search.rounds to {n}." for n in late]
