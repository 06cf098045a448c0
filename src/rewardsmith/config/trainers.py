"""Adapts a search's settings to an external trainer (`sb3:NAME` or a file), which cannot be paused."""

from rewardsmith.config.settings import Settings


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
