"""The updates of a chain. Each takes a state and returns one."""
