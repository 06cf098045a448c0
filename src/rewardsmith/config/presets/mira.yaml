format: 1
summary: A network learns to weigh the reward's factors by the task's outcomes. Only a pathology prompts an edit.
paper: MIRA (Systems 13(12):1124)
departures:
  - Only the abstract is known. The network, its loss, the pathologies and their thresholds are ours, and so is PPO.
  - The winner is confirmed from scratch with its combination frozen, which is the form that is exported.
choices:
  train.learner: ppo
  search.candidates: 1
  verify.repair: trace
  train.combine: learned
  train.warm_start: true
  evaluate.fitness: task
  select.strategy: on_fault
