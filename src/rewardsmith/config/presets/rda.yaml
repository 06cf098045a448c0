format: 1
summary: A vision model scores subtasks from frames; the best policy is the next round's start.
paper: RDA (arXiv 2606.01672)
departures:
  - Only the actor is inherited.
  - The judge sees 2 episodes of 8 frames (published, 3 of 20).
  - The model sees how the fields are read, not the environment's source.
choices:
  train.learner: ppo
  generate.context: source
  train.warm_start: true
  evaluate.fitness: subtasks
  judge.components: true
  feedback.components: false
  feedback.subtasks: true
published: {search.candidates: 8, search.rounds: 5, judge.rollouts: 3, judge.frames: 20}
