# rewardsmith compare studies/compare.yaml
format: 1
methods: [eureka, rf-agent, card]  # best-of-n, sparse and reference are always added
tasks: [minigrid/door-key-5x5, mujoco/inverted-pendulum]
seeds: [0, 1, 2, 3, 4, 5]
# Every search may train for rounds x candidates x train.steps. CARD's one chain gets nine rounds.
rounds: 3
candidates: 3
settings:
  train.steps: 3072
  evaluate.episodes: 4
  report.confirm_seeds: 2
  report.episodes: 8
