format: 1
summary: Trains SAC agents with different rewards on one shared replay buffer, and rewrites the worst rewards.
paper: LaRes (yeshenpy/LaRes)
departures:
  - A round's candidates share `train.steps` between them. The winner is confirmed alone, from scratch.
  - The Thompson sampling that picks which agent acts uses the latest 50 episodes, after each agent has acted once.
  - If episodes can end early, a new reward is rescaled to the best reward's standard deviation, but not shifted to its mean.
  - Without a success test, an episode counts as a success if it beats the median of the latest 50.
choices:
  search.candidates: 5
  verify.repair: resample
  train.learner: sac
  train.planner: shared_replay
  train.warm_start: true
  evaluate.fitness: task
  select.strategy: elites
published: {search.rounds: 5, evaluate.episodes: 20}
