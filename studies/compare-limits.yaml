# rewardsmith compare studies/compare-limits.yaml
# Is the default ahead of best-of-n, by the graded score on tasks with requirements?
format: 1
methods: [racing]
# The tasks and settings of ablate-limits.yaml, so that the two share their trainings.
tasks: [quadruped/walk, limits/hopper, limits/ant, limits/drawer-open]
effect: 0.15
rounds: 3
candidates: 2
parallel: 2
settings:
  train.learner: auto
  train.steps: 30_000
  evaluate.episodes: 4
  report.confirm_seeds: 1
  report.episodes: 10
  report.baselines: false
