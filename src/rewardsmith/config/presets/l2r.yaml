format: 1
summary: A description, then calls to a small reward API, solved by planning on the MuJoCo model. Nothing is learned.
paper: Language to Rewards (google-deepmind/language_to_reward_2023)
departures:
  - One API over any task's fields, not one written for each robot.
  - Our own predictive sampling stands in for MuJoCo MPC, and replans every 0.1 s, not every step.
  - Refused calls are repaired from the error. No person approves the code.
  - Planning is costly, so the winner is confirmed on one seed and ten starts, without baselines.
choices:
  search.candidates: 1
  search.rounds: 1
  generate.reward_api: true
  verify.repair: trace
  train.learner: mpc
  train.steps: 15000
  evaluate.fitness: none
  evaluate.episodes: 2
  feedback.components: false
  select.final: last
  report.confirm_seeds: 1
  report.episodes: 10
  report.baselines: false
