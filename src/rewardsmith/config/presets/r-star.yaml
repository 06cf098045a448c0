format: 1
summary: Eureka, plus crossover of reward components, and weights fitted to preferences from model-written critics.
paper: R* (ICML 2025)
departures:
  - Every departure of eureka also applies.
  - Round 1 has no crossover or fitting. Each of the paper's modules is one named component.
  - Fitting takes a few Gauss-Newton steps instead of 1,000 iterations, on segments of 10 steps.
extends: eureka
choices:
  generate.splice_share: 0.25
  verify.refit: true
  evaluate.fitness: task
