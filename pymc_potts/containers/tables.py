"""pandas's ``Series`` and ``DataFrame``, and AnnData, which holds several tables."""

from typing import Any

import numpy as np

from pymc_potts.containers.axes import Axis
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import Adapter, declared_fills


class PandasAdapter(Adapter, name="pandas"):
    """Keeps the index and the columns."""

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "iloc") and hasattr(kind, "to_numpy")

    def read(self, container: Any, name: str) -> Labelled:
        values = container.to_numpy()
        if values.dtype.kind == "O":  # pandas marks missing values in more ways than NaN.
            values = container.astype(object).to_numpy(na_value=np.nan)
        columns = container.axes[1] if container.ndim == 2 else ()
        return Labelled(
            values,
            container=self.name,
            axes=tuple(Axis(None, index) for index in container.axes),
            fills=declared_fills(container),
            is_table=not all(str(column).isdigit() for column in columns),
        )

    def wrap(self, result: Labelled) -> Any:
        import pandas

        if result.ndim > 2:
            return result.values
        kind = pandas.Series if result.ndim == 1 else pandas.DataFrame
        return kind(result.values, *(axis.index for axis in result.axes))


class AnnDataAdapter(Adapter, name="anndata"):
    """Refuses to guess which matrix is meant."""

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "obsm")

    def read(self, container: Any, name: str) -> Labelled:
        raise TypeError(
            f"{name} is an AnnData object, which holds several matrices. Choose one, and give its "
            "graph: pp.fit_em(adata.obsm['X_pca'], n_classes, "
            "graph=pp.Graph.from_points(adata.obsm['spatial'])). For counts, pass adata.X with "
            "emission='negative-binomial'."
        )
