format: 1
summary: Revises one reward repeatedly, and skips training if it ranks earlier failures above successes.
paper: CARD (ShengjieSun419/CARD)
departures:
  - Episodes are ranked by mean reward per step, without discounting, as in CARD's code.
  - Each policy adds 10 episodes to that ranking, not 100.
  - The winner is always a reward that was trained.
choices:
  train.learner: ppo
  search.candidates: 1
  generate.context: class
  generate.history: 1000
  verify.repair: resample
  verify.screen: success_order
  evaluate.fitness: none
  feedback.trajectories: true
  select.final: last
published: {search.rounds: 3, verify.attempts: 9}
