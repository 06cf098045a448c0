"""ROSKA (arXiv 2412.13492). Adds the scheduler `blend`, which starts from a mix of the best policy and new weights."""
