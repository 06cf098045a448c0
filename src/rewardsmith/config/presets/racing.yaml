format: 1
summary: Races each round's candidates, skips near-duplicates, and prefers the reward that succeeds soonest and stays there.
paper: none, it is our own. Successive halving is Karnin, Koren and Somekh's (ICML 2013)
departures: []
choices:
  train.planner: race
  train.skip_within: 0.03
  evaluate.fitness: task_mean
  select.keep_incumbent: true
