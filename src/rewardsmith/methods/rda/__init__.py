"""RDA (arXiv 2606.01672), on which ERA builds.

Adds `feedback.subtasks` and the evaluator `subtasks`: a judge splits the goal into steps, and scores policies on each.
"""
