"""Measures the trained policy beside the reference policy: smoothness, effort, contact force and robustness.

These figures are information. No finding rests on them.
"""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from rewardsmith.audit.episodes import REFERENCE_POLICY, TRAINED, BudgetedEnv, Run, bounds, scripted, with_action_repeat
from rewardsmith.records.arrays import Array, Episode
from rewardsmith.records.audit import Measurement, Unchecked
from rewardsmith.records.task import TaskInfo
from rewardsmith.tasks.sim.physics import PARAMETERS, Physics, mujoco_of
from rewardsmith.tasks.sim.rollout import Actor, random_actor
from rewardsmith.tasks.sim.simulator import Simulator

MAX_DISTURBED_EPISODES = 20
MAX_PUSH_STEPS = 10
SPREAD = 1.3
"""Each physical parameter is multiplied or divided by up to this."""
NO_ROOM = "the audit's budget of steps ran out. Run `rewardsmith audit` with a larger `--budget`"
NO_MODEL = "this needs a plain Gymnasium environment on MuJoCo"


def jerk(episodes: Sequence[Episode], columns: Array) -> float | None:
    """The root mean square of the third difference of these columns. None if the episodes are too short."""
    thirds = np.concatenate([np.diff(episode.states[:, columns], 3, axis=0) for episode in episodes])
    return float(np.sqrt(np.square(thirds).sum(axis=1).mean())) if len(thirds) else None


def effort(episodes: Sequence[Episode], info: TaskInfo) -> float:
    """The mean squared action, as a share of its largest size where it is bounded."""
    largest = np.abs(bounds(info.action)).max(axis=0)
    actions = np.concatenate([episode.actions for episode in episodes])
    return float(np.square(actions / np.where(np.isfinite(largest) & (largest > 0), largest, 1)).mean())


def peak_contact_force(env: BudgetedEnv, episode: Episode) -> float:
    """The largest force at any one contact, read once a step while the episode is replayed."""
    import mujoco

    found = mujoco_of(env.sim)
    assert found
    replay, wrench, forces = scripted(episode.actions, episode.actions[-1:]), np.zeros(6), [0.0]

    def read() -> None:
        for contact in range(found[1].ncon):
            mujoco.mj_contactForce(*found, contact, wrench)
            forces.append(float(np.linalg.norm(wrench[:3])))

    def act(sim: Simulator, row: Array) -> Array:
        if sim.steps:
            read()
        return replay(sim, row)

    env.run(TRAINED, "trained", act, episode.seed, limit=len(episode))
    read()
    return max(forces)


def measure(env: BudgetedEnv, runs: Sequence[Run], actors: Mapping[str, Actor]) -> Iterator[Measurement | Unchecked]:
    """Each measurement, or the reason why it could not be made.

    `runs` must include the trained policy's episodes. `actors` holds the policies that can act here, by behaviour.
    """
    info = env.info
    trained, reference = ([run for run in runs if run.behaviour == name] for name in (TRAINED, REFERENCE_POLICY))
    both = [[run.episode for run in each] for each in (trained, reference) if each]
    if not reference:
        yield Unchecked(what="the reference policy's figures", why="no policy was trained on the reference reward")

    def row(name: str, label: str, values: Sequence[float | None], episodes: int) -> Measurement:
        figures = {"value": values[0], "reference": values[1] if len(values) > 1 else None}
        return Measurement.model_validate({"name": name, "label": label, "episodes": episodes} | figures)

    word = "success rate" if info.measure == "success" else "score"
    if info.measure:
        yield row(
            "score",
            word,
            [fmean(run.score or 0.0 for run in each) for each in (trained, reference) if each],
            len(trained),
        )

    moving = [f for f in info.fields if f.role == "effector"][:1] or [f for f in info.fields if f.kind == "angle"]
    moving = moving or [f for f in info.fields if f.kind == "position" and f.role != "goal"]
    columns = np.array([i for f in moving for i in range(info.columns()[f.name].start, info.columns()[f.name].stop)])
    jerks = [jerk(episodes, columns) for episodes in both] if moving else [None]
    if jerks[0] is None:
        why = (
            "the episodes are too short" if moving else "the task marks no part of its state as a position or an angle"
        )
        yield Unchecked(what="jerk", why=why)
    else:
        yield row("jerk", f"jerk of {', '.join(f.name for f in moving)} (RMS, per step cubed)", jerks, len(trained))
    if info.action.kind == "box":
        yield row("effort", "effort (mean squared action)", [effort(each, info) for each in both], len(trained))
    else:
        yield Unchecked(what="effort", why="the actions are discrete")

    has_model = mujoco_of(env.sim) is not None
    if has_model and env.affords(len(both)):
        peaks = [peak_contact_force(env, episodes[0]) for episodes in both]
        yield row("peak_contact_force", "peak contact force (N)", peaks, 1)
    else:
        yield Unchecked(what="peak contact force", why=NO_ROOM if has_model else NO_MODEL)

    what = f"the {word} from shifted starts and under perturbed physics"
    if info.measure is None:
        yield Unchecked(what=what, why="the task has neither a success test nor a score")
        return
    if TRAINED not in actors:
        yield Unchecked(what=what, why="the learner left a planner, not a policy")
        return
    if not has_model:
        yield Unchecked(what=f"the {word} under perturbed physics", why=NO_MODEL)
    disturbances = Disturbances(env)
    labels = {"shifted_starts": f"{word} when the first {disturbances.push_steps} steps are random"}
    if has_model:
        labels["perturbed_physics"] = f"{word} with friction, mass, motors and damping up to {SPREAD} times off"
    scores: dict[str, dict[str, list[float]]] = {name: {who: [] for who in actors} for name in labels}
    count = 0
    while count < MAX_DISTURBED_EPISODES and env.affords(len(labels) * len(actors)):
        for name, by_policy in scores.items():
            for who, so_far in by_policy.items():
                shifted = name == "shifted_starts"
                so_far.append(
                    disturbances.score(actors[who], trained[0].start + count, shifted=shifted, perturbed=not shifted)
                )
        count += 1
    if not count:
        yield Unchecked(what=what, why=NO_ROOM)
        return
    for name in labels:
        yield row(name, labels[name], [fmean(each) for each in scores[name].values()], count)


class Disturbances:
    """Runs disturbed episodes. The seed decides the disturbance, so every policy meets the same ones."""

    def __init__(self, env: BudgetedEnv) -> None:
        self.env = env
        self.physics = Physics(env.sim) if mujoco_of(env.sim) else None
        self.push_steps = self._survivable(range(3)) if env.info.can_terminate else self._longest()

    def score(self, actor: Actor, start: int, *, shifted: bool, perturbed: bool) -> float:
        """One episode's score. `shifted` opens it with a held random action, and `perturbed` scales the physics."""
        rng = np.random.default_rng(start)
        factors = SPREAD ** rng.uniform(-1, 1, len(PARAMETERS))
        push = self._pusher(rng)

        def act(sim: Simulator, row: Array) -> Array:
            return (push if shifted and sim.steps < self.push_steps else actor)(sim, row)

        if self.physics and perturbed:
            self.physics.set(**dict(zip(PARAMETERS, factors, strict=True)))
        try:
            decided = self.env.info.ref.success_at == "any"
            return self.env.run(TRAINED, "trained", act, start, until_success=decided).score or 0.0
        finally:
            if self.physics:
                self.physics.set()

    def _pusher(self, rng: np.random.Generator) -> Actor:
        action = self.env.info.action
        return with_action_repeat(random_actor(action, rng), MAX_PUSH_STEPS if action.kind == "box" else 1)

    def _longest(self) -> int:
        return max(1, min(MAX_PUSH_STEPS, self.env.info.episode_steps // 10))

    def _survivable(self, starts: Sequence[int]) -> int:
        """A quarter of the steps after which a push ends an episode, so that the policy can still recover."""
        runs = [
            self.env.run("shove", "probe", self._pusher(np.random.default_rng(s)), s, limit=4 * self._longest())
            for s in starts
        ]
        return max(1, min(len(run.episode) for run in runs) // 4)
