"""Users' containers, in and out again. Each has an adapter in a file of its own."""
