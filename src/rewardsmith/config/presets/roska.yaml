format: 1
summary: Each reward starts from a blend of the best policy and fresh weights, at a ratio found by probing.
paper: ROSKA (arXiv 2412.13492)
departures:
  - Only the actor is blended. The critic and the exploration noise start afresh.
  - A probe is rated by the task's score in its last training episodes, or by its own return if all probes tie.
  - The winning reward is confirmed from scratch, without the chain of policies that led to it.
choices:
  train.learner: ppo
  generate.context: source
  generate.reflection: true
  train.planner: blend
  train.warm_start: true
  evaluate.fitness: task
  select.keep_incumbent: true
published: {search.candidates: 6, search.rounds: 5}
