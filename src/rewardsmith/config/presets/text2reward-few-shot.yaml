format: 1
summary: Text2Reward, shown a worked reward of the most similar other task.
paper: Text2Reward, few-shot (xlang-ai/text2reward)
departures:
  - Retrieval is by TF-IDF, not embeddings, and the examples are model-written, not an expert's.
extends: text2reward
choices:
  generate.examples: 1
