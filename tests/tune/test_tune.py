"""`rewardsmith tune` from the user's file to the files that it hands over, on a cart that must hold a speed."""

import json
import re
from functools import partial
from pathlib import Path

import pytest
from rail import rail
from typer.testing import CliRunner

from rewardsmith import api
from rewardsmith.cli.commands import app
from rewardsmith.config.settings import SelectSettings
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.methods.tune import finish
from rewardsmith.methods.tune.search import FixedWeights
from rewardsmith.records.evaluation import Evaluation, Fitness
from rewardsmith.records.state import EvaluatedCandidate, SearchState
from rewardsmith.store.workspace import Workspace

CART = """\
import gymnasium
import numpy as np

from rewardsmith import Field, Requirement, Task


class Cart(gymnasium.Env):
    '''Two motors push it. The second is stronger, and loud.'''

    observation_space = gymnasium.spaces.Box(-5, 5, (1,), np.float64)
    action_space = gymnasium.spaces.Box(-1, 1, (2,), np.float64)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed = self.np_random.uniform(-0.05, 0.05)
        return np.array([self.speed]), {}

    def step(self, action):
        self.speed = 0.2 * self.speed + 0.6 * action[0] + 0.8 * action[1]
        return np.array([self.speed]), 0.0, False, False, {}


task = Task(
    env=Cart,
    goal="Drive fast, and quietly.",
    fields={"speed": Field(obs=0, kind="velocity")},
    max_steps=10,
    requirements={
        "fast": Requirement(lambda s: s.speed, min=0.6),
        "quiet": Requirement(lambda s, a, n: a[:, 1] ** 2, max=0.15),
    },
)
"""
REWARD = """\
NOISE = 0.001  # A guess.

def reward(state, action, next_state):
    return {
        "speed": 1.0 * next_state.speed,
        "noise": -NOISE * action[:, 1] ** 2,
        "spare": 0.0 * action[:, 0],
        "cheer": 0.25,
    }
"""
SMALL = {
    "workers": 1,
    "train.learner": "sac",
    "search.first_round": 2,
    "search.candidates": 1,
    "train.max_steps": 2500,
    "train.options.learning_rate": 0.005,
    "train.options.actor_average": 0,
    "train.options.action_repeat": 1,
    "train.options.gamma": 0.5,
    "evaluate.episodes": 2,
    "report.confirm_seeds": 1,
    "report.episodes": 4,
    "report.video": False,
    "report.audit": False,
}


@pytest.fixture
def cart(project, no_distances):
    Path("cart.py").write_text(CART)
    Path("mine.py").write_text(REWARD)


def command(*words, settings=SMALL):
    assignments = [word for key, value in settings.items() for word in ("-S", f"{key}={value}")]
    return CliRunner().invoke(app, [*words, *assignments], catch_exceptions=False).stdout


@pytest.mark.slow
def test_a_penalty_that_is_too_weak_is_raised_and_the_file_is_confirmed_as_it_is_handed_over(cart, monkeypatch):
    monkeypatch.setattr(api, "tune", partial(api.tune, track=False))
    printed = command("tune", "mine.py", "--task", "cart.py", "--out", "out")
    summary = json.loads(Path("out/summary.json").read_text())
    terms = summary["terms"]
    assert (summary["winner"]["confirmed"]["mean"], summary["baselines"]["original"]["mean"]) == (1, 0)
    assert terms["noise"]["weight"] > 100
    # Without `speed` the first motor drifts to one end or the other, so luck decides whether that one is needed.
    assert [terms[name]["needed"] for name in ("noise", "spare", "cheer")] == [True, False, False]
    assert any("`spare` has the weight 0" in note for note in summary["notes"])
    assert any("on 1 seed" in note for note in summary["notes"])

    tuned = Path("out/winner/tuned.py").read_text()
    assert tuned == REWARD.replace("0.25", repr(terms["cheer"]["new"])).replace("0.001", repr(terms["noise"]["new"]))
    assert terms["cheer"]["weight"] > 1  # The cart's task does not rule out a fall, so steering adds a bonus.
    assert terms["noise"]["new"] == pytest.approx(0.001 * terms["noise"]["weight"])
    confirmation = Workspace.of_run(Path("out")).confirmation().rewards
    [winner], [original] = confirmation["winner"], confirmation["original"]
    assert (winner.job.reward, winner.job.steer) == (tuned, False)
    assert original.job == winner.job.model_copy(update={"reward": REWARD})

    assert re.search(rf"noise +0.001 +{terms['noise']['new']:.4g} .* yes +0.00", printed)
    assert f"{terms['noise']['new']:.4g}" in Path("out/index.html").read_text().partition('id="weights"')[2]
    assert tuned.splitlines()[0] in api.export("out", "exported")[0].read_text()


@pytest.mark.slow
def test_the_steered_form_is_handed_over_only_where_fixed_weights_fail(cart):
    # With one round, the only fixed weights are the user's own, which fail.
    summary = api.tune("mine.py", "cart.py", "out", SMALL | {"search.rounds": 1}, report=False, track=False)
    assert (summary.winner.confirmed.mean, summary.baselines["fixed"].mean) == (1, 0)
    assert Workspace.of_run(Path("out")).confirmation().rewards["winner"][0].job.steer
    assert Path("out/winner/reward.py").read_text().startswith("# This reward was steered")
    assert any(note.startswith("Fixed weights were not enough") for note in summary.notes)
    assert any("Allow a second round" in note for note in summary.notes)
    assert summary.terms["noise"].needed
    assert "class Controller" in api.export("out", "exported")[0].read_text()


@pytest.mark.slow
def test_a_range_holds_even_where_the_limit_is_then_missed(cart):
    settings = SMALL | {"train.max_steps": 1400, "search.rounds": 2}
    summary = api.tune("mine.py", "cart.py", "out", settings, ranges={"noise": (0.5, 2)}, report=False, track=False)
    files = Workspace.of_run(Path("out"))
    members = files.state(2).members
    assert files.trainings(1).jobs["r1c2"].weight_ranges == {"noise": (0.5, 2)}
    assert 0.5 <= members["r1c2"].steered_weights["noise"] <= 2
    assert 0.5 <= members["r2c1"].factors["noise"] <= 2
    assert summary.winner.confirmed.mean == 0
    assert summary.terms["noise"].without is None
    assert any("scores too little" in note for note in summary.notes)


@pytest.mark.slow
def test_without_requirements_optuna_proposes_weights_within_the_ranges(project, no_distances):
    Path("mine.py").write_text(
        "def reward(state, action, next_state):\n"
        '    return {"ahead": 1.0 * next_state.x, "effort": -0.5 * action[:, 0] ** 2}\n'
    )
    settings = {key: value for key, value in SMALL.items() if key.startswith(("workers", "evaluate", "report"))}
    settings |= {"train.learner": "ppo", "train.steps": 512, "search.rounds": 2, "search.candidates": 2}
    ranges = {"ahead": (1, 1), "effort": (0.2, 1.5)}
    summary = api.tune("mine.py", rail("score"), "out", settings, ranges=ranges, report=False, track=False)
    _, *proposed = Workspace.of_run(Path("out")).state(2).members.values()
    assert [member.factors["ahead"] for member in proposed] == [1] * 4
    assert len({member.factors["effort"] for member in proposed}) == 4
    assert all(0.2 <= member.factors["effort"] <= 1.5 and not member.steered_weights for member in proposed)
    assert list(summary.baselines) == [finish.ORIGINAL]
    assert list(summary.terms) == ["ahead", "effort"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--range", "nosie=0.5:2"], "`nosie`, which is no component of the reward. Did you mean 'noise'?"),
        (["--range", "noise=2:0.5"], "The range of `noise`, 2 to 0.5, is empty"),
        (["--range", "noise=0.01:0.1"], "It bounds the factor on your weight"),
        (["--range", "noise=2"], "write it as NAME=LOW:HIGH"),
        (["--range", "noise=1:1", "--range", "speed=1:1", "--range", "cheer=1:1"], "nothing to tune"),
        (["-S", "search.after=elsewhere"], "cannot run with search.after"),
        (["-S", "task=other.py"], "tune sets task from its own arguments"),
    ],
)
def test_bad_ranges_and_settings_are_refused_before_any_training(cart, arguments, message):
    with pytest.raises(InputError, match=re.escape(message)):
        command("tune", "mine.py", "--task", "cart.py", "--out", "out", *arguments)
    assert not Path("out/summary.json").exists()


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (
            REWARD.replace("0.001", "0").replace("0.25", "0.0"),
            InputError,
            "Every component but `speed` has the weight 0",
        ),
        (REWARD.replace(".speed", ".sped"), RewardFault, r"sped.*\(in mine.py\)"),
    ],
)
def test_a_reward_that_cannot_be_tuned_is_refused_with_the_reason(cart, text, error, message):
    Path("mine.py").write_text(text)
    with pytest.raises(error, match=message):
        api.tune("mine.py", "cart.py", "out", SMALL)


@pytest.mark.slow
def test_train_keeps_to_the_written_weights_unless_asked_to_steer(cart):
    learner = {key: value for key, value in SMALL.items() if key.startswith(("workers", "train.options"))}
    words = ("train", "mine.py", "--task", "cart.py", "--steps", "2000", "--episodes", "4")
    written = json.loads(command(*words, "--json", settings=learner))
    assert (written["score"], written["weights"]) == (0, {})
    assert {name: each["met"] for name, each in written["requirements"].items()} == {"fast": 1, "quiet": 0}
    assert written["requirements"]["quiet"]["value"] > 0.15
    steered = command(*words, settings=learner | {"train.steer": True})
    assert re.search(r"quiet .* at most 0.15 +100%", steered)
    assert "adjusted the weights by: speed x 1, noise x" in steered


def test_a_steered_training_never_wins_and_the_original_cannot_end_the_first_round():
    def member(id, fitness, **more):
        evaluation = Evaluation(fitness=Fitness(value=fitness), solved=True)
        return EvaluatedCandidate(id=id, round=1, slot=int(id[-1]), evaluation=evaluation, **more)

    members = {"r1c1": member("r1c1", 0.9), "r1c2": member("r1c2", 1.0, steered_weights={"noise": 9.0})}
    first, second = (FixedWeights(SelectSettings()).best(SearchState(round=n, members=members)) for n in (1, 2))
    assert [(best.id, best.evaluation.solved) for best in (first, second)] == [("r1c1", False), ("r1c1", True)]
