"""Where fits and chains start."""
