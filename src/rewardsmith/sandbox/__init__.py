"""Runs reward code in a child process that has no files, network or credentials.

Start with `program.Program`. In the parent, `source` applies the static rules, and `process` starts a child and
talks to it in the format of `wire`. In the child, `child` answers requests once `confine` has restricted it.
"""
