import re

import mujoco
import pytest

from rewardsmith.tasks.loading.catalog import load_task
from rewardsmith.tasks.suites.metaworld import WORDS


@pytest.mark.parametrize("name", [name for name in WORDS if "wall" in name])
def test_a_wall_stands_where_the_goal_says(name):
    task = load_task(f"metaworld/{name}")
    env = task.make_env().unwrapped
    mujoco.mj_forward(env.model, env.data)
    wall = env.model.body("wall").id
    box = next(i for i in range(env.model.ngeom) if env.model.body_rootid[env.model.geom_bodyid[i]] == wall)
    low, high = (env.data.geom_xpos[box] + sign * env.model.geom_size[box] for sign in (-1, 1))
    stated = [float(number) for number in re.findall(r"-?\d[\d.]*", task.goal)]
    assert stated == pytest.approx([low[0], high[0], low[1], high[1], high[2]])


def test_scratch_itch_quotes_no_target_of_the_reference_reward():
    assert not re.search(r"\d", load_task("assistax/scratch-itch").goal)
