# rewardsmith climb studies/climb.yaml
format: 1
start: eureka
trials: 12
tasks: [minigrid/door-key-5x5, mujoco/inverted-pendulum]
seeds: [0, 1, 2]
held_out:
  tasks: [metaworld/drawer-close]
  seeds: [100, 101, 102, 103, 104, 105]
# Every search may train for rounds x candidates x train.steps.
rounds: 3
candidates: 3
settings:
  train.steps: 6000
  evaluate.episodes: 4
  report.confirm_seeds: 2
  report.episodes: 8
# No `space`, so the default one is climbed.
