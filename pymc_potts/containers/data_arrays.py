"""xarray's ``DataArray``, which is a raster if it follows rioxarray's conventions."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_potts.aliases import MAX_CLASSES
from pymc_potts.containers.axes import Axis
from pymc_potts.containers.labelled import Labelled, Raster
from pymc_potts.containers.reading import Adapter, declared_fills, read

_BAND = "band"


class DataArrayAdapter(Adapter, name="xarray"):
    """Keeps the dimensions and coordinates, and a raster's CRS and value for no data."""

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "indexes") and hasattr(kind, "variable")

    def read(self, container: Any, name: str) -> Labelled:
        return replace(
            read(_without_transparent(container).data, name),
            container=self.name,
            axes=tuple(Axis(dim, container.indexes.get(dim)) for dim in container.dims),
            coords={key: coordinate.variable for key, coordinate in container.coords.items()},
            fills=declared_fills(container),
            raster=_raster_of(container),
            band_dim=_BAND,
        )

    def wrap(self, result: Labelled) -> Any:
        import xarray

        array = xarray.DataArray(result.values, result.coords, result.dims)
        if result.raster is None:
            return array
        fill: float = np.nan
        if array.dtype.kind == "i":
            fill, labels = _no_label(result.raster), array.data.astype(np.int32)
            array = array.copy(data=np.where(labels < 0, np.int32(fill), labels))
        array.encoding["grid_mapping"] = result.raster.grid_mapping
        return array.assign_attrs(_FillValue=fill)


def _raster_of(array: Any) -> Raster | None:
    name = array.encoding.get("grid_mapping") or array.attrs.get("grid_mapping") or "spatial_ref"
    if name not in array.coords:
        return None
    fill = array.encoding.get("_FillValue")
    return Raster(name, np.nan if fill is None else float(fill))


def _no_label(raster: Raster) -> int:
    """Give the label of a pixel with no data: the raster's own, if no class could have it."""
    fill = raster.fill
    is_usable = abs(fill) < 2**31 and fill.is_integer() and not 0 <= fill < MAX_CLASSES
    return int(fill) if is_usable else -1


def _without_transparent(array: Any) -> Any:
    """Make a raster's transparent pixels missing, if its file has an alpha band.

    The others become opaque, so that a soft edge is no class. A Dask array stays lazy.
    """
    if (band := _alpha_band(array)) is None:
        return array
    is_visible = array.sel(band=band, drop=True) > 0
    opaque = 65535 if array.encoding["rasterio_dtype"] == "uint16" else 255
    return array.where(array[_BAND] != band, opaque).where(is_visible)


def _alpha_band(array: Any) -> int | None:
    """Ask the file that rioxarray read, since the array does not record it."""
    if not {"rasterio_dtype", "source"} <= array.encoding.keys() or array.sizes.get(_BAND, 0) < 2:
        return None
    import rasterio

    with suppress(OSError), rasterio.open(array.encoding["source"]) as file:  # It may be gone.
        kinds = dict(zip(file.indexes, file.colorinterp, strict=True))
        bands = [band for band in array[_BAND].values.tolist() if band in kinds]
        return next((band for band in bands if kinds[band].name == "alpha"), None)
    return None
