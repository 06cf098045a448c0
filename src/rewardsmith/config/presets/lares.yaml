format: 1
summary: SAC agents share one replay buffer, relabelled under each reward. Elites stay, and the rest are rewritten.
paper: LaRes (yeshenpy/LaRes)
departures:
  - A round's candidates spend `train.steps` together. The winning reward is confirmed alone, from scratch.
  - Thompson sampling has a true sliding window of 50 episodes, and every agent acts once before it begins.
  - Where episodes can end early, a new reward takes the elite's deviation but not its mean.
  - Without a success test, an episode succeeds if it beats the median of the latest 50.
choices:
  search.candidates: 5
  verify.repair: resample
  train.learner: sac
  train.planner: shared_replay
  train.warm_start: true
  evaluate.fitness: task
  select.strategy: elites
published: {search.rounds: 5, evaluate.episodes: 20}
