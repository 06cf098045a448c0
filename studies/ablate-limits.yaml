# rewardsmith ablate studies/ablate-limits.yaml
# Screens two of our own mechanisms on tasks with requirements, by the graded score.
format: 1
baselines: [racing]
choices:
  train.planner: [single, race]
  feedback.findings: [false, true]
tasks: [quadruped/walk, quadruped/jump, limits/backflip, limits/drawer-open]
seeds: [0, 1, 2, 3]
rounds: 2
candidates: 2
sweep: []
parallel: 2
settings:
  train.learner: auto
  train.steps: 40_000
  evaluate.episodes: 4
  report.confirm_seeds: 1
  report.episodes: 10
  report.baselines: false
  report.distances: false
