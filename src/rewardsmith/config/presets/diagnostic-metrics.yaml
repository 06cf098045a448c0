format: 1
summary: A control for diagnostic. The model gets the statistics, but no names of faults.
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - Those of diagnostic.
extends: diagnostic
choices:
  feedback.diagnosis: metrics
