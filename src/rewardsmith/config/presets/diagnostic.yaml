format: 1
summary: Trains briefly, then tells the model which of three common faults the reward has.
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - The thresholds for the faults are ours. The brief training is a third of a full one, not a sixth.
  - The reward replaces the environment's instead of adding to it. The best candidate wins, not the last.
choices:
  train.learner: ppo
  search.candidates: 1
  verify.repair: trace
  train.probe_share: 0.333
  evaluate.fitness: task
  feedback.components: false
  feedback.diagnosis: labels
published: {search.rounds: 3, train.probe_share: 0.167}
