format: 1
summary: REvolve with your own pairwise preferences, turned into Elo ratings, as fitness.
paper: REvolve (RishiHazra/Revolve)
departures:
  - Every departure of revolve also applies.
  - You give your reason in words, not tags. Set judge.name to let a model rate instead.
extends: revolve
choices:
  judge.name: human
  evaluate.fitness: preferences
  evaluate.ranking: elo
