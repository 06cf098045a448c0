format: 1
summary: Monte Carlo tree search over rewards, with five kinds of edit.
paper: RF-Agent (deng-ai-lab/RF-Agent)
departures:
  - Node values are scaled to the range of fitness seen. A failed child counts as a visit instead of scoring 0.
  - The kinds of edit take turns, so rounds can have any size. Exploration decays as in RF-Agent's code, not its paper.
  - The model rates its reward in the same reply that writes it.
choices:
  train.learner: ppo
  generate.context: source
  generate.design_thought: true
  generate.redescribe: true
  verify.repair: trace
  select.strategy: tree
published: {search.first_round: 6, search.candidates: 8, search.rounds: 11, select.horizon: 80, verify.attempts: 8}
