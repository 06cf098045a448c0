# rewardsmith compare studies/compare.yaml
format: 1
# best-of-n, sparse and reference are always added.
methods: [racing, eureka, rf-agent, revolve, r-star, limen, roska, lares, card, text2reward, text2reward-few-shot, diagnostic]
# The climb's tasks and settings, so that the two share their trainings.
tasks:
  - metaworld/window-close
  - metaworld/window-open
  - metaworld/dial-turn
  - metaworld/plate-slide
  - metaworld/faucet-close
  - metaworld/handle-press
effect: 0.15
# Every search may train for rounds x candidates x train.steps. CARD's one chain gets nine rounds.
rounds: 3
candidates: 3
parallel: 2
settings:
  train.learner: auto
  train.steps: 4000
  evaluate.success_at: share
  evaluate.episodes: 2
  report.confirm_seeds: 2
  report.episodes: 4
  report.distances: false
