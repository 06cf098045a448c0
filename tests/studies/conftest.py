"""Made-up searches whose scores a test decides. Everything around the search itself is real."""

import pytest

from rewardsmith.config.resolve import resolve
from rewardsmith.errors import NoWinner
from rewardsmith.records.summary import CandidateSummary, Confirmed, Cost, RoundSummary, Summary, Winner
from rewardsmith.search.setup.preflight import estimate
from rewardsmith.store.files import write_record
from rewardsmith.store.workspace import Workspace
from rewardsmith.studies import analysis, charts, runner
from rewardsmith.tasks.loading.catalog import load_task


def confirmed(score):
    return Confirmed(mean=score, low=score, high=score, seeds=(score, score), episodes=10)


class Searches:
    """Stands in for `run`. `score` maps a search's settings to its score, or to None if it fails."""

    def __init__(self):
        self.score = lambda s: 0.5
        self.baselines = lambda s: {"reference": 0.9, "sparse": 0.1}
        self.probes = lambda s: 0
        self.luck = lambda s: 0
        self.ran = []

    def __call__(self, out, values, *, report, track):
        s = resolve(values)
        score, steps, rounds = self.score(s), estimate(s).env_steps, range(1, s.search.rounds + 1)
        steps += self.probes(s)
        self.ran.append(s)
        files = {"reward_file": "winner/reward.py", "policy_file": "winner/policy.safetensors"}
        failed = score is None
        summary = Summary(
            task=s.task,
            method=s.method,
            seed=s.seed,
            proposer=s.proposer,
            model=None,
            measure=load_task(s.task).measure,
            supervised=s.supervised,
            winner=None
            if failed
            else Winner(
                id="r1", fitness=score, selection_score=score + self.luck(s), confirmed=confirmed(score), **files
            ),
            baselines={n: confirmed(v) for n, v in self.baselines(s).items() if s.report.baselines and not failed},
            candidates=[
                CandidateSummary(
                    id=f"r{n}",
                    round=n,
                    parents=(),
                    operator="fresh",
                    status="refused" if failed else "trained",
                    cause="syntax" if failed else None,
                    fitness=score,
                    benchmark_score=score,
                    epic=None if failed else 0.6 / n,
                )
                for n in rounds
            ],
            rounds=[
                RoundSummary(round=n, best=None if failed else f"r{n}", cost=Cost(env_steps=steps // len(rounds)))
                for n in rounds
            ],
            cost=Cost(env_steps=steps),
            stopped_by="caps.model_calls" if s.caps.model_calls else None,
            settings=s.decisive(),
        )
        write_record(Workspace.of_run(out).summary_file, summary)
        if failed:
            raise NoWinner("Nothing trained.")
        return summary


@pytest.fixture
def pictures():
    """Drawing is slow, so only tests that ask for it get pictures."""


@pytest.fixture
def searches(project, monkeypatch, request):
    for chart in () if "pictures" in request.fixturenames else ("forest", "lines", "path", "scatter"):
        monkeypatch.setattr(charts, chart, lambda *_, **__: "")
    made_up = Searches()
    monkeypatch.setattr(runner, "run", made_up)
    monkeypatch.setattr(analysis, "_random_distances_on", lambda settings: [0.6, 0.7, 0.8])
    return made_up
