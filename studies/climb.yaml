# rewardsmith climb studies/climb.yaml
format: 1
start: eureka
trials: 16  # the start, and each change once
# Tasks and steps at which the start is neither lost nor perfect.
tasks:
  - metaworld/window-close
  - metaworld/window-open
  - metaworld/dial-turn
  - metaworld/plate-slide
  - metaworld/faucet-close
  - metaworld/handle-press
effect: 0.1
held_out:
  tasks:
    - metaworld/door-lock
    - metaworld/door-unlock
    - metaworld/faucet-open
    - metaworld/drawer-open
    - metaworld/button-press-topdown
    - metaworld/plate-slide-back
  seeds: [100, 101, 102, 103, 104]  # enough to detect 0.2
rivals: [racing, best-of-n]
shares: [0.25]
# Every search may train for rounds x candidates x train.steps.
rounds: 3
candidates: 3
parallel: 2
settings:
  train.learner: auto
  train.steps: 4000
  evaluate.success_at: share
  evaluate.episodes: 2
  report.confirm_seeds: 2
  report.episodes: 4
  report.baselines: false
  report.distances: false
space:  # without it, a default space is climbed
  train.checkpoint: [last, peak_reward]
  evaluate.fitness: [task_peak, task]
  select.strategy: [greedy, islands, tree]
  select.keep_incumbent: [false, true]
  train.warm_start: [false, true]
  train.planner: [single, race]
  train.probe_share: [1, 0.5]
  generate.splice_share: [0, 0.5]
  generate.tune_weights: [false, true]
  feedback.findings: [false, true]
  feedback.diagnosis: [none, labels]
  verify.screen: [none, success_order]
  shape:  # the candidates follow, to fill the budget
    - {search.rounds: 1}
    - {search.rounds: 2, train.seeds: 2}
  # These four are left out unless model.name is set.
  generate.history: [1, 2]
  generate.design_thought: [false, true]
  feedback.summarise: [false, true]
  verify.repair: [none, trace]
