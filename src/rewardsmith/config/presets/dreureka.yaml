format: 1
summary: Eureka with a safety instruction, followed by training with randomised physics.
paper: DrEureka (eureka-research/DrEureka)
extends: eureka
departures:
  - Every departure of eureka also applies.
  - It scales friction, mass, motors and damping for the whole model, and never to 0. The paper lists parameters for each robot.
  - A physics value is in bounds if the policy keeps 80% of its score.
  - Held-out simulated physics replaces the real robot.
  - Without a model, there is no safety instruction and the ranges are random.
choices:
  generate.safety: true
  report.randomisations: 3
published: {report.randomisations: 16}
