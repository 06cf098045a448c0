"""Starting points for users: a DVC project (`scaffold`), and a draft task file (`draft`, `robot_draft`)."""
