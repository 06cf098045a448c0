format: 1
summary: A network learns to weight the reward's components. The code is edited only when a fault is detected.
paper: MIRA (Systems 13(12):1124)
departures:
  - We had only the paper's abstract. The network, its loss, the faults, their thresholds and the use of PPO are our own design.
  - The winner is confirmed and exported with its network frozen.
choices:
  train.learner: ppo
  search.candidates: 1
  verify.repair: trace
  train.combine: learned
  train.warm_start: true
  evaluate.fitness: task
  select.strategy: on_fault
