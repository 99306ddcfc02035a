"""Arrays that are not all in memory: Dask's lazy ones, and SciPy's sparse ones."""

from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import Adapter


class DaskAdapter(Adapter, name="dask"):
    """Computes nothing."""

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "__dask_graph__") and hasattr(kind, "rechunk")

    def read(self, container: Any, name: str) -> Labelled:
        if np.ma.isMaskedArray(container._meta):  # Most of Dask's functions would drop the mask.
            meta = np.empty((0,) * container.ndim)
            container = container.map_blocks(_unmasked, name, meta=meta)
        return Labelled(container, is_lazy=True)


def _unmasked(block: Array, name: str) -> Array:
    return Labelled(block).floats(name)


class SparseAdapter(Adapter, name="sparse"):
    """Reads a matrix of sites by channels, or of edge weights."""

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "tocsc")

    def read(self, container: Any, name: str) -> Labelled:
        return Labelled(container, is_sparse=True)
