format: 1
summary: RDA with finer ratings, a written design before the code, and each training's best checkpoint.
paper: ERA-U, in BIRD (arXiv 2610.04364)
departures:
  - Every departure of rda also applies.
extends: rda
choices:
  generate.design_thought: true
  generate.redescribe: true
  train.checkpoint: peak_evaluation
  judge.scale: continuous
  judge.repeats: 2
  judge.states: true
  select.keep_incumbent: true
  select.final: last
