format: 1
summary: Refines each round's best reward, with its components' training curves as feedback.
paper: Eureka (eureka-research/Eureka)
departures:
  - The model sees how the fields are read, not the environment's source.
  - A crash is a status, not a score of -10000.
  - Equal peaks go to the higher mean of the curve before they go to the first.
choices:
  generate.context: source
published: {search.candidates: 16, search.rounds: 5}
