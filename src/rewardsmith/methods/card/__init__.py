"""CARD (ShengjieSun419/CARD). Adds the screen `success_order`, which skips rewards that pay failures over successes."""
