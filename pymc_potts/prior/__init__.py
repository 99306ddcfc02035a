"""The Potts prior: its interaction and field, draws from it, and its normaliser."""
