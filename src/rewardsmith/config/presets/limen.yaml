format: 1
summary: Evolves the observation and the reward together, in a MAP-Elites archive.
paper: LIMEN (Lossfunk/LIMEN)
departures:
  - Each candidate is trained on one seed, not three.
  - The short screening run is the first 60% of that training. A candidate that stops there is still scored.
  - The archive has 5 x 5 cells, as in LIMEN's code, and parents are drawn as in its paper. There are two islands, not three.
choices:
  train.learner: ppo
  search.candidates: 2
  search.rounds: 5
  generate.context: class
  generate.observation: true
  verify.repair: trace
  verify.attempts: 1
  train.gate_share: 0.6
  evaluate.fitness: task
  select.strategy: map_elites
published: {search.candidates: 1, search.rounds: 30, select.islands: 3, train.seeds: 3, evaluate.episodes: 50}
