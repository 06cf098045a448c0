"""SAC's speed: updates against their bare matrix products and SBX, and training steps against bare MuJoCo.

python benchmarks/updates.py      (SBX is timed too where it is installed)

Times are the process's own processor time, taken in turns.
"""

import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

import common
import mujoco
import numpy as np

from rewardsmith.train.job import training

CODE = Path(__file__).with_name("staged_reward.py").read_text()


def seconds(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def products(agent):
    """Every matrix product of one update, on ready arrays."""
    actor, critic, rows = agent.actor.weights, [w[0] for w in agent.critics.weights], agent.options.batch_size
    forward = [(rows, *w.shape) for w in (*actor, *actor, *critic, *critic, *critic)]
    to_weights = [(w.shape[0], rows, w.shape[1]) for w in (*actor, *critic)]
    to_inputs = [(rows, *w.shape[::-1]) for w in (*actor[1:], *critic[1:], *critic[1:])]
    shapes = forward + to_weights + to_inputs
    arrays = [[np.ones(shape, np.float32) for shape in ((a, b), (b, c), (a, c))] for a, b, c in shapes]
    return lambda: [np.dot(x, y, out=out) for _ in range(160) for x, y, out in arrays]


def sbx_updates(inputs):
    import gymnasium
    import jax
    from sbx import SAC

    env = gymnasium.make("Pendulum-v1")
    env = gymnasium.wrappers.TransformObservation(
        env, lambda o: np.resize(o, inputs), gymnasium.spaces.Box(-9, 9, (inputs,))
    )
    env = gymnasium.wrappers.TransformAction(env, lambda a: a[:1], gymnasium.spaces.Box(-1, 1, (4,)))
    networks = {"net_arch": [128, 128], "layer_norm": True, "n_critics": 1}
    model = SAC("MlpPolicy", env, batch_size=128, train_freq=32, gradient_steps=16, n_steps=3, policy_kwargs=networks)
    print(f"SBX's start and compilation: {seconds(lambda: model.learn(320)):.1f} s")
    return lambda: [model.train(16, 128) for _ in range(10)] and jax.block_until_ready(model.policy.actor_state)


with training(*common.job("metaworld/pick-place", 10**6, 0, reward=CODE, learner="sac")) as run:
    envs, agent, physics, step = run.envs, run.learner.agent, [0.0], mujoco.mj_step

    def timed_step(*arguments):
        began = time.thread_time()
        step(*arguments)
        physics[0] += time.thread_time() - began

    mujoco.mj_step, began = timed_step, time.process_time()
    while envs.env_steps < 30_000:
        run.advance()
    spent = time.process_time() - began
    print(f"Training: {envs.env_steps / spent:,.0f} steps a second, {physics[0] / spent:.0%} of bare mj_step")

    work = {
        "ours": lambda: agent.learn(run.learner.replay, 320, "reward", agent.reward_map()),
        "products": products(agent),
    }
    if find_spec("sbx"):
        work["SBX"] = sbx_updates(agent.inputs.size)
    turns = [{name: 160 / seconds(each) for name, each in work.items()} for _ in range(7)]
    for name in work:
        print(f"{name}: {median(turn[name] for turn in turns):,.0f} updates a second")
