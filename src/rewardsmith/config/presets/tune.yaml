format: 1
summary: Changes only the weights of your own reward, and says which components it needs. `rewardsmith tune` runs it.
paper: none, it is our own
departures: []
extends: racing
choices:
  search.first_round: 3
  search.candidates: 3
  generate.proposer: tuner
  train.planner: single
  train.steer: false
  select.strategy: fixed_weights
  select.keep_incumbent: false
  report.baselines: false
