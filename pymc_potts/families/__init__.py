"""Likelihood families. Each is one file, which ``registry`` finds by itself."""
