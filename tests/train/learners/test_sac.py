from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rewardsmith.errors import InputError
from rewardsmith.records.policy import Policy
from rewardsmith.records.task import ActionInfo, TaskRef
from rewardsmith.records.training import TrainJob
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train
from rewardsmith.train.learners.network import Adam
from rewardsmith.train.learners.sac import PREPARED, Agent, Replay, returns, squash
from rewardsmith.train.learners.sac_options import SacOptions

JOB = TrainJob(task=TaskRef(name="toy", fingerprint=""), reward="", steps=1, seed=0)
OPTIONS = SacOptions(gamma=0.5, normalise=True, hidden=(64, 64), alpha=0.1, learning_rate=2e-3, batch_size=16)
RNG = np.random.default_rng


def agent(seed=0, start=None, kind="box", high=(2.0, 3.0), **options):
    action = ActionInfo(kind=kind, shape=(2,), low=(0, -1), high=high)
    envs = SimpleNamespace(action=action, observations=np.zeros((1, 5)), task=None)
    return Agent(envs, JOB.model_copy(update={"seed": seed}), OPTIONS.changed(options), start)


def normal(seed, *shape):
    return RNG(seed).standard_normal(shape, np.float32)


def batch(reward=None):
    return {
        "obs": normal(1, 16, 5),
        "action": np.tanh(normal(2, 16, 2)),
        "next_obs": normal(3, 16, 5),
        "discount": 0.5 * (np.arange(16) % 2),
        "reward": normal(4, 16) if reward is None else reward,
    }


class Traced:
    """A network again, in torch."""

    def __init__(self, network, norm=False):
        self.norm = norm
        pairs = zip(network.weights, network.biases, strict=True)
        self.layers = [[torch.tensor(array, requires_grad=True) for array in pair] for pair in pairs]

    def __call__(self, x):
        for i, (weight, bias) in enumerate(self.layers):
            x = torch.nn.functional.rms_norm(x, x.shape[-1:], eps=1e-6) if i and self.norm else x
            x = (x.relu() if i else x) @ weight + bias
        return x

    def gradient(self):
        return torch.cat([tensor.grad.ravel() for pair in self.layers for tensor in pair]).numpy()


def sampled(actor, x, noise):
    mean, log_std = actor(x).chunk(2, dim=1)
    gaussian = torch.distributions.Normal(mean, log_std.clamp(-20, 2).exp())
    drawn = mean + gaussian.scale * torch.tensor(noise)
    return drawn.tanh(), (gaussian.log_prob(drawn) - (1 - drawn.tanh() ** 2 + 1e-6).log()).sum(1)


@pytest.mark.parametrize(("value", "norm"), [("min", False), ("mean", True)])
def test_the_written_out_targets_and_gradients_equal_autograds(value, norm):
    ours, rows, noise = agent(critic_value=value, layer_norm=norm), batch(), normal(5, 16, 2)
    ours.targets.flat *= 1.5
    actor, critics, targets = Traced(ours.actor), Traced(ours.critics, norm), Traced(ours.targets, norm)
    obs, action, next_obs, discount, rewards = map(torch.tensor, rows.values())
    pooled = torch.amin if value == "min" else torch.mean

    onward, log_prob = sampled(actor, next_obs, noise)
    soft = pooled(targets(torch.hstack([next_obs, onward])), 0)[:, 0] - 0.1 * log_prob
    td_target = (rewards + discount * soft).detach().float()
    assert np.allclose(
        ours.soft_targets(rows["reward"], rows["next_obs"], rows["discount"], noise), td_target, atol=1e-5
    )

    (0.5 * (critics(torch.hstack([obs, action]))[..., 0] - td_target).square().mean(1).sum()).backward()
    ours.differentiate_critics(np.hstack([rows["obs"], rows["action"]]), td_target.numpy())
    assert np.allclose(ours.critics.grad, critics.gradient(), atol=1e-5)

    chosen, log_prob = sampled(actor, obs, noise)
    (0.1 * log_prob - pooled(critics(torch.hstack([obs, chosen])), 0)[:, 0]).mean().backward()
    assert ours.differentiate_actor(rows["obs"], noise) == pytest.approx(-log_prob.mean().item(), abs=1e-4)
    assert np.allclose(ours.actor.grad, actor.gradient(), atol=1e-5)


def test_returns_over_three_decisions_by_hand():
    # Two environments take turns. The first terminates at its second decision, and the second times out at its third.
    replay, row = Replay(), np.arange(8)
    replay.add(
        {
            "obs": row,
            "action": row,
            "next_obs": row,
            "r": 2.0**row,
            "terminated": row == 2,
            "ended": np.isin(row, (2, 5)),
        }
    )
    found = returns(replay, np.array([0, 1, 3, 4, 7]), 2, "r", (1.0, 0.0), OPTIONS.changed({"n_steps": 3}))
    assert found["reward"].tolist() == [1 + 4 / 2, 2 + 8 / 2 + 32 / 4, 8 + 32 / 2, 16 + 64 / 2, 128]
    assert found["next_obs"].tolist() == [2, 5, 5, 6, 7]
    assert found["discount"].tolist() == [0, 0.125, 0.25, 0.25, 0.5]


def test_adam_by_hand():
    # After gradients 1 and 3 the corrected moments are 0.39 / 0.19 and 0.009999 / 0.001999.
    adam = Adam(np.zeros(2, np.float32), 0.1)
    adam.descend(np.array([1, 0], np.float32))
    adam.descend(np.array([3, 0], np.float32))
    assert adam.flat == pytest.approx([-0.1 - 0.1 * (0.39 / 0.19) / (0.009999 / 0.001999) ** 0.5, 0], abs=1e-6)


def test_the_policy_file_takes_the_agents_most_likely_action():
    ours, obs = agent(), 3 * normal(0, 9, 5) + 1
    ours.update_statistics(obs, normal(1, 9), np.zeros(9))
    standardised = (obs - obs.mean(0)) / np.sqrt(obs.var(0) + 1e-3)
    likeliest = squash(ours.actor(standardised), np.zeros((9, 2)))[0]
    assert np.allclose(ours.policy().act(obs), ours.within_bounds(likeliest), atol=1e-5)
    assert ours.within_bounds(np.array([[-1.0, 1.0]])).tolist() == [[0, 3]]


@pytest.mark.parametrize(("terminated", "expected"), [((0, 0), [-1, 1]), ((0, 1), [-0.6, 0.6])])
def test_rewards_are_standardised_with_their_mean_counted_where_episodes_end(terminated, expected):
    ours, rewards = agent(), np.array([1.0, 7.0])
    ours.update_statistics(np.zeros((2, 5)), rewards, np.array(terminated))
    scale, shift = ours.reward_map()
    assert scale * rewards + shift == pytest.approx(expected, abs=1e-4)


def test_centring_does_not_change_whether_ending_pays():
    # Under a reward of 1 a step, going on is worth 2 and ending 1. Shifted by -1, they must still be 1 apart.
    replay, row = Replay(), np.arange(2)
    replay.add({"obs": row, "action": row, "next_obs": row, "r": np.ones(2), "terminated": row == 1, "ended": row == 1})
    assert returns(replay, row, 1, "r", (1.0, -1.0), OPTIONS)["reward"].tolist() == [0, -1]


def test_an_inherited_actor_waits_for_its_new_critic():
    parent = agent()
    child = agent(seed=1, start=parent.policy())
    before = child.critics.flat.copy()
    child.update(batch())
    assert np.array_equal(child.actor.flat, parent.actor.flat)
    assert not np.array_equal(child.critics.flat, before)


def test_an_anchor_pulls_actor_and_critics_towards_it():
    elite, pulled, free = agent(), agent(seed=1), agent(seed=1)
    for _ in range(60):
        pulled.update(batch(), elite)
        free.update(batch())
    for part in ("actor", "critics"):
        near, far = (np.linalg.norm(getattr(a, part).flat - getattr(elite, part).flat) for a in (pulled, free))
        assert near < 0.6 * far


def test_enormous_rewards_leave_the_weights_finite():
    ours = agent()
    ours.update(batch(np.full(16, 1e100)))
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
    assert result.task_curve[-1] > -22
    assert Policy(*Store.default().get_arrays(result.policy)).act(np.zeros((1, 10))).shape == (1, 2)


def test_no_update_is_spent_on_a_reward_that_has_never_been_earned():
    ours, replay, rewards = agent(learning_starts=8), Replay(), np.zeros(16)
    never = np.zeros(16, dtype=bool)
    for last_reward, updates in ((0, 0), (1, 16)):
        rewards[-1] = last_reward
        replay.add(batch(rewards) | {"terminated": never, "ended": never, "skipped": never})
        ours.update_statistics(np.zeros((16, 5)), rewards, never)
        ours.learn(replay, 16, "reward", ours.reward_map())
        assert ours.adams[0].steps == updates


def test_a_paused_training_resumes_exactly(project, monkeypatch):
    early = {"steps": 400, "options": {"learning_starts": 100}}
    whole = trained(**early)
    assert trained(**early, until=300).env_steps == 320
    batches, update = [], Agent.update
    monkeypatch.setattr(Agent, "update", lambda *arguments: batches.append(update(*arguments)))
    assert trained(**early) == whole
    assert len(batches) * PREPARED == 80 / 2
