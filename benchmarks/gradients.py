"""CPU time of SAC's updates with our written-out gradients, against the same updates differentiated by JAX and PyTorch.

taskset -c 0 python benchmarks/gradients.py numpy|jax|torch        JAX needs `pip install jax optax`

The sizes are the quadruped's, and the options are the learner's defaults for a task with requirements.
Start-up is the import of the library and the first call, which compiles. `torch.compile` is left out, because it needs
a C++ compiler.
"""

import math
import sys
import time
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from rewardsmith.records.task import ActionInfo
from rewardsmith.train.learners.sac import LOG_STD_MAX, LOG_STD_MIN, PREPARED, Agent
from rewardsmith.train.learners.sac_options import _QUICK, _WITH_REQUIREMENTS, SacOptions

OBS, ACTIONS = 48, 12
OPTIONS = SacOptions().changed(_QUICK | _WITH_REQUIREMENTS | {"normalise": False, "actor_average": 0})
"""Without the two options that the versions in JAX and PyTorch lack."""
UPDATES = 4000
ROWS = PREPARED * OPTIONS.batch_size
MINIBATCHES = [slice(start, start + OPTIONS.batch_size) for start in range(0, ROWS, OPTIONS.batch_size)]
TARGET_SHARE = 1 - (1 - OPTIONS.tau) ** PREPARED
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def layers(*sizes, copies=()):
    return [
        (normal(*copies, a, b) / math.sqrt(3 * a), np.zeros((*copies, 1, b), np.float32)) for a, b in pairwise(sizes)
    ]


class Losses:
    """SAC's losses, on the arrays of the library `xp`."""

    def __init__(self, xp, relu):
        self.xp, self.relu = xp, relu

    def network(self, weights, x, norm):
        for weight, bias in weights[:-1]:
            x = x @ weight + bias
            x = self.relu(x * ((x * x).mean(-1)[..., None] + 1e-6) ** -0.5 if norm else x)
        return x @ weights[-1][0] + weights[-1][1]

    def act(self, actor, obs, noise):
        output = self.network(actor, obs, norm=False)
        log_std = output[:, ACTIONS:].clip(LOG_STD_MIN, LOG_STD_MAX)
        action = self.xp.tanh(output[:, :ACTIONS] + self.xp.exp(log_std) * noise)
        return action, -(0.5 * noise**2 + log_std + self.xp.log(1 - action**2 + 1e-6)).sum(1)

    def values(self, critics, obs, action):
        return self.network(critics, self.xp.hstack([obs, action]), norm=True)[..., 0]

    def soft_value(self, actor, critics, log_alpha, obs, noise):
        action, log_prob = self.act(actor, obs, noise)
        return self.xp.amin(self.values(critics, obs, action), 0) - self.xp.exp(log_alpha) * log_prob, log_prob

    def critic_loss(self, critics, obs, action, td_target):
        return 0.5 * ((self.values(critics, obs, action) - td_target) ** 2).mean(1).sum()

    def actor_loss(self, actor, critics, log_alpha, obs, noise):
        """Also gives the gradient of the loss that tunes alpha."""
        value, log_prob = self.soft_value(actor, critics, log_alpha, obs, noise)
        return -value.mean(), -log_prob.mean() - OPTIONS.target_entropy * ACTIONS


def with_numpy():
    action = ActionInfo(kind="box", shape=(ACTIONS,), low=(-1,) * ACTIONS, high=(1,) * ACTIONS)
    envs = SimpleNamespace(action=action, observations=np.zeros((1, OBS)), task=None)
    return Agent(envs, SimpleNamespace(seed=0, task=SimpleNamespace(name="")), OPTIONS, None).update


def with_jax():
    import jax
    import optax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    losses, adam = Losses(jax.numpy, jax.nn.relu), optax.adam(OPTIONS.learning_rate)
    critics = layers(OBS + ACTIONS, *OPTIONS.hidden, 1, copies=(OPTIONS.critics,))
    start = {"actor": layers(OBS, *OPTIONS.hidden, 2 * ACTIONS), "critics": critics, "log_alpha": np.float32(-3)}
    state = {"weights": start, "adam": {name: adam.init(each) for name, each in start.items()}, "targets": critics}

    def update(state, batch, noise):
        weights, moments = dict(state["weights"]), dict(state["adam"])

        def descend(name, gradient):
            step, moments[name] = adam.update(gradient, moments[name])
            weights[name] = optax.apply_updates(weights[name], step)

        value, _ = losses.soft_value(
            weights["actor"], state["targets"], weights["log_alpha"], batch["next_obs"], noise[0]
        )
        td_target = batch["reward"] + batch["discount"] * value
        for count, rows in enumerate(MINIBATCHES, 1):
            obs, action = batch["obs"][rows], batch["action"][rows]
            descend("critics", jax.grad(losses.critic_loss)(weights["critics"], obs, action, td_target[rows]))
            if count % OPTIONS.policy_frequency == 0:
                gradient, alpha_gradient = jax.grad(losses.actor_loss, has_aux=True)(
                    weights["actor"], weights["critics"], weights["log_alpha"], obs, noise[1, rows]
                )
                descend("actor", gradient)
                descend("log_alpha", alpha_gradient)
        targets = optax.incremental_update(weights["critics"], state["targets"], TARGET_SHARE)
        return {"weights": weights, "adam": moments, "targets": targets}

    compiled = jax.jit(update, donate_argnums=0)
    return lambda batch: state.update(jax.block_until_ready(compiled(state, batch, normal(2, ROWS, ACTIONS))))


def with_torch():
    import torch

    torch.set_num_threads(1)
    losses = Losses(torch, torch.relu)

    def tensors(weights):
        return [[torch.tensor(array, requires_grad=True) for array in layer] for layer in weights]

    def flat(weights):
        return [array for layer in weights for array in layer]

    start = layers(OBS + ACTIONS, *OPTIONS.hidden, 1, copies=(OPTIONS.critics,))
    actor, critics, targets = tensors(layers(OBS, *OPTIONS.hidden, 2 * ACTIONS)), tensors(start), tensors(start)
    log_alpha = torch.tensor(-3.0)
    critic_adam = torch.optim.Adam(flat(critics), OPTIONS.learning_rate, fused=True)
    actor_adam = torch.optim.Adam([*flat(actor), log_alpha], OPTIONS.learning_rate, fused=True)

    def update(batch):
        batch, noise = {name: torch.from_numpy(array) for name, array in batch.items()}, torch.randn(2, ROWS, ACTIONS)
        with torch.no_grad():
            value, _ = losses.soft_value(actor, targets, log_alpha, batch["next_obs"], noise[0])
            td_target = batch["reward"] + batch["discount"] * value
        for count, rows in enumerate(MINIBATCHES, 1):
            obs, action = batch["obs"][rows], batch["action"][rows]
            critic_adam.zero_grad()
            losses.critic_loss(critics, obs, action, td_target[rows]).backward()
            critic_adam.step()
            if count % OPTIONS.policy_frequency == 0:
                actor_adam.zero_grad()
                loss, alpha_gradient = losses.actor_loss(actor, critics, log_alpha, obs, noise[1, rows])
                loss.backward(inputs=flat(actor))
                log_alpha.grad = alpha_gradient.detach()
                actor_adam.step()
        with torch.no_grad():
            for target, weight in zip(flat(targets), flat(critics), strict=True):
                target.lerp_(weight, TARGET_SHARE)

    return update


def main(library):
    batch = {"obs": normal(ROWS, OBS), "action": np.tanh(normal(ROWS, ACTIONS)), "next_obs": normal(ROWS, OBS)}
    batch |= {"reward": normal(ROWS), "discount": np.full(ROWS, 0.9, np.float32)}
    began = time.process_time()
    update = {"numpy": with_numpy, "jax": with_jax, "torch": with_torch}[library]()
    update(batch)
    started = time.process_time()
    for _ in range(UPDATES // PREPARED):
        update(batch)
    each = (time.process_time() - started) / UPDATES
    print(f"{library}: {started - began:.1f} s to start, and {1000 * each:.2f} ms an update")


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    main(sys.argv[1])
