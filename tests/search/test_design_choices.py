"""Restarts, several seeds for each candidate, and the checkpoint chosen on separate episodes."""

from types import SimpleNamespace

import pytest
from model_server import ModelServer
from painted import PaintedTask
from tiny import TINY, files, prompts, scripted, search, served

from rewardsmith.config.resolve import combine, resolve
from rewardsmith.config.settings import FeedbackSettings
from rewardsmith.errors import InputError, RewardFault
from rewardsmith.evaluate.evaluator import PeakTaskFitness, Ratings
from rewardsmith.evaluate.feedback import Assessment, to_evaluation
from rewardsmith.records.evaluation import Fitness, TrainedCandidate
from rewardsmith.records.training import Curves, TrainJob
from rewardsmith.search.setup.preflight import estimate
from rewardsmith.store.cache import Store
from rewardsmith.tasks.sim.describe import describe
from rewardsmith.train.job import train


@pytest.mark.slow
def test_a_restart_shows_nothing_of_earlier_rounds_and_the_fittest_of_all_wins(project, no_distances, monkeypatch):
    def rate(self, round):
        return Ratings({each.id: Fitness(value=each.id == "r1c1") for each in round.entrants})

    monkeypatch.setattr(PeakTaskFitness, "rate", rate)
    with ModelServer(scripted) as server:
        shape = {"search.rounds": 4, "search.candidates": 1, "search.restart_every": 2, "generate.history": 9}
        summary = search("out", served(server), shape, select__keep_incumbent=True)
    assert [candidate.parents for candidate in summary.candidates] == [(), ("r1c1",), (), ("r3c1",)]
    assert prompts("out", 3) == prompts("out", 1)
    assert files().state(3).members["r3c1"].code != files().state(3).members["r1c1"].code
    assert [summary.winner.id, *(row.best for row in summary.rounds)] == ["r1c1"] * 5


def rated(*values, rule="mean"):
    """None is a seed on which the reward broke."""
    candidate = TrainedCandidate(id="a", code="", curves=Curves(), episodes="")
    task, settings = SimpleNamespace(can_terminate=False, requirements=()), FeedbackSettings(components=False)
    seeds = [
        RewardFault("non_finite", "") if value is None else Assessment(candidate, task, settings, Fitness(value=value))
        for value in values
    ]
    return to_evaluation(seeds, rule)


@pytest.mark.parametrize(("rule", "value"), [("mean", 6), ("median", 3), ("interquartile_mean", 3.3), ("minimum", 1)])
def test_seeds_combine_by_hand(rule, value):
    evaluation = rated(5, 1, 19, 2, 3, rule=rule)
    assert evaluation.fitness.value == pytest.approx(value)
    assert evaluation.feedback.endswith("5, 1, 19, 2, 3.")


def test_a_reward_that_breaks_on_a_later_seed_has_no_fitness():
    evaluation = rated(1, None, 1)
    assert (evaluation.cause, evaluation.fitness) == ("non_finite", None)


@pytest.mark.slow
def test_every_seed_is_trained_and_counted(project, no_distances):
    chosen = {"search.rounds": 1, "search.candidates": 1, "train.seeds": 3}
    summary = search("out", chosen)
    trainings = files().trainings(1)
    assert len({results["r1c1"].policy for results in (trainings.results, *trainings.repeats)}) == 3
    assert summary.cost.env_steps == estimate(combine(TINY | chosen)).env_steps == 3 * 512
    assert "on 3 training seeds" in files().evaluations(1).candidates["r1c1"].feedback
    scored = files().measurements(1).rollouts["r1c1"]
    assert scored.env_steps > 2 * sum(map(len, Store.default().get_episodes(scored.episodes)))


@pytest.mark.parametrize("choice", [{"train.seeds": 2}, {"search.restart_every": 1}])
def test_what_has_no_common_scale_is_refused(choice):
    with pytest.raises(InputError, match=next(iter(choice))):
        resolve({"method": "gran-turismo", "judge.name": "j"} | choice)


@pytest.fixture
def job(tmp_path):
    store = Store(tmp_path / "cache")
    info = describe(PaintedTask(tmp_path).name, store)
    options = {"num_envs": 1, "action_repeat": 1, "num_steps": 32}
    code = "def reward(state, action, next_state):\n    return next_state.level\n"
    chosen = {"learner": "ppo", "steps": 1280, "seed": 0, "checkpoint": "peak_evaluation", "options": options}
    return TrainJob(task=info.ref, reward=code, **chosen), info, store


@pytest.mark.slow
def test_the_first_of_the_checkpoints_that_earn_most_on_their_own_episodes_is_kept(job, monkeypatch):
    returns = iter([1, 2, 5, 5, *[3] * 16])
    monkeypatch.setattr("rewardsmith.train.job.mean_return", lambda *arguments: next(returns))
    result, _ = train(*job)
    assert (result.policy_env_steps, result.env_steps) == (3 * 64, 1280)
    assert next(returns, None) is None, "All 20 checkpoints are evaluated."


@pytest.mark.slow
def test_examining_is_counted_leaves_the_training_alone_and_survives_a_pause(job):
    job, *where = job
    examined, _ = train(job, *where)
    assert examined.evaluation_steps == 20 * 3 * 20
    assert examined.curves == train(job.model_copy(update={"checkpoint": "last"}), *where)[0].curves
    train(job.model_copy(update={"until": 600}), *where)
    assert train(job, *where)[0] == examined
