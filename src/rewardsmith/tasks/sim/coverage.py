"""Sets of varied transitions on which rewards are evaluated without training.

`coverage_set` depends on the task alone, and is what rewards are verified on. `epic_coverage` adds the behaviour of
trained policies, and is what EPIC compares rewards on.
"""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import Array, Episode, ScoredSteps, Transitions
from rewardsmith.records.task import TaskInfo
from rewardsmith.store.cache import Store, content_name, result_key
from rewardsmith.tasks.loading.catalog import load_task, require, setup_faults, task_ref
from rewardsmith.tasks.sim.rollout import Actor, Trajectory, finite_action_bounds, random_actor, rollout
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import make_simulator

SAMPLE_SIZE = 2048
EPISODE_STEPS = 200
EPIC_SIZE = 4096
_UNTRAINED_STEPS = 100
"""Where `epic_coverage` cuts an episode of idle or random actions."""
_LEAST_WEIGHT = 0.001


@dataclass(frozen=True)
class Coverage(ScoredSteps):
    """A task's coverage set: at most `SAMPLE_SIZE` transitions, in random order."""

    blob: str
    env_steps: int
    """Taken to collect them."""

    @staticmethod
    def get_record(key: str, store: Store) -> "Coverage | None":
        if (blob := store.get_blob_name("coverage", key)) is None:
            return None
        a, about = store.get_arrays(blob)
        transitions = Transitions(a["state"], a["action"], a["next_state"], a["start"], a["history"])
        return Coverage(transitions, a["reference"], a["merit"], a["merit"], blob, about["env_steps"])

    @staticmethod
    def file(key: str, trajectories: Sequence[Trajectory], store: Store) -> "Coverage":
        """Keeps an even draw of at most `SAMPLE_SIZE` transitions, in random order."""
        whole = Transitions.join([p.transitions for p in trajectories])
        rows = np.random.default_rng(0).permutation(len(whole))[:SAMPLE_SIZE]
        arrays = vars(whole[rows]) | {
            "reference": np.concatenate([p.reference for p in trajectories])[rows],
            "merit": np.concatenate([p.step_score for p in trajectories])[rows],
        }
        store.put_blob_name("coverage", key, store.put_arrays(arrays, {"env_steps": len(whole)}))
        coverage = Coverage.get_record(key, store)
        assert coverage
        return coverage


def collect_episodes(
    sim: Simulator, actor: Actor, steps: int, action_repeat: int, rng: np.random.Generator
) -> list[Trajectory]:
    """Episodes, each cut at `EPISODE_STEPS`, until there are `steps` transitions."""
    trajectories: list[Trajectory] = []
    while steps > 0:
        trajectories.append(
            rollout(sim, actor, int(rng.integers(2**30)), action_repeat=action_repeat, limit=EPISODE_STEPS)
        )
        steps -= len(trajectories[-1].episode)
    return trajectories


def epsilon_random(actor: Actor, chance: float, sim: Simulator, rng: np.random.Generator) -> Actor:
    """`actor`, acting at random with the given chance."""
    uniform = random_actor(sim.action, rng)
    return lambda sim, row: (uniform if rng.random() < chance else actor)(sim, row)


def coverage_set(name: str, store: Store) -> Coverage:
    """Transitions of random actions and, if the suite has one, of its scripted expert. They are cached by task."""
    ref = task_ref(name)
    key = result_key("coverage", ref.fingerprint)
    if known := Coverage.get_record(key, store):
        return known
    task, rng = load_task(name), np.random.default_rng(0)
    with setup_faults(name), closing(make_simulator(task)) as sim:
        expert = task.expert()
        uniform = random_actor(sim.action, rng)
        trajectories = [
            p
            for action_repeat in (1, 8)
            for p in collect_episodes(sim, uniform, 600 if expert else 1200, action_repeat, rng)
        ]
        if expert:
            for chance in (0.05, 0.25, 0.5):
                trajectories += collect_episodes(
                    sim, epsilon_random(lambda sim, _: expert(sim), chance, sim, rng), 800, 1, rng
                )
    require(ref)
    return Coverage.file(key, trajectories, store)


def sample(name: str, store: Store) -> Transitions:
    """The transitions on which rewards are verified."""
    return coverage_set(name, store).transitions


def with_coverage_ranges(info: TaskInfo, store: Store) -> TaskInfo:
    """The task with each field's `ranges`, which prompts show, widened to all that the coverage set holds."""
    transitions, columns = sample(info.ref.name, store), info.columns()
    states = np.concatenate([transitions.state, transitions.next_state])
    fields = []
    for field in info.fields:
        # A long vector has one range for all its coordinates.
        known = np.array(field.ranges or [(field.low, field.high)])
        values = np.concatenate([states[:, columns[field.name]].reshape(-1, len(known)), known.T])
        ranges = tuple(zip(values.min(axis=0).tolist(), values.max(axis=0).tolist(), strict=True))
        fields.append(field.model_copy(update={"ranges": ranges}))
    return info.model_copy(update={"fields": tuple(fields)})


@dataclass(frozen=True)
class EpicCoverage(ScoredSteps):
    """Weighted transitions. Each array has one value for each of them."""

    weights: Array
    """They sum to 1."""
    terminated: Array
    """Whether the step ended its episode before the time limit."""
    steps: Array
    """The step's number in its episode, from 1."""
    episode_weights: Array
    """The weight of the step's whole episode."""
    groups: Array
    """Numbers from 0. Steps share one if their episodes had the same seed and initial state, and so the same goal."""
    env_steps: int
    """Taken to collect them."""


def epic_coverage(info: TaskInfo, policies: Sequence[Sequence[Episode]], store: Store) -> EpicCoverage:
    """The first few episodes of each policy, and idle, random and scripted behaviour from the same seeds. Cached.

    The policies' actions are replayed, because a stored episode holds neither the reference reward nor how it ended.
    """
    count = int(np.clip(1000 // info.episode_steps, 3, 8))
    policies = [episodes[:count] for episodes in policies]
    replayed = [[(each.seed, content_name(each.actions.tobytes(), "")) for each in episodes] for episodes in policies]
    key = result_key("epic coverage", info.ref.fingerprint, replayed)
    if (blob := store.get_blob_name("coverage", key)) is None:
        collected = vars(_collect(info, policies)).copy()
        about = {"env_steps": collected.pop("env_steps")}
        transitions = vars(collected.pop("transitions"))
        require(info.ref)
        blob = store.put_blob_name("coverage", key, store.put_arrays(collected | transitions, about))
    arrays, about = store.get_arrays(blob)
    batch = Transitions(*(arrays.pop(name) for name in ("state", "action", "next_state", "start", "history")))
    return EpicCoverage(batch, env_steps=about["env_steps"], **arrays)


def _collect(info: TaskInfo, policies: Sequence[Sequence[Episode]]) -> EpicCoverage:
    seeds = sorted({episode.seed for episodes in policies for episode in episodes}) or list(range(8))
    with setup_faults(info.ref.name), closing(make_simulator(load_task(info.ref.name))) as sim:
        behaviours = [
            [rollout(sim, actor, seed, action_repeat=action_repeat, limit=limit) for seed in seeds]
            for actor, action_repeat, limit in _untrained_actors(sim)
        ]
        behaviours += [[_replay(sim, episode) for episode in episodes] for episodes in policies]
    trajectories = [episode for episodes in behaviours for episode in episodes]
    return _subsample(
        trajectories, np.repeat(_behaviour_weights(behaviours), [len(episodes) for episodes in behaviours])
    )


def _untrained_actors(sim: Simulator) -> list[tuple[Actor, int, int]]:
    """Each with its action repeat and its step limit. The first does least."""
    rng = np.random.default_rng(0)
    uniform = random_actor(sim.action, rng)
    actors: list[tuple[Actor, int, int]] = []
    if sim.action.kind == "box":
        idle = np.clip(0.0, *finite_action_bounds(sim.action))
        actors.append((lambda sim, row: idle, 1, _UNTRAINED_STEPS))
        actors.append((lambda sim, row: 0.85 * idle + 0.15 * uniform(sim, row), 8, _UNTRAINED_STEPS))
    actors.append((uniform, 4 if sim.action.kind == "box" else 1, _UNTRAINED_STEPS))
    if expert := sim.task.expert():
        actors.append((epsilon_random(lambda sim, row: expert(sim), 0.2, sim, rng), 1, EPISODE_STEPS))
    return actors


def _replay(sim: Simulator, episode: Episode) -> Trajectory:
    actions = iter(episode.actions)
    return rollout(sim, lambda sim, row: next(actions), episode.seed, limit=len(episode))


def _behaviour_weights(behaviours: Sequence[Sequence[Trajectory]]) -> Array:
    """1 for each behaviour, or less for one whose reference reward lies further from the best one's than idling's.

    Otherwise wild behaviour would decide every distance. On Reacher, the control cost of random torques is nearly all
    of the reference's variance, and a reward that flees the goal would look close to it.
    """
    rewards = [np.concatenate([each.reference for each in episodes]) for episodes in behaviours]
    best = int(np.argmax([each.mean() for each in rewards]))
    spreads = np.array([np.mean((each - rewards[best].mean()) ** 2) for each in rewards])
    allowed = max(spreads[best], spreads[0])
    # With a power of 1, each wild behaviour would add as much variance as idling. With 1.5, the wilder add less.
    weights = [(allowed / spread) ** 1.5 if spread > allowed else 1.0 for spread in spreads]
    return np.maximum(weights, _LEAST_WEIGHT)


def _subsample(trajectories: Sequence[Trajectory], episode_weights: Array) -> EpicCoverage:
    """About `EPIC_SIZE` steps, equally many from each episode. The last is always kept, because endings are rare."""
    rng, most = np.random.default_rng(0), max(EPIC_SIZE // len(trajectories), 1)
    episode_weights = episode_weights / episode_weights.sum()
    starts: dict[tuple[int, bytes], int] = {}
    transitions, parts = [], []
    for each, weight in zip(trajectories, episode_weights, strict=True):
        length = len(each.episode)
        earlier = np.sort(rng.permutation(length - 1)[:most])
        rows = np.append(earlier, length - 1)
        is_last = rows == length - 1
        stands_for = np.where(is_last, 1, (length - 1) / max(len(earlier), 1))
        group = starts.setdefault((each.episode.seed, each.episode.states[0].tobytes()), len(starts))
        transitions.append(each.transitions[rows])
        parts.append(
            {
                "reference": each.reference[rows],
                "step_score": each.step_score[rows],
                "sparse": (each.sparse if each.requirements else each.step_score)[rows],
                "weights": weight * stands_for / length,
                "terminated": is_last & each.terminated,
                "steps": rows + 1,
                "episode_weights": np.full(len(rows), weight),
                "groups": np.full(len(rows), group),
            }
        )
    arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return EpicCoverage(
        Transitions.join(transitions), env_steps=sum(len(each.episode) for each in trajectories), **arrays
    )
