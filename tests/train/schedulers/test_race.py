"""Our own preset: successive halving, and skipping near-duplicates."""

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
SIX = RACE | {"search.candidates": 6, "train.skip_within": 0}


@pytest.mark.slow
def test_losers_stop_early_and_every_step_is_counted(project):
    summary = search("race", SIX)
    results = files("race").trainings(1).results
    assert sorted(result.env_steps for result in results.values()) == [512, 512, 512, 1024, 1024, 3072]
    assert Race.estimate(resolve(SIX).train, 6, inherits=False).trainings * 3072 == pytest.approx(
        3 * 512 + 2 * 1024 + 3072
    )
    assert summary.cost.env_steps == sum(result.env_steps + result.extra_steps for result in results.values())
    assert all(result.extra_steps for result in results.values())
    assert sum("Stopped after" in result.details.get("note", "") for result in results.values()) == 5


@pytest.mark.slow
@pytest.mark.parametrize("fitness", ["none", "task_mean"])
def test_only_a_supervised_race_reads_the_tasks_score(project, monkeypatch, fitness):
    settings = SIX | {"evaluate.fitness": fitness, "select.final": "last", "select.keep_incumbent": False}
    settings["search.candidates"] = 3

    def survivor(out):
        search(out, settings)
        results = files(out).trainings(1).results
        return max(results, key=lambda id: results[id].env_steps)

    honest, real = survivor("honest"), train.Bench.train
    favourite = "r1c1" if honest != "r1c1" else "r1c2"

    def rigged(self, jobs):
        return {
            id: r.model_copy(update={"task_curve": (float(id == favourite),)}) for id, r in real(self, jobs).items()
        }

    monkeypatch.setattr(train.Bench, "train", rigged)
    assert survivor("rigged") == (honest if fitness == "none" else favourite)


@pytest.mark.slow
def test_a_stopped_candidate_never_wins_and_leaves_no_snapshot(project, monkeypatch):
    monkeypatch.setenv("REWARDSMITH_CACHE", "own-cache")
    # Every step costs, and the losers stop before their first episode ends, so their curves look best.
    Path("slow.py").write_text(
        "from rewardsmith import Field, Task\n"
        "task = Task(env='Pendulum-v1', goal='Up.', fields={'x': Field(obs=0), 'y': Field(obs=1)}, score='return')"
    )
    summary = search("out", SIX, task="slow.py", search__candidates=2)
    assert summary.winner.id == max(summary.candidates, key=lambda candidate: candidate.env_steps).id
    assert not list(Path("own-cache/snapshots").iterdir())


def test_no_reward_outvotes_the_others_by_its_scale():
    assert consensus([[0, 1], [0, 1], [1e9, 0], [7, 7]], 2) == [-1, 1]


@pytest.mark.slow
def test_a_rescaled_reward_is_skipped_but_not_one_shifted_where_episodes_can_end(project):
    first = reward(1)
    rewards = {
        "first.py": first,
        "doubled.py": first.replace("2.0 *", "4.0 *").replace("-0.1 *", "-0.2 *"),
        "shifted.py": first.replace("* gap", "* gap + 1.0"),
    }
    for name, code in rewards.items():
        Path(name).write_text(code)
    summary = search("out", method="racing", search__rounds=1, search__candidates=3, search__start_from=list(rewards))
    assert [c.status for c in summary.candidates] == ["trained", "screened", "trained"]
    assert "nearly the same reward as r1c1" in summary.candidates[1].message
    assert summary.candidates[1].env_steps == 0


def test_a_steady_curve_beats_a_spike_and_own_return_counts_for_nothing():
    def entrant(id, curve, own_return):
        seen = Supervision(benchmark=Benchmark(scores=(curve[-1],)), curve=curve)
        return TrainedCandidate(
            id=id, code="", curves=Curves(own_return=(own_return,) * 4), episodes="", supervision=seen
        )

    settings = resolve({"method": "racing"}).evaluate
    entrants = [entrant("spike", (0, 1, 0, 0), 4700), entrant("steady", (0.2, 0.5, 0.6, 0.6), -1)]
    fitness = (
        load("evaluators", settings.fitness)(settings).rate(Round(entrants, SearchState(), True, None, {})).fitness
    )
    assert fitness["steady"].value > fitness["spike"].value


class Scripted:
    """A bench whose candidates follow given curves of success and own return."""

    task = SimpleNamespace(having=lambda role: [])
    store = SimpleNamespace(get_episodes=lambda blob: [Episode(0, np.zeros((2, 1)), np.zeros((1, 1)))])

    def __init__(self, **curves):
        self.curves = curves

    def train(self, jobs):
        def result(id, job):
            success, own = (curve[: job.until or job.steps] for curve in self.curves[id])
            steps = success.index(1) + 1 if 1 in success else len(success)
            curves = Curves(own_return=own[:steps])
            return TrainResult(
                policy="p", env_steps=steps, solved=1 in success, task_curve=success[:steps], curves=curves
            )

        return {id: result(id, job) for id, job in jobs.items()}

    def score(self, policies, episodes):
        return dict.fromkeys(policies, Rollouts(episodes="", env_steps=0, benchmark=None))


def test_a_patient_race_waits_for_the_gaining_and_ends_when_one_solves_the_task_twice(monkeypatch):
    monkeypatch.setattr("rewardsmith.train.schedulers.race.VOTERS", 0)
    rising, flat, never = list(range(24)), [0] * 24, [0] * 24

    def steps(second_seed, **curves):
        bench = Scripted(**curves, **{"b seed 2": second_seed})
        job = TrainJob(task=TaskRef(name="", fingerprint=""), reward="", steps=24, seed=0, until_solved=True)
        done = Race(SimpleNamespace(supervised=True)).train(dict.fromkeys(curves, job), {}, None, bench)
        return [result.env_steps for result in done.results.values()]

    others, early = dict.fromkeys("cdef", (never, flat)), ([0] * 4 + [1] * 20, rising)
    late = ([0] * 20 + [1] * 4, rising)
    assert steps(late, a=(never, flat), b=late, **others) == [12, 21, 9, 9, 6, 6]
    assert steps(early, a=(never, rising), b=early, **others) == [6, 5, 6, 6, 6, 6]
    lucky = steps((never, flat), a=(never, rising), b=early, **others)
    assert lucky == [24, 5, 12, 9, 9, 6], "A reward that solves the task on one seed alone does not end the race."
