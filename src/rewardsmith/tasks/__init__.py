"""What a task is: `task.Task` and its `fields`, the `scoring` rule, and the checks that name a user's mistakes.

`sim` steps a task, `loading` finds and fingerprints one, `suites` holds the built-in ones, and `video` films them.
"""
