"""What happens before a search's first round: checks, an estimate, and each stage's plan. Start at `configure`."""
