format: 1
summary: Text2Reward, revised twice from your comments on the policy.
paper: Text2Reward, human feedback (xlang-ai/text2reward)
departures:
  - You see frames of the policy, but no learning curve. Set judge.name to let a model comment.
extends: text2reward
choices:
  search.rounds: 3
  judge.name: human
  generate.history: 1000
  feedback.review: true
