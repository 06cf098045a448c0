format: 1
summary: Refines each round's best reward, with its components' training curves as feedback.
paper: Eureka (eureka-research/Eureka)
departures:
  - The model sees the code that reads the fields, not the environment's source.
  - It runs one search, where the paper takes the best of five. For that, set search.rounds=25 and search.restart_every=5.
  - A reward that crashes is marked as failed instead of scoring -10000.
  - Ties in peak score go to the higher mean score.
choices:
  train.learner: ppo
  generate.context: source
  generate.reflection: true
published: {search.candidates: 16, search.rounds: 5}
