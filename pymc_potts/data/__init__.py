"""Users' containers in, and out again."""
