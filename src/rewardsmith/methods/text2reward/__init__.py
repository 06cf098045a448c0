"""Text2Reward (xlang-ai/text2reward). Adds `generate.examples`, which shows the model rewards for similar tasks."""
