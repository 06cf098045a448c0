format: 1
summary: Tries every reward on a grid with tabular Q-learning, and keeps the one whose agent does best over its whole life.
paper: Optimal Reward Search (Singh et al., 2009)
departures:
  - The paper's grid is unpublished. Ours has 4 levels for each number; the published budget goes on to 7 and part of an 8th.
  - Every reward learns with alpha 0.1 and epsilon 0.1, not with its own best pair, and is rated on one life.
  - Walls, food and water stay in one layout of ours, and the agent is put in a random cell every 500 steps.
choices:
  search.candidates: 252
  search.rounds: 1
  generate.proposer: grid
  train.learner: q-learning
  train.planner: lockstep
  train.steps: 75000
  evaluate.fitness: task_mean
  evaluate.episodes: 1
published: {search.candidates: 3240}
