format: 1
summary: Builds a reward from a small library of terms, and maximises it with a planner instead of RL.
paper: Language to Rewards (google-deepmind/language_to_reward_2023)
departures:
  - One library serves every task, instead of one for each robot.
  - Our sampling planner replaces MuJoCo MPC, and replans every 0.1 s instead of every step.
  - Invalid calls go back to the model with the error. No person approves the code.
  - Planning is slow, so confirmation uses one seed, ten episodes and no baselines.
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
