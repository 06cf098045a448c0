format: 1
summary: Evolves separate populations (islands) of rewards by mutation and crossover.
paper: REvolve Auto (RishiHazra/Revolve)
departures:
  - There are two islands, not 13. Fitness is scaled to between 0 and 1 before parents are drawn.
  - Up to a third of a round refills empty islands. The best candidate ever wins, even if it has left its island.
choices:
  train.learner: ppo
  verify.repair: resample
  evaluate.fitness: task
  select.strategy: islands
published: {search.candidates: 16, search.rounds: 7, select.islands: 13, verify.attempts: 10}
