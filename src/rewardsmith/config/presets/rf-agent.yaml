format: 1
summary: Monte Carlo tree search over rewards, with five kinds of edit and an idea before the code.
paper: RF-Agent (deng-ai-lab/RF-Agent)
departures:
  - Values are scaled by the range of fitness seen, and a failed child is a visit, not a node that scores 0.
  - The eight operators take turns across rounds of any size. The schedules follow its code, not its paper.
  - The self-rating comes in the same reply, and the idea is not rewritten from the working code.
choices:
  generate.context: source
  generate.design_thought: true
  verify.repair: trace
  select.strategy: tree
published: {search.candidates: 8, search.rounds: 11, select.horizon: 80, verify.attempts: 9}
