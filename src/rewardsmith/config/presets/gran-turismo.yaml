format: 1
summary: A judge compares policies in pairs. Only rewards that agree with its earlier choices are trained.
paper: Gran Turismo (arXiv 2511.02094)
departures:
  - The learner is not QR-SAC, and the winner's replay buffer is not reused.
  - The judge sees a few frames, not a clip. Each pair is shown in both orders, and conflicting answers are a tie.
choices:
  train.learner: ppo
  generate.context: class
  generate.design_thought: true
  generate.history: 1000
  verify.repair: trace
  verify.screen: alignment
  evaluate.fitness: preferences
  judge.states: true
  feedback.review: true
  select.final: last
published: {search.candidates: 10, search.rounds: 4}
