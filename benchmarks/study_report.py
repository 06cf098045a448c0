"""Processor time and peak memory of a comparison's report, for 150 and 1,500 synthetic searches."""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from rewardsmith.records.summary import CandidateSummary, Confirmed, Cost, RoundSummary, Summary, Winner
from rewardsmith.store.files import read_record, write_record
from rewardsmith.studies.arms import make_arm
from rewardsmith.studies.compare import compare_report
from rewardsmith.studies.report import publish
from rewardsmith.studies.results import CompareResult, StudyRows
from rewardsmith.studies.spec import CompareStudy, load_study

PAPER = Path(__file__).resolve().parents[1] / "studies" / "paper.yaml"


def synthetic(rng, arm, task, seed):
    """Five rounds of eight candidates. One search in fifty fails."""
    is_rate = task.startswith("metaworld")
    unit = 1 if is_rate else 3000

    def confirmed(skill):
        seeds = unit * rng.beta(skill, 3, 3)
        return Confirmed(mean=seeds.mean(), low=seeds.min(), high=seeds.max(), seeds=seeds.tolist(), episodes=20)

    scores = unit * rng.beta(2, 3, 40)
    common = {"parents": (), "operator": "fresh", "status": "trained", "cause": None}
    candidates = [
        CandidateSummary(id=str(n), round=n // 8 + 1, fitness=s, benchmark_score=s, epic=rng.beta(4, 6), **common)
        for n, s in enumerate(scores)
    ]
    cost = Cost(env_steps=8_000_000, tokens=20_000)
    files = {"reward_file": "winner/reward.py", "policy_file": "winner/policy.safetensors"}
    winner = Winner(id="0", fitness=0, selection_score=scores.max(), confirmed=confirmed(len(arm.name) / 2), **files)
    return Summary(
        task=task,
        method=arm.name,
        seed=seed,
        proposer="model",
        model="synthetic",
        measure="success" if is_rate else "score",
        supervised=True,
        winner=winner if rng.random() > 0.02 else None,
        baselines={"reference": confirmed(6), "sparse": confirmed(1)},
        candidates=candidates,
        rounds=[RoundSummary(round=n, best=str(scores[: 8 * n].argmax()), cost=cost) for n in range(1, 6)],
        cost=Cost(env_steps=40_000_000, model_calls=40, tokens=100_000),
        settings=arm.settings.decisive(),
    )


def measure(methods, tasks, out):
    """From reading the searches' summaries to the written page. Imports are not timed."""
    for library in ("scipy.stats", "statsmodels.stats.multitest", "matplotlib.figure"):
        import_module(library)
    os.environ["REWARDSMITH_CACHE"] = str(out / "cache")
    study = load_study(CompareStudy, PAPER, {"model.name": "synthetic"})
    study = study.model_copy(update={"tasks": study.tasks[:: len(study.tasks) // tasks]})
    arms = [make_arm(study, name, name) for name in ("best-of-n", "limen", *study.methods)[:methods]]
    rng, seen = np.random.default_rng(0), StudyRows()
    searches = [(arm, task, seed) for arm in arms for seed in study.seeds for task in study.tasks]
    for number, search in enumerate(searches):
        write_record(out / "searches" / f"{number}.json", synthetic(rng, *search))

    began = time.process_time()
    for number, (arm, _, _) in enumerate(searches):
        file = Path("searches", f"{number}.json")
        seen.add(arm.name, read_record(out / file, Summary), file)
    random = {task: rng.beta(14, 6, 32).tolist() for task in study.tasks}
    publish(CompareResult, compare_report(study, arms, seen), study, arms, seen, random, out)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return len(searches), time.process_time() - began, peak_mb


def main():
    """Give a folder to keep the pages."""
    with TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch)
        times = []
        for methods, tasks in ((5, 3), (10, 15)):
            with ProcessPoolExecutor(1) as fresh:
                searches, seconds, peak_mb = fresh.submit(measure, methods, tasks, folder / str(tasks)).result()
            print(f"{searches:,} searches ({methods} methods, {tasks} tasks): {seconds:.1f} s, {peak_mb:.0f} MB")
            times.append(seconds)
        print(f"Ten times the searches take {times[1] / times[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
