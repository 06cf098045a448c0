"""Runs in mjlab's interpreter, without rewardsmith: loads an export into plain mjlab, and prints what its terms pay.

The arguments are the task file, the export, and a .npy file of actions.
"""

import json
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import torch
from mjlab.envs import ManagerBasedRlEnv
from mjlab.tasks.registry import load_env_cfg

task_file, export, actions = sys.argv[1:]
sys.modules["rewardsmith"] = SimpleNamespace(Task=dict, Field=dict, Requirement=lambda *_, **__: None)
task = runpy.run_path(task_file)["task"]
cfg = load_env_cfg(task["mjlab"])
if "env_kwargs" in task:
    task["env_kwargs"]["configure"](cfg)
cfg.scene.num_envs, cfg.seed = 1, 0
runpy.run_path(export)["use_reward"](cfg)
env = ManagerBasedRlEnv(cfg, device="cpu")
env.reset(seed=0)
steps = []
for action in torch.tensor(np.load(actions), dtype=torch.float32):
    total = env.step(action[None])[1].item()
    rates = env.reward_manager.get_active_iterable_terms(0)
    steps.append({"total": total, **{name: rate * env.step_dt for name, [rate] in rates}})
print(json.dumps(steps))
