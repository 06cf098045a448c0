format: 1
summary: Short probes, whose faults are named in the feedback (flooding, misunderstood fields, weak shaping).
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - The thresholds are ours. A probe is a third of the full training, not a sixth.
  - The reward stands alone, and is not added to the environment's. The best probe wins, not the last.
choices:
  train.learner: ppo
  search.candidates: 1
  verify.repair: trace
  train.probe_share: 0.333
  evaluate.fitness: task
  feedback.components: false
  feedback.diagnosis: labels
published: {search.rounds: 3, train.probe_share: 0.167}
