"""The area of a pixel or the volume of a voxel, where the data's container tells it."""

import re
from typing import NamedTuple

import numpy as np

from pymc_potts.containers.frame import Frame
from pymc_potts.graph import Graph

SITE_MEASURES = ("area", "volume")


class SiteSize(NamedTuple):
    """The size of every site."""

    measure: str  # "area", in a raster's map units, or "volume", in a scan's
    size: float


def site_size_of(frame: Frame, graph: Graph) -> SiteSize | None:
    """Give the size that all the sites share. Degrees measure no area, so they give none."""
    if graph.parts:
        frames = frame.parts or [Frame()] * len(graph.parts)
        sizes = set(map(site_size_of, frames, graph.parts))
        return sizes.pop() if len(sizes) == 1 else None
    affine = graph.places.affine if frame.affine is None else frame.affine
    if affine is not None:
        return SiteSize("volume", float(abs(np.linalg.det(affine[:3, :3]))))
    if frame.raster is None or len(frame.dims) != 2 or not set(frame.dims) <= frame.coords.keys():
        return None
    crs = frame.coords[frame.raster.grid_mapping].attrs.get("crs_wkt", "")
    steps = [np.diff(frame.coords[dim].values) for dim in frame.dims]
    is_regular = all(step.size and np.allclose(step, step[0]) for step in steps)
    if not is_regular or not re.search(r"PROJC(R?)S\[", crs):
        return None
    return SiteSize("area", float(abs(steps[0][0] * steps[1][0])))
