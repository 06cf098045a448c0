"""Whether `quick` and `standard` rank a dozen grammar rewards for window-open alike.

python benchmarks/profile_ranks.py
"""

from pathlib import Path

from common import job
from scipy.stats import spearmanr

from rewardsmith import api
from rewardsmith.search.execution.jobs import rollout_job, score_all, train_all
from rewardsmith.search.execution.resources import Resources
from rewardsmith.store.workspace import Workspace

TASK, STANDARD_STEPS = "metaworld/window-open", 120_000
SEARCH = {"train.planner": "single", "train.skip_within": 0, "report.baselines": False, "report.audit": False}

summary = api.run(out := "runs/racing/whole-0", {"method": "racing"} | SEARCH, report=False, track=False)
members = Workspace.finished(Path(out)).state(2).members
quick = {c.id: c.benchmark_score for c in summary.candidates if c.id in members and c.status == "trained"}
jobs = {id: job(TASK, STANDARD_STEPS, 0, reward=members[id].code, profile="standard")[0] for id in quick}
info, resources = job(TASK, 1, 0)[1], Resources()
trained = train_all(jobs, info, resources)
scorings = {id: rollout_job(jobs[id], timed.result.policy, 0, 10, "select") for id, timed in trained.items()}
standard = {id: rollouts.benchmark.score for id, rollouts in score_all(scorings, info, resources).items()}
print(quick, standard, spearmanr(list(quick.values()), list(standard.values())), sep="\n")
