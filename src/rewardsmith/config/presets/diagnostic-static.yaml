format: 1
summary: A control for diagnostic, with its figures and every known fault, but none singled out.
paper: Diagnostic-driven refinement (arXiv 2605.28918)
departures:
  - Those of diagnostic.
extends: diagnostic
choices:
  feedback.diagnosis: taxonomy
