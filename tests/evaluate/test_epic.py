from itertools import product

import numpy as np
import pytest

from rewardsmith import api
from rewardsmith.evaluate import epic
from rewardsmith.records.arrays import Transitions
from rewardsmith.records.task import ActionInfo, FieldInfo, TaskInfo, TaskRef
from rewardsmith.records.training import Limits
from rewardsmith.sandbox.program import Program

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
    """Each reward of the 3 x 3 world, raw and canonical, by way of the sandbox."""
    moves = [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0)]
    feasible = [
        (3 * y + x, a, 3 * np.clip(y + dy, 0, 2) + np.clip(x + dx, 0, 2))
        for y, x, (a, (dy, dx)) in product(range(3), range(3), enumerate(moves))
    ]
    coverage, samples = (
        Transitions(*np.array(rows, dtype=float).T[:, :, None])
        for rows in (feasible, list(product([0], range(5), range(9))))
    )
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
            rewards[name] = program.total(coverage), epic.canonical(program.total, program.expected, coverage, samples)
    return rewards


@pytest.mark.slow
def test_the_gridworld_table(gridworld):
    for (a, b), expected in TABLE.items():
        assert epic.distance(gridworld[a][1], gridworld[b][1]) == pytest.approx(expected, abs=5e-5), (a, b)


def test_only_canonicalising_makes_dense_equal_sparse(gridworld):
    assert epic.distance(gridworld["sparse"][0], gridworld["dense"][0]) == pytest.approx(0.5670, abs=5e-5)


@pytest.mark.slow
def test_scale_and_shaping_do_not_count_on_a_real_task(project):
    def file(name, value):
        (project / name).write_text(
            "def gap(s):\n    return np.linalg.norm(s.agent_pos - s.goal_pos, axis=1)\n\n"
            f"def reward(s, a, n):\n    return {value}\n"
        )
        return name

    def distance(first, second):
        return api.distance(first, second, "minigrid/door-key-5x5")

    base = file("base.py", "-gap(n)")
    assert distance(base, file("shaped.py", "-7 * gap(n) + 3 + 0.99 * 5 * n.has_key - 5 * s.has_key")) < 1e-4
    assert distance(base, file("negated.py", "gap(n)")) == pytest.approx(1)
    assert distance(base, file("constant.py", "np.ones(len(a))")) is None
    assert distance(base, file("pure.py", "0.99 * gap(n) - gap(s)")) is None
    assert distance("sparse", file("goal.py", "n.at_goal")) < 1e-4
    assert 0.1 < distance(base, "reference") < 0.9


@pytest.mark.slow
def test_the_recorded_reference_equals_the_same_reward_written_out(project):
    (project / "run.py").write_text("def reward(s, a, n):\n    return n.forward_velocity - 0.1 * (a**2).sum(axis=1)\n")
    assert api.distance("run.py", "reference", "mujoco/half-cheetah") < 1e-3
