# rewardsmith ablate studies/ablate-limits.yaml
# Screens the parts of `racing`, and BIRD's checkpoint rule, by the graded score on tasks with requirements.
format: 1
baselines: [eureka]
choices:
  train.steer: [false, true]
  train.planner: [single, race]
  evaluate.fitness: [task_peak, task]
  feedback.findings: [false, true]
  select.keep_incumbent: [false, true]
  train.warm_start: [false, true]
  train.checkpoint: [last, peak_evaluation]
tasks: [quadruped/walk, limits/hopper, limits/ant, limits/drawer-open]
effect: 0.15
rounds: 3
candidates: 2
sweep: []
parallel: 2
settings:
  train.learner: auto
  train.steps: 30_000
  evaluate.episodes: 4
  report.confirm_seeds: 1
  report.episodes: 10
  report.baselines: false
