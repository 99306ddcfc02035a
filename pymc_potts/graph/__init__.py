"""Who neighbours whom: constructors, colouring and memory layout."""

from pymc_potts.graph.graph import Graph

__all__ = ["Graph"]
