format: 1
summary: A control for diagnostic, with its figures but no names for faults.
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - Those of diagnostic.
extends: diagnostic
choices:
  feedback.diagnosis: metrics
