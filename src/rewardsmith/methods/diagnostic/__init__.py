"""Diagnostic-driven refinement (arXiv 2605.28918). Adds `feedback.diagnosis`, which names a trained reward's faults."""
