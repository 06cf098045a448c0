"""What follows the last round: confirming and auditing the winner, and writing the summary."""
