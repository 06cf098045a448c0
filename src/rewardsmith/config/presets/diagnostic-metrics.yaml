format: 1
summary: A control for diagnostic. The model gets the statistics, but no names of faults.
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - Every departure of diagnostic also applies.
extends: diagnostic
choices:
  feedback.diagnosis: metrics
