"""What makes a DataArray a georeferenced raster, in the conventions that rioxarray follows."""

from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import MAX_CLASSES, Array


class Raster(NamedTuple):
    """A raster's record of its CRS, and its own value for no data."""

    grid_mapping: str  # the coordinate that holds the CRS
    fill: float

    @classmethod
    def of(cls, y: Any, fills: Array) -> "Raster | None":
        """Read a DataArray, which may have no CRS."""
        name = y.encoding.get("grid_mapping") or y.attrs.get("grid_mapping") or "spatial_ref"
        declared = [*fills[np.isfinite(fills)], y.encoding.get("_FillValue"), np.nan]
        return (
            cls(name, float(next(each for each in declared if each is not None)))
            if name in y.coords
            else None
        )

    @property
    def no_label(self) -> int:
        """The label of a pixel with no data: the raster's own, if no class could have it."""
        fits = (
            abs(self.fill) < 2**31 and self.fill.is_integer() and not 0 <= self.fill < MAX_CLASSES
        )
        return int(self.fill) if fits else -1

    def mark(self, result: Any) -> Any:
        """Give a result this CRS and a value for no data, which replaces negative labels."""
        if result.dtype.kind == "i":
            labels = result.data.astype(np.int32)
            result = result.copy(data=np.where(labels < 0, np.int32(self.no_label), labels))
        result.encoding["grid_mapping"] = self.grid_mapping
        return result.assign_attrs(_FillValue=np.nan if result.dtype.kind == "f" else self.no_label)
