"""Compiled inner loops. They check nothing: input is validated at the public boundary."""
