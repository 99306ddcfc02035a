"""Likelihood families and the options that wrap them. ``spec`` finds each file by itself."""
