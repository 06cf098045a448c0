format: 1
summary: Text2Reward, with an example reward from the most similar other task.
paper: Text2Reward, few-shot (xlang-ai/text2reward)
departures:
  - Similar tasks are found by TF-IDF, not embeddings. The examples are model-written, not an expert's.
extends: text2reward
choices:
  generate.examples: 1
