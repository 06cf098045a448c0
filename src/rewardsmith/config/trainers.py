"""Fits a search to a trainer that keeps a loop of its own, and says what that trainer cannot do."""

from rewardsmith.config.settings import Settings


def for_trainer(s: Settings) -> Settings:
    """Any method runs with any such trainer, less the choices that the trainer cannot serve."""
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
    """Sentences for before the search, and for its report."""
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
