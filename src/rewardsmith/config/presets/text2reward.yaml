format: 1
summary: One reward from a class-style description, repaired until it runs. No score is used.
paper: Text2Reward, zero-shot (xlang-ai/text2reward)
departures:
  - Fields go by their real names, so none are mapped, and the reward has named components.
choices:
  train.learner: ppo
  search.candidates: 1
  search.rounds: 1
  generate.context: class
  verify.repair: trace
  evaluate.fitness: none
  feedback.components: false
  select.final: last
