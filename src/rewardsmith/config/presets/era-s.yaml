format: 1
summary: ERA-U with the task's score as fitness. The judge still writes the feedback.
paper: ERA-S, in BIRD (arXiv 2610.04364)
departures:
  - Every departure of era-u also applies.
  - The model is also told the score, as in every supervised search.
extends: era-u
choices:
  evaluate.fitness: task
