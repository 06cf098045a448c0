"""Varied transitions on which rewards are tested and compared."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from rewardsmith.records.arrays import ScoredSteps, Transitions
from rewardsmith.records.base import digest
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.catalog import load_task, require, setup_faults, task_ref
from rewardsmith.tasks.sim.rollout import Actor, Played, play, random_actor
from rewardsmith.tasks.sim.simulator import Simulator
from rewardsmith.tasks.sim.start import simulator

SAMPLE_SIZE = 2048
EPISODE_STEPS = 200


@dataclass(frozen=True)
class Coverage(ScoredSteps):
    blob: str
    env_steps: int
    """Taken to collect them."""

    @staticmethod
    def recall(key: str, store: Store) -> "Coverage | None":
        if (blob := store.recall_blob("coverage", key)) is None:
            return None
        a, about = store.get_arrays(blob)
        transitions = Transitions(a["state"], a["action"], a["next_state"], a["start"])
        return Coverage(transitions, a["reference"], a["merit"], a["merit"], blob, about["env_steps"])

    @staticmethod
    def file(key: str, played: Sequence[Played], store: Store) -> "Coverage":
        """Keeps an even draw of at most `SAMPLE_SIZE` transitions, in random order."""
        whole = Transitions.join([p.transitions for p in played])
        rows = np.random.default_rng(0).permutation(len(whole))[:SAMPLE_SIZE]
        arrays = vars(whole[rows]) | {
            "reference": np.concatenate([p.reference for p in played])[rows],
            "merit": np.concatenate([p.step_score for p in played])[rows],
        }
        store.remember_blob("coverage", key, store.put_arrays(arrays, {"env_steps": len(whole)}))
        coverage = Coverage.recall(key, store)
        assert coverage
        return coverage


def wander(sim: Simulator, actor: Actor, steps: int, action_repeat: int, rng: np.random.Generator) -> list[Played]:
    """Episodes, each cut at `EPISODE_STEPS`, until there are `steps` transitions."""
    played: list[Played] = []
    while steps > 0:
        played.append(play(sim, actor, int(rng.integers(2**30)), action_repeat=action_repeat, limit=EPISODE_STEPS))
        steps -= len(played[-1].episode)
    return played


def unsteady(actor: Actor, chance: float, sim: Simulator, rng: np.random.Generator) -> Actor:
    """`actor`, acting at random with the given chance."""
    blunder = random_actor(sim.action, rng)
    return lambda sim, row: (blunder if rng.random() < chance else actor)(sim, row)


def coverage_set(name: str, store: Store) -> Coverage:
    """It depends on the task alone: random behaviour and, if the suite has one, its scripted expert's."""
    ref = task_ref(name)
    key = digest("coverage set with starts", ref.fingerprint)
    if known := Coverage.recall(key, store):
        return known
    task, rng = load_task(name), np.random.default_rng(0)
    with setup_faults(name), closing(simulator(task)) as sim:
        expert = task.expert()
        blind = random_actor(sim.action, rng)
        played = [
            p for action_repeat in (1, 8) for p in wander(sim, blind, 600 if expert else 1200, action_repeat, rng)
        ]
        if expert:
            for chance in (0.05, 0.25, 0.5):
                played += wander(sim, unsteady(lambda sim, _: expert(sim), chance, sim, rng), 800, 1, rng)
    require(ref)
    return Coverage.file(key, played, store)


def sample(name: str, store: Store) -> Transitions:
    """The transitions on which rewards are verified."""
    return coverage_set(name, store).transitions
