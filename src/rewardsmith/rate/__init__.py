"""The local pages on which people rate a search's policies blind, or watch them. Start at `server`."""
