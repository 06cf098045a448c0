format: 1
summary: Stops weak candidates early, diagnoses why policies fail, and ends once a reward solves the task.
paper: none, it is our own. Successive halving is Karnin, Koren and Somekh's (ICML 2013)
departures: []
choices:
  search.stop_when_solved: true
  train.planner: race
  train.max_steps: 120000
  train.max_steps_with_requirements: 300000
  train.steer: true
  evaluate.fitness: task
  feedback.findings: true
  select.keep_incumbent: true
