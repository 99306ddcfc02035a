"""Other libraries' graphs, as sparse matrices of weights with the sites' ids."""

from typing import Any

from pymc_potts.containers.axes import Axis
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import Adapter


class NetworkxAdapter(Adapter, name="networkx"):
    """Nodes named 0 … n−1 keep their numbers, and any others are numbered in order."""

    is_graph = True

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "is_directed")

    def read(self, container: Any, name: str) -> Labelled:
        import networkx

        is_numbered = set(container) == set(range(len(container)))
        nodes = sorted(container) if is_numbered else list(container)
        return _with_ids(networkx.to_scipy_sparse_array(container, nodelist=nodes), nodes)


class PysalAdapter(Adapter, name="libpysal"):
    """Reads both its older weights and its newer graphs."""

    is_graph = True

    def recognises(self, kind: type) -> bool:
        return any(base.__module__.startswith("libpysal.") for base in kind.__mro__)

    def read(self, container: Any, name: str) -> Labelled:
        ids = container.unique_ids if hasattr(container, "unique_ids") else container.id_order
        return _with_ids(container.sparse, ids)


def _with_ids(matrix: Any, ids: Any) -> Labelled:
    import pandas

    axes = () if ids is None else (Axis(None, pandas.Index(ids)),) * 2
    return Labelled(matrix, axes=axes, is_sparse=True)
