"""Trains a policy on one reward. Read `job` first: it builds a training, and runs its loop until it stops.

`environments` is what a learner sees of the task, and `learner` is what a learner must offer. The built-in ones are in
`learners/`. `schedulers/` decide how the candidates of a round share their steps.
"""
