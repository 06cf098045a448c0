# rewardsmith climb studies/climb-limits.yaml
# A climb from eureka on tasks with requirements, by the graded score.
format: 1
start: eureka
trials: 3
tasks: [quadruped/walk, quadruped/jump, limits/drawer-open]
seeds: [0, 1]
held_out:
  tasks: [quadruped/commands, quadruped/trot, limits/walker, limits/window-open]
  seeds: [100, 101, 102, 103]
shares: [0.25]
rounds: 2
candidates: 2
parallel: 2
settings:
  train.learner: auto
  train.steps: 40_000
  evaluate.episodes: 4
  report.confirm_seeds: 1
  report.episodes: 10
  report.baselines: false
  report.distances: false
space:
  train.steer: [false, true]
  evaluate.fitness: [task_peak, task]
