# rewardsmith ablate studies/ablate.yaml
format: 1
baselines: [eureka, best-of-n]
choices:  # each later value is compared with the first
  train.checkpoint: [last, peak_reward]
  evaluate.fitness: [task_peak, task]
  train.warm_start: [false, true]
  generate.history: [1, 2]  # these two are skipped unless model.name is set
  feedback.summarise: [false, true]
tasks: [minigrid/door-key-5x5, mujoco/inverted-pendulum, metaworld/drawer-close]
seeds: [0, 1, 2]
rounds: 3
candidates: 3
sweep: [1, 3, 9]  # the same nine candidates in so many rounds
settings:
  train.steps: 3072
  evaluate.episodes: 4
  report.confirm_seeds: 2
  report.episodes: 8
