format: 1
summary: Races each round's candidates, skips near-duplicates, and selects on success on unseen starts.
paper: none, it is our own. Successive halving is Karnin, Koren and Somekh's (ICML 2013)
departures: []
choices:
  generate.context: source
  verify.repair: trace
  train.planner: race
  train.skip_within: 0.03
  evaluate.fitness: task
  select.keep_incumbent: true
published: {}
