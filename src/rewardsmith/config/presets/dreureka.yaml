format: 1
summary: Eureka with a safety instruction, then a sweep of the physics, then training on ranges within the bounds found.
paper: DrEureka (eureka-research/DrEureka)
extends: eureka
departures:
  - Those of eureka.
  - Four multipliers on the whole model (friction, mass, motor, damping), not a list written for each robot.
  - A value passes if the policy keeps 80% of its score. No multiplier is 0.
  - Held-out simulated physics stands in for the real robot.
  - Without a model there is no safety instruction, and ranges are drawn at random within the bounds.
choices:
  generate.safety: true
  report.randomisations: 3
published: {report.randomisations: 16}
