"""CPU time of SAC's updates with our written-out gradients, against the same updates differentiated by JAX and PyTorch.

taskset -c 0 python benchmarks/gradients.py numpy|jax|torch        JAX needs `pip install jax optax`

The sizes are the quadruped's, and the options those of a task with requirements: two critics and an actor of
128 x 128, batches of 128, targets prepared for four updates at once, and an update of the actor for two of the critics.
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
from rewardsmith.train.learners.sac_options import SacOptions

OBS, ACTIONS, HIDDEN, BATCH, CRITICS = 48, 12, (128, 128), 128, 2
RATE, TAU, TARGET_ENTROPY, POLICY_FREQUENCY = 2e-3, 0.1, -0.5, 2
UPDATES = 4000
ROWS = PREPARED * BATCH
MINIBATCHES = [slice(start, start + BATCH) for start in range(0, ROWS, BATCH)]
TARGET_SHARE = 1 - (1 - TAU) ** PREPARED
rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def layers(*sizes, copies=()):
    return [(normal(*copies, a, b) / math.sqrt(3 * a), 0 * normal(*copies, 1, b)) for a, b in pairwise(sizes)]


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
        return -value.mean(), -log_prob.mean() - TARGET_ENTROPY * ACTIONS


def with_numpy():
    options = SacOptions(hidden=HIDDEN, batch_size=BATCH, learning_rate=RATE, tau=TAU, critics=CRITICS)
    options = options.changed({"layer_norm": True, "policy_frequency": POLICY_FREQUENCY})
    action = ActionInfo(kind="box", shape=(ACTIONS,), low=(-1,) * ACTIONS, high=(1,) * ACTIONS)
    envs = SimpleNamespace(action=action, observations=np.zeros((1, OBS)), task=None)
    return Agent(envs, SimpleNamespace(seed=0, task=SimpleNamespace(name="")), options, None).update


def with_jax():
    import jax
    import optax

    jax.config.update("jax_cpu_enable_async_dispatch", False)
    losses, adam = Losses(jax.numpy, jax.nn.relu), optax.adam(RATE)
    critics = layers(OBS + ACTIONS, *HIDDEN, 1, copies=(CRITICS,))
    start = {"actor": layers(OBS, *HIDDEN, 2 * ACTIONS), "critics": critics, "log_alpha": np.float32(-3)}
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
            if count % POLICY_FREQUENCY == 0:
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

    start = layers(OBS + ACTIONS, *HIDDEN, 1, copies=(CRITICS,))
    actor, critics, targets = tensors(layers(OBS, *HIDDEN, 2 * ACTIONS)), tensors(start), tensors(start)
    log_alpha = torch.tensor(-3.0)
    critic_adam = torch.optim.Adam(flat(critics), RATE, fused=True)
    actor_adam = torch.optim.Adam([*flat(actor), log_alpha], RATE, fused=True)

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
            if count % POLICY_FREQUENCY == 0:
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
