"""Settles what the settings leave to the task: the learner, and whether the budget can follow its difficulty."""

from rewardsmith import plugins
from rewardsmith.config.resolve import possible_learners
from rewardsmith.config.settings import AUTO, Settings
from rewardsmith.errors import InputError
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import description

QUICK_SIMULATOR, MANY_STEPS = 10_000, 200_000
"""At that many steps a second SAC's updates take nine tenths of the time, and this many steps are enough for PPO."""


def fitted(settings: Settings, task: TaskInfo, store: Store) -> tuple[Settings, str]:
    """The settings with a named learner and the steps that one policy may take, and a sentence on what was picked."""
    said = ""
    if settings.train.learner == AUTO:
        settings, why = _pick(settings, task, store)
        said = f"train.learner=auto picks {settings.train.learner}: {why}."
    learner, limit = settings.traits("train.learner"), settings.train.max_steps
    if limit and task.measure == "success" and settings.supervised and learner.has_network and learner.pausable:
        return settings.with_train(steps=limit), said
    return settings.with_train(max_steps=None), said


def _pick(settings: Settings, task: TaskInfo, store: Store) -> tuple[Settings, str]:
    frugal, *others = possible_learners(settings)
    if not others:
        return frugal, "train.options or another setting allows no other"
    try:
        plugins.load("learners", frugal.train.learner).check(frugal, task)
    except InputError:
        if task.action.kind != "box":
            return others[0], "the actions are discrete"
        if None in (*task.action.low, *task.action.high):
            return others[0], "the actions are unbounded"
        return others[0], "the budget ends before SAC's first update"
    speed = description(task.ref.name, store).steps_per_s
    steps = settings.train.max_steps or settings.train.steps
    if speed > QUICK_SIMULATOR and steps >= MANY_STEPS and not task.having("object"):
        why = f"the simulator takes {speed:,.0f} steps a second, so many steps are cheaper than many updates"
        return others[0], why
    why = f"the actions are continuous, and it needs the fewest steps. The simulator takes {speed:,.0f} a second"
    return frugal, why
