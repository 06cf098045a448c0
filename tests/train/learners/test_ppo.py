from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rewardsmith.records.task import ActionInfo, TaskRef
from rewardsmith.records.training import TrainJob
from rewardsmith.train.learners.network import RunningMeanStd
from rewardsmith.train.learners.ppo import PPO, PpoOptions, gae

JOB = TrainJob(task=TaskRef(name="", fingerprint=""), reward="", steps=1, seed=0)


def column(*values):
    return np.array(values)[:, None]


@pytest.mark.parametrize(("terminated", "expected"), [(False, [2.25, 5.0, 1.0]), (True, [1.0, 0.0, 1.0])])
def test_advantages_by_hand(terminated, expected):
    # The episode ends at step 1, in a state worth 10. Deltas: 1 + .5 * 2 - 1, then 2 + (.5 * 10 or 0) - 2,
    # then 3 + .5 * 4 - 4. The first also gets .25 of the second, and nothing crosses the episode's end.
    advantages = gae(
        rewards=column(1.0, 2.0, 3.0),
        values=column(1.0, 2.0, 4.0),
        next_values=column(2.0, 10.0, 4.0),
        terminated=column(False, terminated, False),
        ended=column(False, True, False),
        options=PpoOptions(gamma=0.5, gae_lambda=0.5),
    )
    assert advantages.ravel().tolist() == expected


def test_running_moments_equal_those_of_all_the_data():
    data, moments = np.random.default_rng(0).normal(3, 2, (100, 2)), RunningMeanStd(2)
    for part in np.split(data, [7, 60]):
        moments.add(part)
    assert np.allclose(moments.mean, data.mean(0))
    assert np.allclose(moments.var, data.var(0))


@pytest.mark.parametrize("kind", ["box", "multi_discrete"])
def test_the_written_out_gradient_equals_autograds(kind):
    action = ActionInfo(kind=kind, shape=(2,), low=(0, 0), high=(2, 3))
    envs = SimpleNamespace(action=action, observations=np.zeros((1, 5)), num_envs=1)
    options = replace(PpoOptions(), ent_coef=0.1)
    ppo = PPO(envs, JOB, options, None)
    torch.manual_seed(0)
    for adam in ppo.adams:
        adam.flat += 0.1 * torch.randn(adam.flat.shape).numpy()
    x, advantages, returns = torch.randn(32, 5), torch.randn(32), torch.randn(32)
    actions = torch.randn(32, 2) if kind == "box" else torch.randint(3, (32, 2))

    weights = ppo.actor.arrays("actor") | ppo.critic.arrays("critic") | {"log_std": ppo.log_std}
    weights = {name: torch.tensor(array, requires_grad=True) for name, array in weights.items()}

    def network(name):
        h = x
        for layer in range(3):
            h = (h.tanh() if layer else h) @ weights[f"{name}.{layer}.weight"] + weights[f"{name}.{layer}.bias"]
        return h

    if kind == "box":
        normal = torch.distributions.Normal(network("actor"), weights["log_std"].exp())
        log_probs, entropy = normal.log_prob(actions).sum(1) + np.log(2 * np.pi), normal.entropy().sum(1)
    else:
        heads = [torch.distributions.Categorical(logits=part) for part in network("actor").split([3, 4], 1)]
        log_probs = sum(head.log_prob(actions[:, i]) for i, head in enumerate(heads))
        entropy = sum(head.entropy() for head in heads)
    old = log_probs.detach() + 0.3 * torch.randn(32)
    ratio, scaled = (log_probs - old).exp(), (advantages - advantages.mean()) / advantages.std()
    assert 0 < ((ratio - 1).abs() > 0.2).sum() < 32
    surrogate = torch.minimum(scaled * ratio, scaled * ratio.clamp(0.8, 1.2)).mean()
    (-surrogate + 0.5 * (network("critic").ravel() - returns).square().mean() - 0.1 * entropy.mean()).backward()

    ppo.differentiate(*(tensor.numpy() for tensor in (x, actions, old, advantages, returns)))
    for network in (ppo.actor, ppo.critic):
        network.flat[:] = network.grad
    grads = ppo.actor.arrays("actor") | ppo.critic.arrays("critic") | {"log_std": ppo.log_std_grad}
    for name, weight in weights.items():
        expected = torch.zeros_like(weight) if weight.grad is None else weight.grad
        assert np.allclose(grads[name], expected, atol=1e-5), name
