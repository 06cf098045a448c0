format: 1
summary: One chain of revisions. A reward that ranks stored failures above successes is not trained.
paper: CARD (ShengjieSun419/CARD)
departures:
  - Returns are undiscounted means per step, as in its code.
  - The store gains each policy's 10 evaluation episodes, not 100.
  - The last trained reward is returned, never an untrained one.
choices:
  train.learner: ppo
  search.candidates: 1
  generate.context: class
  generate.history: 1000
  verify.repair: resample
  verify.screen: success_order
  evaluate.fitness: none
  feedback.trajectories: true
  select.final: last
published: {search.rounds: 3, verify.attempts: 9}
