"""Settings: their defaults, the methods' presets, reading what the user wrote, and which choices go together."""
