format: 1
summary: Writes one reward, and repairs it until it runs.
paper: Text2Reward, zero-shot (xlang-ai/text2reward)
departures:
  - Fields keep their real names, and the reward has named components.
choices:
  train.learner: ppo
  search.candidates: 1
  search.rounds: 1
  generate.context: class
  verify.repair: trace
  evaluate.fitness: none
  feedback.components: false
  select.final: last
