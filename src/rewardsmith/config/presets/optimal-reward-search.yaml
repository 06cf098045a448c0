format: 1
summary: Tries every reward on a grid with Q-learning, and keeps the one that scores most during training.
paper: Optimal Reward Search (Singh et al., 2009)
departures:
  - The paper's grid is unpublished. Ours gives each combination of the task's flags one of a few reward levels, and has more levels at a larger budget.
  - Every reward is trained once, with alpha and epsilon at 0.1 instead of tuned for that reward.
  - The gridworld has one fixed layout, and the agent restarts in a random cell every 500 steps.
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
