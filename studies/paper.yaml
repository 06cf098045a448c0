# The protocol of BIRD (arXiv 2610.04364) on Meta-World and Gym MuJoCo. It needs a cluster's worth of time:
#   rewardsmith compare studies/paper.yaml --dry-run -S model.name=... -S judge.name=...
# As there, CARD has 5 rounds of one candidate, RF-Agent trains 6, 8, 8, 8 and 8, and the others train 40.
format: 1
methods: [eureka, rda, card, rf-agent, revolve, r-star, era-u, era-s]
tasks:
  - metaworld/reach
  - metaworld/push
  - metaworld/pick-place
  - metaworld/door-open
  - metaworld/drawer-open
  - metaworld/drawer-close
  - metaworld/button-press-topdown
  - metaworld/peg-insert-side
  - metaworld/window-open
  - metaworld/window-close
  - mujoco/half-cheetah
  - mujoco/hopper
  - mujoco/swimmer
  - mujoco/inverted-pendulum
  - mujoco/reacher
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
rounds: 5
candidates: 8
match_budgets: false
settings:
  search.constants: published
  select.horizon: 38
  generate.proposer: model
  train.learner: ppo
  train.steps: 1_000_000
  train.profile: standard
  evaluate.success_at: share
  # These three are this project's defaults, not the paper's.
  evaluate.episodes: 10
  report.confirm_seeds: 3
  report.episodes: 20
