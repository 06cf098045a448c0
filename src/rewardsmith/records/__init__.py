"""The frozen, typed records that stages pass to each other and that a search stores as JSON."""
