"""FetchPush-v4, scored at the last step. It needs `pip install gymnasium-robotics`."""

import gymnasium
import gymnasium_robotics

from rewardsmith import Field, Task

gymnasium.register_envs(gymnasium_robotics)

task = Task(
    env="FetchPush-v4",
    goal="Push the block across the table to the goal, and leave it there.",
    fields={
        "gripper_pos": Field(obs=("observation", slice(0, 3)), doc="the shut fingertips, in metres", role="effector"),
        "block_pos": Field(obs="achieved_goal", doc="the centre of the block, a cube of side 0.05 m", role="object"),
        "goal_pos": Field(obs="desired_goal", doc="where the block should end, within 0.05 m", role="goal"),
    },
    success="is_success",
    success_at="last",
    action_doc="0-2 move the gripper along x, y and z by up to 5 cm; 3 does nothing",
)
