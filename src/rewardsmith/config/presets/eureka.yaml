format: 1
summary: Each round's best reward is refined, with its components' training curves as feedback.
paper: Eureka (Ma et al., 2023)
departures:
  - The model sees how the fields are read, not the environment's source.
  - Equal peaks go to the higher mean of the curve before they go to the first.
choices:
  generate.context: source
published: {search.candidates: 16, search.rounds: 5}
