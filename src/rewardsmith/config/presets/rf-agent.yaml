format: 1
summary: Monte Carlo tree search over rewards, with five kinds of edit and an idea before the code.
paper: RF-Agent (deng-ai-lab/RF-Agent)
departures:
  - Values are scaled by the range of fitness seen, and a failed child is a visit, not a node that scores 0.
  - The eight operators take turns across rounds of any size. The schedules follow its code, not its paper.
  - The self-rating comes in the same reply.
choices:
  train.learner: ppo
  generate.context: source
  generate.design_thought: true
  generate.redescribe: true
  verify.repair: trace
  select.strategy: tree
published: {search.first_round: 6, search.candidates: 8, search.rounds: 11, select.horizon: 80, verify.attempts: 8}
