"""Our own preset: successive halving."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from tiny import files, reward, search

from rewardsmith.config.resolve import resolve
from rewardsmith.evaluate.evaluator import Round
from rewardsmith.plugins import load
from rewardsmith.records.arrays import Episode
from rewardsmith.records.evaluation import Benchmark, Rollouts, Supervision, TrainedCandidate
from rewardsmith.records.state import SearchState
from rewardsmith.records.task import TaskRef
from rewardsmith.records.training import Curves, TrainJob, TrainResult
from rewardsmith.search.stages import train
from rewardsmith.train.schedulers.race import Race, consensus

pytestmark = pytest.mark.usefixtures("no_distances")
# PPO pauses after whole updates, of 512 steps each.
RACE = {"method": "racing", "train.learner": "ppo", "train.steps": 3072, "report.steps": 512, "search.rounds": 1}
SIX = RACE | {"search.candidates": 6}


@pytest.mark.slow
def test_losers_stop_early_and_every_step_is_counted(project):
    summary = search("race", SIX)
    results = files("race").trainings(1).results
    assert sorted(result.env_steps for result in results.values()) == [1024, 1024, 1536, 1536, 3072, 3072]
    assert Race.estimate(
        resolve(SIX | {"train.steer": False}).train, 6, inherits=False
    ).trainings * 3072 == pytest.approx(2 * 768 + 2 * 1152 + 2 * 3072)
    assert summary.cost.env_steps == sum(result.env_steps + result.extra_steps for result in results.values())
    assert all(result.extra_steps for result in results.values())
    assert sum(result.stop_reason == "dropped" for result in results.values()) == 4


@pytest.mark.slow
@pytest.mark.parametrize("fitness", ["none", "task"])
def test_only_a_supervised_race_reads_the_tasks_score(project, monkeypatch, fitness):
    settings = SIX | {"evaluate.fitness": fitness, "select.final": "last", "select.keep_incumbent": False}
    settings["search.candidates"] = 3

    def survivor(out):
        search(out, settings)
        results = files(out).trainings(1).results
        return max(results, key=lambda id: results[id].env_steps)

    honest, real = survivor("honest"), train.CachedJobRunner.train
    favourite = "r1c1" if honest != "r1c1" else "r1c2"

    def rigged(self, jobs):
        return {
            id: r.model_copy(update={"task_curve": (float(id == favourite),)}) for id, r in real(self, jobs).items()
        }

    monkeypatch.setattr(train.CachedJobRunner, "train", rigged)
    assert survivor("rigged") == (honest if fitness == "none" else favourite)


@pytest.mark.slow
def test_the_best_delivered_policy_wins_and_no_snapshot_is_left(project, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_CACHE", "own-cache")
    # Every step costs, and the losers stop before their first episode ends, so their curves look best.
    Path("slow.py").write_text(
        "from rewardsmith import Field, Task\n"
        "task = Task(env='Pendulum-v1', goal='Up.', fields={'x': Field(obs=0), 'y': Field(obs=1)}, score='return')"
    )
    summary = search("out", SIX, task="slow.py", search__candidates=2)
    assert summary.winner.id == max(summary.candidates, key=lambda candidate: candidate.benchmark_score).id
    assert not list(Path("own-cache/snapshots").iterdir())


def test_no_reward_outvotes_the_others_by_its_scale():
    assert consensus([[0, 1], [0, 1], [1e9, 0], [7, 7]], 2) == [-1, 1]


@pytest.mark.slow
def test_only_an_equal_reward_is_skipped(project):
    first = reward(1)
    rewards = {
        "first.py": first,
        "commented.py": first.replace("    gap =", "    # To the key.\n    gap  ="),
        "rare_penalty.py": first.replace("* gap", "* gap - 100.0 * (gap > 50)"),
        "small_cost.py": first.replace("* gap", "* gap - 1e-4 * action**2"),
    }
    for name, code in rewards.items():
        Path(name).write_text(code)
    summary = search("out", method="racing", search__rounds=1, search__candidates=4, search__start_from=list(rewards))
    assert [c.status for c in summary.candidates] == ["trained", "screened", "trained", "trained"]
    assert "the same reward as r1c1" in summary.candidates[1].message
    assert summary.candidates[1].env_steps == 0


def test_fitness_is_the_delivered_policys_score_and_learning_sooner_breaks_ties():
    def entrant(id, score, curve, unused_budget=None):
        seen = Supervision(benchmark=Benchmark(scores=(score,)), curve=curve, unused_budget=unused_budget)
        return TrainedCandidate(id=id, code="", curves=Curves(), episodes="", supervision=seen)

    settings = resolve({"method": "racing"}).evaluate
    best_first = [
        entrant("solved soon", 1, (0,), unused_budget=0.8),
        entrant("solved late", 1, (0, 1, 1), unused_budget=0.1),
        entrant("steady", 1, (0.5, 1, 1)),
        entrant("fails only under noise", 1, (0, 0, 0)),
        entrant("needs the noise", 0.2, (1, 1, 1)),
    ]
    fitness = load("evaluators", settings.fitness)(settings).rate(Round(best_first, SearchState())).fitness
    order = [(fitness[each.id].value, fitness[each.id].tiebreak) for each in best_first]
    assert [value for value, _ in order] == [1, 1, 1, 1, 0.2]
    assert order == sorted(set(order), reverse=True)


class Scripted:
    """A bench whose candidates follow given curves of success and own return."""

    task = SimpleNamespace(having=lambda role: [], requirements=())
    store = SimpleNamespace(get_episodes=lambda blob: [Episode(0, np.zeros((2, 1)), np.zeros((1, 1)))])

    def __init__(self, without_noise=None, **curves):
        self.curves, self.without_noise = curves, without_noise or {}

    def train(self, jobs):
        def result(id, job):
            success, own = (curve[: job.until or job.steps] for curve in self.curves[id])
            steps = success.index(1) + 1 if 1 in success else len(success)
            curves = Curves(own_return=own[:steps])
            return TrainResult(
                policy="p",
                env_steps=steps,
                stop_reason="solved" if 1 in success else "budget",
                task_curve=success[:steps],
                curves=curves,
            )

        return {id: result(id, job) for id, job in jobs.items()}

    def score(self, policies, episodes):
        return {
            id: Rollouts(episodes="", env_steps=0, benchmark=Benchmark(scores=(self.without_noise.get(id, 0),)))
            for id in policies
        }


def test_a_patient_race_waits_for_the_gaining_and_ends_when_one_solves_the_task_twice():
    rising, flat, never = list(range(24)), [0] * 24, [0] * 24

    def steps(second_seed, **curves):
        runner = Scripted(**curves, **{"b seed 2": second_seed})
        job = TrainJob(task=TaskRef(name="", fingerprint=""), reward="", steps=24, seed=0, until_solved=True)
        done = Race(SimpleNamespace(supervised=True)).train(
            {id: job.model_copy(update={"reward": id}) for id in curves}, {}, SearchState(), runner
        )
        return [result.env_steps for result in done.results.values()]

    others, early = dict.fromkeys("cdef", (never, flat)), ([0] * 4 + [1] * 20, rising)
    late = ([0] * 20 + [1] * 4, rising)
    assert steps(late, a=(never, flat), b=late, **others) == [12, 21, 9, 9, 6, 6]
    assert steps(early, a=(never, rising), b=early, **others) == [6, 5, 6, 6, 6, 6]
    lucky = steps((never, flat), a=(never, rising), b=early, **others)
    assert lucky == [24, 5, 12, 9, 9, 6], "A reward that solves the task on one seed alone does not end the race."


def test_a_cut_goes_by_the_policy_without_noise_and_says_so():
    curves = {"noisy": ([0.9] * 24, [0] * 24), "calm": ([0] * 24, [0] * 24), "slow": ([0.1] * 24, [0] * 24)}
    task = TaskRef(name="", fingerprint="")
    jobs = {id: TrainJob(task=task, reward=id, steps=24, seed=0) for id in curves}
    done = Race(SimpleNamespace(supervised=True)).train(jobs, {}, SearchState(), Scripted({"calm": 1}, **curves))
    assert {id: result.details.get("note") for id, result in done.results.items()} == {
        "calm": None,
        "noisy": "Stopped after 9 steps: its score in 2 test episodes was 0, against 1 for calm, which trained on.",
        "slow": "Stopped after 6 steps: its score in its latest training episodes was 0.1, against 0.9 for noisy, "
        "which trained on.",
    }
