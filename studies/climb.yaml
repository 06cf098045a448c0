# rewardsmith climb studies/climb.yaml
format: 1
start: eureka
trials: 5
# Tasks and steps at which the start is neither lost nor perfect.
tasks:
  - metaworld/window-close
  - metaworld/window-open
  - metaworld/dial-turn
  - metaworld/plate-slide
  - metaworld/faucet-close
  - metaworld/handle-press
seeds: [0, 1]
held_out:
  tasks:
    - metaworld/door-lock
    - metaworld/door-unlock
    - metaworld/faucet-open
    - metaworld/drawer-open
    - metaworld/button-press-topdown
    - metaworld/plate-slide-back
  seeds: [100, 101, 102, 103, 104, 105]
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
# The ablation bounds the gain of every choice of the search at 0.08, so this tries its best one and two of other kinds.
space:
  select.keep_incumbent: [false, true]
  train.options.updates_per_decision: [0.5, 1.5]
  shape:  # the candidates follow, to fill the budget
    - {search.rounds: 3, train.seeds: 1, evaluate.fitness: task_peak}
    - {search.rounds: 1, train.seeds: 3, evaluate.fitness: task}
try_first: {select.keep_incumbent: true}
