format: 1
summary: A control for diagnostic. The model gets the statistics and the same list of faults every time.
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - Every departure of diagnostic also applies.
extends: diagnostic
choices:
  feedback.diagnosis: taxonomy
