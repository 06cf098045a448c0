# rewardsmith ablate studies/ablate.yaml
# Screens the choices that act without a model, on Meta-World. Two of BIRD's four helpful ones do: the first two here.
format: 1
baselines: [eureka]
choices:  # each later value is compared with the first
  train.checkpoint: [last, peak_reward]
  evaluate.fitness: [task_peak, task]
  select.strategy: [greedy, islands]
  select.keep_incumbent: [false, true]
  train.warm_start: [false, true]
  train.planner: [single, race]
  generate.splice_share: [0, 0.5]
  feedback.findings: [false, true]
  feedback.diagnosis: [none, labels]
  verify.screen: [none, success_order]
  search.schedule: [constant, taper]
  generate.history: [1, 2]  # BIRD's other two are skipped unless model.name is set
  feedback.summarise: [false, true]
# Tasks and steps at which the baseline is neither lost nor perfect.
tasks:
  - metaworld/window-close
  - metaworld/window-open
  - metaworld/dial-turn
  - metaworld/plate-slide
  - metaworld/faucet-close
  - metaworld/handle-press
seeds: [0, 1]
rounds: 3
candidates: 3
sweep: []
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
