"""Find the best mode: starts, splits and merges, and how well a fit predicts."""
