format: 1
summary: Evolves rewards on islands by mutation and crossover, with the task's score as fitness.
paper: REvolve Auto (RishiHazra/Revolve)
departures:
  - Two islands (13 in the paper), and the softmax is over min-max scaled fitness.
  - Up to a third of a round resettles empty islands. The fittest ever wins, even if it left the archive.
choices:
  train.learner: ppo
  verify.repair: resample
  evaluate.fitness: task
  select.strategy: islands
published: {search.candidates: 16, search.rounds: 7, select.islands: 13, verify.attempts: 10}
