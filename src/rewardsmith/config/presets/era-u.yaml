format: 1
summary: RDA with finer scores, a design idea first and the peak checkpoint. It never sees the task's score.
paper: ERA-U, in BIRD (arXiv 2610.04364)
departures:
  - Those of rda.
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
