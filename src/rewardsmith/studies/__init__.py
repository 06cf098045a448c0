"""Studies: many searches, run to learn which design choices help."""
