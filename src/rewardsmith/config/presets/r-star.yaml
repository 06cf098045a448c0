format: 1
summary: Eureka, plus children spliced from two parents and numbers fitted to critics' votes.
paper: R* (ICML 2025)
departures:
  - Those of eureka.
  - Round 1 has no splices and no refit. A module is one named component.
  - The fit takes a few Gauss-Newton steps, not 1,000 iterations, on segments of 10 steps.
extends: eureka
choices:
  generate.splice_share: 0.25
  verify.refit: true
  evaluate.fitness: task
