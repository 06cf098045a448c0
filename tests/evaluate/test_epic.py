from itertools import product
from pathlib import Path

import numpy as np
import pytest
from tiny import files, search

from rewardsmith import api
from rewardsmith.config.resolve import resolve
from rewardsmith.evaluate.epic import Canonicaliser
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.distances import DistanceTable
from rewardsmith.records.task import ActionInfo, FieldInfo, TaskInfo, TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.report.epic_plots import read_distances
from rewardsmith.sandbox.program import Program
from rewardsmith.search.execution.resources import Resources
from rewardsmith.search.finish.distances import reward_distances
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.coverage import EpicCoverage, sample, with_coverage_ranges
from rewardsmith.tasks.sim.describe import describe

SPARSE = [0, 0, 0, 0, 0, 0, 0, 0, 1]
GRIDS = {
    "sparse": SPARSE,
    "dense": [4 * r - 1 for r in SPARSE],
    "center": [0, 0, 0, 0, 1, 0, 0, 0, 0],
    "penalty": [-r for r in SPARSE],
    "path": [0, -1, -1, 0, 0, 0, -1, -1, 4],
    "cliff": [0, -1, -1, 0, 0, 0, -4, -4, 4],
}
TABLE = {
    ("sparse", "dense"): 0,
    ("sparse", "center"): 0.7500,
    ("sparse", "penalty"): 1,
    ("sparse", "path"): 0.1602,
    ("sparse", "cliff"): 0.3676,
    ("center", "penalty"): 0.6614,
    ("center", "path"): 0.7071,
    ("center", "cliff"): 0.6692,
    ("penalty", "path"): 0.9871,
    ("penalty", "cliff"): 0.9300,
    ("path", "cliff"): 0.2672,
}


@pytest.fixture(scope="module")
def gridworld():
    """The distances of the rewards in the EPIC paper's 3 x 3 world."""
    moves = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    feasible = [
        (3 * y + x, a, 3 * np.clip(y + dy, 0, 2) + np.clip(x + dx, 0, 2))
        for y, x, (a, (dy, dx)) in product(range(3), range(3), enumerate(moves))
    ]
    zeros = np.zeros(len(feasible))
    coverage = EpicCoverage(
        Transitions(*np.array(feasible, dtype=float).T[:, :, None]),
        **dict.fromkeys(("reference", "step_score", "sparse", "steps", "episode_weights", "groups"), zeros),
        weights=zeros + 1 / len(feasible),
        terminated=zeros.astype(bool),
        env_steps=0,
    )
    canonicaliser = Canonicaliser(coverage, 0.99)
    task = TaskInfo(
        ref=TaskRef(name="grid", fingerprint=""),
        goal="",
        fields=(FieldInfo(name="cell", shape=()),),
        action=ActionInfo(kind="discrete", shape=(), low=(0,), high=(4,)),
        observation_size=1,
        measure=None,
        episode_steps=1,
        can_terminate=False,
    )
    rewards = {}
    for name, grid in GRIDS.items():
        phi = [-3 * (4 - cell // 3 - cell % 3) * (name == "dense") for cell in range(9)]
        code = (
            f"R, PHI = np.array({grid}), np.array({phi})\ndef reward(s, a, n):\n"
            "    here, there = s.cell.astype(int), n.cell.astype(int)\n"
            "    return R[here] + 0.99 * PHI[there] - PHI[here]\n"
        )
        with Program(code, task, Limits()) as program:
            rewards[name] = canonicaliser.vector(canonicaliser.evaluate(program))
    return DistanceTable(tuple(rewards), np.array(list(rewards.values())))


DISC = """
import gymnasium as gym
import numpy as np

from rewardsmith import Field, Task


class Disc(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.at, self.goal = self.np_random.uniform(-1, 1, (2, 2))
        return np.float32([*self.at, *self.goal]), {{}}

    def step(self, action):
        before = np.linalg.norm(self.at - self.goal)
        self.at = self.at + 0.08 * action
        after = np.linalg.norm(self.at - self.goal)
        return np.float32([*self.at, *self.goal]), {reference}, bool({ends}), False, {{}}


fields = {{"pos": Field(obs=slice(0, 2), role="effector"), "goal": Field(obs=slice(2, 4), role="goal")}}
task = Task(env=Disc, goal="Reach the goal.", fields=fields, score="return", max_steps=30)
"""
PROGRESS = "gap(s) - gap(n)"
EFFORT = "(a**2).sum(axis=1)"


def code(value, position="pos", goal="goal"):
    return (
        f"def gap(s, other=None):\n    return np.linalg.norm(s.{position} - (other or s).{goal}, axis=1)\n\n"
        f"def reward(s, a, n):\n    return {value}\n"
    )


def disc(reference, ends="False"):
    Path("disc.py").write_text(DISC.format(reference=reference, ends=ends))
    return "disc.py"


def untrained_distances(task, **values):
    """On idle and random behaviour alone, with a learner whose discount is 0.81 for two steps."""
    settings = resolve({"train.learner": "sac", "train.options": {"gamma": 0.81, "action_repeat": 2}})
    rewards = {name: code(value) for name, value in values.items()}
    return reward_distances(rewards, settings, describe(task, Store.default()), Resources(workers=1), train_on=[])


@pytest.mark.slow
def test_the_gridworld_table(gridworld):
    for (a, b), expected in TABLE.items():
        assert gridworld.between(a, b) == pytest.approx(expected, abs=5e-5), (a, b)


@pytest.mark.slow
def test_scale_and_shaping_do_not_count_on_a_task_with_an_expert(project):
    def file(name, value):
        (project / name).write_text(code(value, "agent_pos", "goal_pos"))
        return name

    def distance(first, second):
        return api.distance(first, second, "minigrid/door-key-5x5", discount=0.99)

    base = file("base.py", "-gap(n)")
    assert distance(base, file("shaped.py", "-7 * gap(n) + 0.99 * 5 * gap(n) ** 2 - 5 * gap(s) ** 2")) == 0
    assert distance(base, file("negated.py", "gap(n)")) == 1
    assert distance(base, file("pure.py", "0.99 * gap(n) - gap(s)")) is None
    assert distance("sparse", file("goal.py", "n.at_goal")) == 0
    assert distance("sparse", file("hurry.py", "n.at_goal - 1")) < 0.1
    assert distance("sparse", file("linger.py", "n.at_goal + 1")) > 0.9


@pytest.mark.slow
def test_a_shift_counts_only_where_episodes_can_end(project):
    paid = f"1 + n.forward_velocity - 0.001 * {EFFORT}"
    hopper = untrained_distances("mujoco/hopper", copy=paid, fall=f"{paid} - 10")
    assert hopper.between("copy", "reference") < 0.05 and hopper.between("fall", "reference") > 0.75
    paid = f"n.forward_velocity - 0.1 * {EFFORT}"
    assert untrained_distances("mujoco/half-cheetah", less=f"{paid} - 10").between("less", "reference") == 0


@pytest.mark.slow
def test_random_torques_do_not_hide_whether_a_reward_seeks_the_goal(project):
    for name, value in {"flee": f"gap(n) - {EFFORT}", "seek": "-gap(n)"}.items():
        Path(f"{name}.py").write_text(code(value, "fingertip_pos", "goal_pos"))
    summary = search(task="mujoco/reacher", search__start_from=["flee.py", "seek.py"], search__rounds=1)
    flee, seek = (row.epic for row in summary.candidates)
    assert flee > 0.7 and seek < 0.45
    table = read_distances(files())
    assert table.between("r1c1", "reference") == flee and table.between("r1c1", "r1c2") > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reference", "copy", "ends"),
    [
        ("before - after", PROGRESS, "False"),
        ("before - after - 0.01 * action @ action", f"{PROGRESS} - 0.01 * {EFFORT}", "after > 1.5"),
        ("np.exp(-3 * after) - np.exp(-3 * before)", "np.exp(-3 * gap(n)) - np.exp(-3 * gap(s))", "False"),
        ("-np.tanh(before)", "-np.tanh(gap(s))", "False"),
    ],
)
def test_a_copy_of_a_tasks_own_reward_is_equivalent_to_it(project, reference, copy, ends):
    table = untrained_distances(disc(reference, ends), copy=f"3 * ({copy})", opposite=f"-({copy})")
    assert (table.between("copy", "reference"), table.between("opposite", "reference")) == (0, 1)


@pytest.mark.slow
def test_the_references_shaping_is_removed_without_a_copy_or_else_its_distance_is_undefined(project):
    assert untrained_distances(disc("before - after"), near="-gap(n)").between("near", "reference") == 0
    for reference, copy in [("-np.tanh(2 * after)", "-np.tanh(2 * gap(n))"), ("1.0 * (after < 0.5)", "gap(n) < 0.5")]:
        exact = untrained_distances(disc(reference), near="-gap(n)", copy=copy).between("near", "copy")
        found = untrained_distances("disc.py", near="-gap(n)").between("near", "reference")
        assert found == pytest.approx(exact, abs=0.02)
    table = untrained_distances(disc("np.exp(-3 * after) - np.exp(-3 * before)"), near="-gap(n)", far="gap(n)")
    assert table.record.reference == "unknown" and table.between("near", "reference") is None
    assert table.between("near", "far") == 1


@pytest.mark.slow
def test_a_goal_stays_with_its_episode_and_shaping_takes_the_learners_discount(project):
    table = untrained_distances(
        disc("-after"),
        progress=PROGRESS,
        to_next_goal="gap(s, n) - gap(n) + 0.9 * gap(n) ** 2 - gap(s, n) ** 2",
        shaped="-gap(n) + 100 * (0.9 * n.pos[:, 0] - s.pos[:, 0])",
        misshaped="-gap(n) + 100 * (0.99 * n.pos[:, 0] - s.pos[:, 0])",
        moved="n.pos[:, 0] - s.pos[:, 0]",
        moved_too="2 * (n.pos - s.pos)[:, 0] + 7 * s.goal[:, 1]",
        broken="np.log(0.2 - np.abs(n.pos - s.pos).max(axis=1))",
    )
    assert [table.between(name, "reference") for name in ("progress", "to_next_goal", "shaped")] == [0, 0, 0]
    assert table.between("misshaped", "reference") > 0.3 and table.between("moved", "moved_too") == 0
    assert table.between("broken", "reference") is None


@pytest.mark.slow
def test_a_prompts_ranges_span_the_whole_coverage_set(project):
    store = Store.default()
    info = with_coverage_ranges(describe("mujoco/hopper", store), store)
    states = sample("mujoco/hopper", store).next_state
    for field in info.fields:
        low, high = np.array(field.ranges).T
        values = states[:, info.columns()[field.name]]
        assert (low <= values).all() and (values <= high).all()
    assert info.fields[0].name == "forward_velocity" and info.fields[0].ranges[0][1] > 0.5
