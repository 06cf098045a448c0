from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rewardsmith.errors import InputError
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo, TaskRef
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.loading.describe import describe
from rewardsmith.train.job import train
from rewardsmith.train.learners.profiles import Profile
from rewardsmith.train.learners.replay import Replay
from rewardsmith.train.learners.sac import Adam, Agent, squash

JOB = TrainJob(task=TaskRef(name="toy", fingerprint=""), reward="", steps=1, seed=0)
PROFILE = Profile(gamma=0.5, normalise=True)
RNG = np.random.default_rng


def agent(seed=0, start=None, can_terminate=False, kind="box", high=(2.0, 3.0)):
    action = ActionInfo(kind=kind, shape=(2,), low=(0, -1), high=high)
    envs = SimpleNamespace(action=action, observations=np.zeros((1, 5)), can_terminate=can_terminate)
    return Agent(envs, JOB.model_copy(update={"seed": seed}), PROFILE, start)


def normal(seed, *shape):
    return RNG(seed).standard_normal(shape, np.float32)


def batch():
    ended = np.arange(16) % 2 == 0
    return {
        "seen": normal(1, 16, 5),
        "action": np.tanh(normal(2, 16, 2)),
        "reached": normal(3, 16, 5),
        "terminated": ended,
    }


class Traced:
    """A network again, in torch."""

    def __init__(self, network):
        pairs = zip(network.weights, network.biases, strict=True)
        self.layers = [[torch.tensor(array, requires_grad=True) for array in pair] for pair in pairs]

    def __call__(self, x):
        for i, (weight, bias) in enumerate(self.layers):
            x = (x.relu() if i else x) @ weight + bias
        return x

    def gradient(self):
        return torch.cat([tensor.grad.ravel() for pair in self.layers for tensor in pair]).numpy()


def sampled(actor, x, noise):
    mean, log_std = actor(x).chunk(2, dim=1)
    gaussian = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
    drawn = mean + gaussian.scale * torch.tensor(noise)
    return drawn.tanh(), (gaussian.log_prob(drawn) - (1 - drawn.tanh() ** 2 + 1e-6).log()).sum(1)


def test_the_written_out_targets_and_gradients_equal_autograds():
    ours, rows, rewards, noise = agent(), batch(), normal(4, 16), normal(5, 16, 2)
    ours.targets.flat *= 1.5
    actor, critics, targets = map(Traced, (ours.actor, ours.critics, ours.targets))
    obs, action, next_obs, terminated = map(torch.tensor, rows.values())

    onward, log_prob = sampled(actor, next_obs, noise)
    value = targets(torch.hstack([next_obs, onward])).amin(0)[:, 0] - 0.1 * log_prob
    goals = (torch.tensor(rewards) + 0.5 * value * ~terminated).detach()
    assert np.allclose(ours.soft_targets(rewards, rows["reached"], rows["terminated"], noise), goals, atol=1e-5)

    (0.5 * (critics(torch.hstack([obs, action]))[..., 0] - goals).square().mean(1).sum()).backward()
    ours.differentiate_critics(rows["seen"], rows["action"], goals.numpy())
    assert np.allclose(ours.critics.gradient, critics.gradient(), atol=1e-5)

    chosen, log_prob = sampled(actor, obs, noise)
    (0.1 * log_prob - critics(torch.hstack([obs, chosen])).amin(0)[:, 0]).mean().backward()
    assert ours.differentiate_actor(rows["seen"], noise) == pytest.approx(-log_prob.mean().item(), abs=1e-4)
    assert np.allclose(ours.actor.gradient, actor.gradient(), atol=1e-5)


def test_adam_by_hand():
    # After gradients 1 and 3 the corrected moments are 0.39 / 0.19 and 0.009999 / 0.001999.
    adam = Adam(np.zeros(2, np.float32), 0.1)
    adam.descend(np.array([1, 0], np.float32))
    adam.descend(np.array([3, 0], np.float32))
    assert adam.flat == pytest.approx([-0.1 - 0.1 * (0.39 / 0.19) / (0.009999 / 0.001999) ** 0.5, 0], abs=1e-6)


def test_the_policy_file_takes_the_agents_most_likely_action():
    ours, obs = agent(), 3 * normal(0, 9, 5) + 1
    ours.notice(obs, normal(1, 9))
    standardised = (obs - obs.mean(0)) / np.sqrt(obs.var(0) + 1e-3)
    likeliest = squash(ours.actor.forward(standardised)[-1], np.zeros((9, 2)))[0]
    assert np.allclose(ours.policy().act(obs), ours.within_bounds(likeliest), atol=1e-5)
    assert ours.within_bounds(np.array([[-1.0, 1.0]])).tolist() == [[0, 3]]


@pytest.mark.parametrize(("can_terminate", "expected"), [(False, [-1, 1]), (True, [0.2, 1.4])])
def test_rewards_are_centred_only_where_no_episode_ends_early(can_terminate, expected):
    ours, rewards = agent(can_terminate=can_terminate), np.array([1.0, 7.0])
    ours.notice(np.zeros((2, 5)), rewards)
    scale, shift = ours.reward_map()
    assert scale * rewards + shift == pytest.approx(expected, abs=1e-4)


def test_an_inherited_actor_waits_for_its_new_critic():
    parent = agent()
    child = agent(seed=1, start=parent.policy())
    before = child.critics.flat.copy()
    child.update(batch(), normal(4, 16))
    assert np.array_equal(child.actor.flat, parent.actor.flat)
    assert not np.array_equal(child.critics.flat, before)


def test_an_anchor_pulls_actor_and_critics_towards_it():
    elite, pulled, free = agent(), agent(seed=1), agent(seed=1)
    for _ in range(60):
        pulled.update(batch(), normal(4, 16), elite)
        free.update(batch(), normal(4, 16))
    for part in ("actor", "critics"):
        near, far = (np.linalg.norm(getattr(a, part).flat - getattr(elite, part).flat) for a in (pulled, free))
        assert near < 0.6 * far


def test_enormous_rewards_leave_the_weights_finite():
    ours = agent()
    ours.update(batch(), np.full(16, 1e100))
    assert np.isfinite(ours.critics.flat).all()
    assert np.isfinite(ours.actor.flat).all()


@pytest.mark.parametrize(
    ("space", "words"), [({"kind": "multi_discrete"}, "discrete"), ({"high": (1, None)}, "unbounded")]
)
def test_actions_that_cannot_be_squashed_are_refused(space, words):
    with pytest.raises(InputError, match=f"{words}.*train.learner=ppo"):
        agent(**space)


@pytest.mark.parametrize("sizes", [(3, 3, 3), (9,), (1, 8)])
def test_a_full_buffer_keeps_the_newest_rows_within_its_bytes(sizes):
    replay = Replay(max_bytes=4 * 16 + 15)
    for part in np.split(np.arange(9), np.cumsum(sizes)[:-1]):
        replay.add({"n": part, "half": part / 2})
    assert {name: column.tolist() for name, column in replay.contents().items()} == {
        "n": [5, 6, 7, 8],
        "half": [2.5, 3, 3.5, 4],
    }


def trained(**job):
    store = Store.default()
    info = describe("mujoco/reacher", store)
    return train(TrainJob(task=info.ref, reward="reference", learner="sac", seed=0, **job), info, store)[0]


@pytest.mark.slow
def test_it_learns(project):
    result = trained(steps=1500)
    assert result.task_curve[0] < -35
    assert result.task_curve[-1] > -18
    assert Policy(*Store.default().get_arrays(result.policy)).act(np.zeros((1, 10))).shape == (1, 2)


def test_a_paused_training_resumes_exactly(project, monkeypatch):
    whole = trained(steps=400)
    assert trained(steps=400, until=300).env_steps == 320
    updates = []
    update = Agent.update
    monkeypatch.setattr(Agent, "update", lambda *arguments: updates.append(update(*arguments)))
    assert trained(steps=400) == whole
    assert len(updates) == 80
