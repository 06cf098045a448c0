format: 1
start: eureka
trials: 5
tasks:
- metaworld/window-close
- metaworld/window-open
- metaworld/dial-turn
- metaworld/plate-slide
- metaworld/faucet-close
- metaworld/handle-press
seeds:
- 0
- 1
held_out:
  tasks: []
rounds: 3
candidates: 3
match_budgets: true
graded: true
deviation: 0.23
settings:
  train.steps: 4000
  evaluate.episodes: 2
  report.confirm_seeds: 2
  report.episodes: 4
  report.audit: false
  report.video: false
  train.learner: auto
  evaluate.success_at: share
  report.baselines: false
  report.distances: false
space:
  select.keep_incumbent:
  - false
  - true
  generate.splice_share:
  - 0.0
  - 0.5
  verify.screen:
  - none
  - success_order
  search.schedule:
  - constant
  - taper
try_first:
  select.keep_incumbent: true
