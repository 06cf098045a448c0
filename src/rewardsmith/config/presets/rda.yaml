format: 1
summary: A judge rates subtasks from frames, and each round's training starts from the best policy so far.
paper: RDA (arXiv 2606.01672)
departures:
  - Only the actor carries over between rounds.
  - The judge sees 2 episodes of 8 frames, not 3 of 20.
  - The model sees the code that reads the fields, not the environment's source.
choices:
  train.learner: ppo
  generate.context: source
  train.warm_start: true
  evaluate.fitness: subtasks
  judge.components: true
  feedback.components: false
  feedback.subtasks: true
published: {search.candidates: 8, search.rounds: 5, judge.rollouts: 3, judge.frames: 20}
