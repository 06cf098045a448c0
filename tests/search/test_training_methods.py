"""ROSKA, LaRes, MIRA and the curriculum as whole searches, on real simulators."""

import importlib.util
from pathlib import Path

import numpy as np
import pytest
from model_server import ModelServer, text_of
from tiny import files, search, served

from rewardsmith.errors import InputError
from rewardsmith.export.write import export
from rewardsmith.methods.roska import blend
from rewardsmith.records.policy import Policy
from rewardsmith.store.cache import read_arrays
from rewardsmith.tracking.mirror import save_policy

pytestmark = pytest.mark.usefixtures("no_distances")
POLE = {"task": "mujoco/inverted-pendulum"}
FACTORS = "def reward(state, action, next_state):\n    return {{'alive': 1.0, {}}}\n"
HEALTHY = FACTORS.format("'upright': -np.abs(next_state.pole_angle)")
LACKING = "def reward(state, action, next_state):\n    return {'tilt': np.abs(next_state.pole_angle) - 1}\n"


def exported(out="out"):
    path = export(files(out), Path("exported"))[0]
    spec = importlib.util.spec_from_file_location("exported", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def kept_policy(round, id, out="out"):
    return Policy(*read_arrays(files(out).folder("train", round) / files(out).trainings(round).results[id].policy))


@pytest.mark.slow
def test_roska_probes_from_the_incumbent_and_pays_for_it(project, monkeypatch):
    monkeypatch.setattr(blend, "FIRST_SHARES", (0.0, 1.0))
    monkeypatch.setattr(blend, "PROBES", 3)
    summary = search("out", POLE, method="roska", train__steps=1024, report__steps=512)
    first, second = files().trainings(1), files().trainings(2)
    parent = first.results[files().selection(1).best].policy
    assert {job.start_policy for job in second.jobs.values()} == {parent}
    assert [len(result.details["probes"]) for result in second.results.values()] == [3, 3]
    # A training pauses at the end of an update, which is 512 steps. Each round's leader goes on to 1,024.
    assert [round.cost.env_steps for round in summary.rounds] == [512 + 1024, 512 + 1024 + 4 * 512]


@pytest.mark.slow
def test_lares_keeps_its_elite_pools_its_steps_and_hands_over_a_working_policy(project, monkeypatch):
    from mlflow.pyfunc import load_model

    choices = {"method": "lares", "train.steps": 300, "search.candidates": 3}
    summary = search("out", POLE, choices, search__rounds=1)
    # The buffer must come back from the search's own folder.
    monkeypatch.setenv("REWARDSMITH_CACHE", str(project / "empty"))
    summary = search("out", POLE, choices)
    best = files().selection(1).best
    assert [(c.operator, c.parents) for c in summary.candidates[3:]] == [("keep", (best,)), *[("refine", (best,))] * 2]
    assert [r.details["elite"] for r in files().trainings(2).results.values()] == [True, False, False]
    assert summary.cost.env_steps == 600
    assert len(read_arrays(files().folder("train", 2) / files().trainings(2).results["r2c1"].replay)[0]["obs"]) == 600

    winner = files().state(2).members[summary.winner.id]
    policy, module = kept_policy(winner.round, winner.id), exported()
    env = module.make_env()
    seen = env.reset(seed=0)[0]
    assert policy.about["squashed"]
    assert module.load_policy(env)(seen) == pytest.approx(policy.act(seen[None])[0], abs=1e-6)
    save_policy(files().folder("train", winner.round) / winner.policy, project / "model")
    assert np.array_equal(load_model(str(project / "model")).predict(seen[None]), policy.act(seen[None]))


def test_lares_refuses_discrete_actions_before_any_work(project):
    with pytest.raises(InputError, match="SAC needs continuous actions"):
        search(method="lares")
    assert not files().folder("generate", 1).exists()


def mira(first, **more):
    def answer(body):
        return f"```python\n{HEALTHY if 'A policy was trained' in text_of(body) else first}```"

    with ModelServer(answer) as server:
        return search("out", POLE, served(server), method="mira", search__candidates=1, train__steps=1536, **more)


@pytest.mark.slow
def test_mira_asks_nothing_while_healthy_and_hands_over_the_learned_combination(project):
    summary = mira(HEALTHY)
    assert [candidate.operator for candidate in summary.candidates] == ["fresh", "keep"]
    assert summary.cost.model_calls == 1

    winner = files().state(2).members[summary.winner.id]
    combination = files().trainings(winner.round).results[winner.id].combination
    assert Path("out", summary.winner.reward_file).read_text() == combination.code != winner.code
    [retrained] = files().confirmation().rewards["winner"]
    assert retrained.result.combination is None
    assert retrained.result.curves.components["alive"][0] == pytest.approx(combination.gates["alive"], abs=0.1)
    env = exported().make_env()
    env.reset(seed=0)
    alive = env.step(np.zeros(1))[4]["reward_components"]["alive"]
    assert alive == pytest.approx(combination.gates["alive"], abs=0.1)
    assert alive != 1


@pytest.mark.slow
def test_mira_asks_once_for_a_missing_factor_and_keeps_the_policy(project):
    summary = mira(LACKING)
    assert [candidate.operator for candidate in summary.candidates] == ["fresh", "structure"]
    assert summary.cost.model_calls == 2
    assert "Add the one factor" in files().proposals(2).candidates[0].calls[0].request.messages[-1].text
    assert files().trainings(2).jobs["r2c1"].start_policy == files().trainings(1).results["r1c1"].policy


@pytest.mark.slow
def test_mira_mends_one_factor_with_the_grammar(project):
    Path("lacking.py").write_text(f"import numpy as np\n{LACKING}")
    search("out", POLE, method="mira", search__candidates=1, train__steps=1536, search__start_from="lacking.py")
    before, after = (files().trainings(n).results[f"r{n}c1"].combination.gates for n in (1, 2))
    assert set(before) < set(after)
    assert len(after) == 2


@pytest.fixture
def easy(project):
    return search("easy", POLE, search__rounds=1)


@pytest.mark.slow
def test_a_curriculum_starts_from_the_earlier_winner_and_is_confirmed_that_way(easy):
    summary = search("out", POLE, search__after="easy", search__rounds=1, train__steps=4, report__baselines=True)
    assert files().state(1).members["r1c1"].code == Path("easy", easy.winner.reward_file).read_text()
    start = read_arrays(Path("easy", easy.winner.policy_file))[0]
    policies = [kept_policy(1, id).arrays for id in ("r1c1", "r1c2")]
    for arrays in (*policies, read_arrays(Path("out", summary.winner.policy_file))[0]):
        assert np.abs(arrays["actor.1.weight"] - start["actor.1.weight"]).max() < 0.02
    assert any("started from the policy of easy" in note for note in summary.notes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"search.after": "nowhere"}, "search.after: nowhere holds no finished search"),
        ({"task": "mujoco/reacher"}, "acts on 4 observed values and a box action .* has 10 observed values"),
        ({"train.learner": "sac"}, "was trained with train.learner=ppo"),
        ({"report.profile": "standard"}, "was trained under `quick`"),
    ],
)
def test_a_curriculum_that_cannot_work_says_so_before_any_work(easy, changes, words):
    with pytest.raises(InputError, match=words):
        search("out", POLE, {"search.after": "easy"}, changes)
    assert not files().folder("generate", 1).exists()


def test_a_search_cannot_follow_itself(easy):
    before = files("easy").summary()
    with pytest.raises(InputError, match="own folder"):
        search("easy", before.settings, search__after="easy")
    assert files("easy").summary() == before
