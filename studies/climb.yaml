# rewardsmith climb studies/climb.yaml
format: 1
start: eureka
trials: 12
tasks: [minigrid/door-key-5x5, mujoco/inverted-pendulum]
seeds: [0, 1, 2]
held_out:
  tasks: [mujoco/hopper]
  seeds: [100, 101, 102, 103, 104, 105]
# Every search may train for rounds x candidates x train.steps.
rounds: 3
candidates: 3
settings:
  train.steps: 3072
  evaluate.episodes: 4
  report.confirm_seeds: 2
  report.episodes: 8
space:  # without it, a default space is climbed
  train.checkpoint: [last, peak_reward]
  evaluate.fitness: [task_peak, task]
  train.warm_start: [false, true]
  select.strategy: [greedy, independent, islands, tree, map_elites]
  select.keep_incumbent: [false, true]
  generate.splice_share: [0, 0.5]
  search.schedule: [constant, taper, ramp]
  verify.screen: [none, success_order]
  feedback.diagnosis: [none, labels]
  train.probe_share: [1, 0.5]
  train.gate_share: [1, 0.75, 0.5]
  # These four are left out unless model.name is set.
  generate.history: [1, 2]
  generate.design_thought: [false, true]
  feedback.summarise: [false, true]
  verify.repair: [none, trace]
