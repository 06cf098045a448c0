format: 1
summary: Refines each round's best reward, with its components' training curves as feedback.
paper: Eureka (eureka-research/Eureka)
departures:
  - The model sees how the fields are read, not the environment's source.
  - One search, where the paper takes the best of five. For that, set search.rounds=25 and search.restart_every=5.
  - A crash is a status, not a score of -10000.
  - Equal peaks go to the higher mean of the curve before they go to the first.
choices:
  train.learner: ppo
  generate.context: source
  generate.reflection: true
published: {search.candidates: 16, search.rounds: 5}
