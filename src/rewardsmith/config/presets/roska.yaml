format: 1
summary: Starts each training from a blend of the best policy and random weights, at a ratio found by short trials.
paper: ROSKA (arXiv 2412.13492)
departures:
  - Only the actor is blended. The critic and the exploration noise start from scratch.
  - Trials are ranked by their latest training score, and by their return if all tie.
  - The winner is confirmed from scratch, without the policies that led to it.
choices:
  train.learner: ppo
  generate.context: source
  generate.reflection: true
  train.planner: blend
  train.warm_start: true
  evaluate.fitness: task
  select.keep_incumbent: true
published: {search.candidates: 6, search.rounds: 5}
