"""Reading results: summaries, relabelling, comparison and plots."""
