"""The draws of a Potts variable, read a few at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from pymc_potts.aliases import MAX_CLASSES, Array
from pymc_potts.checks import as_indices, check_choice
from pymc_potts.jit import kernel

_LABELS_PER_READ = 2**23


def group(idata: Any, name: str) -> xr.Dataset:
    """Give a group of a result, or an empty dataset if it has none."""
    if not isinstance(idata, xr.DataTree):
        raise TypeError(
            f"Expected the DataTree of pm.sample or pp.sample, got {type(idata).__name__}."
        )
    return idata[name].to_dataset() if name in idata.children else xr.Dataset()


def potts_names(idata: Any) -> list[str]:
    """Name the Potts variables, which the sampler's statistics record."""
    stats, suffix = group(idata, "sample_stats"), "_agreement"
    names = [str(name).removesuffix(suffix) for name in stats if str(name).endswith(suffix)]
    if not names and "z" in group(idata, "posterior"):
        return ["z"]
    return names


def size_names(idata: Any, var_name: str) -> list[str]:
    """Name the statistics that hold the class sizes."""
    stats = group(idata, "sample_stats")
    names = (f"{var_name}_size_{k}" for k in range(MAX_CLASSES))
    return [name for name in names if name in stats]


class LabelDraws:
    """The draws of one Potts variable."""

    def __init__(self, idata: Any, var_name: str) -> None:
        posterior = group(idata, "posterior")
        check_choice(var_name, "variable in the posterior", [str(name) for name in posterior])
        array = posterior[var_name]
        missing = [dim for dim in ("chain", "draw") if dim not in array.dims]
        if missing or array.dims[:2] != ("chain", "draw"):
            array = array.expand_dims(missing).transpose("chain", "draw", ...)
        self.array = array
        self.n_chains, self.n_draws = self.array.shape[:2]
        self.n_sites = math.prod(self.array.shape[2:])
        self.n_classes = len(size_names(idata, var_name))
        if not self.n_classes:
            self.n_classes = MAX_CLASSES  # Reading the draws checks them against this bound.
            self.n_classes = max(int(labels.max()) + 1 for _, _, labels in self)

    def __iter__(self) -> Iterator[tuple[int, slice, Array]]:
        """Yield a chain, some of its draws, and their (draws, sites) labels."""
        step = max(1, _LABELS_PER_READ // self.n_sites)
        for chain in range(self.n_chains):
            for start in range(0, self.n_draws, step):
                draws = slice(start, start + step)
                labels = self.array.variable[chain, draws].values.reshape(-1, self.n_sites)
                is_integer = labels.dtype.kind in "iu"
                if not is_integer or labels.min() < 0 or labels.max() >= self.n_classes:
                    labels = as_indices(labels, f"The draws of {self.array.name}", self.n_classes)
                yield chain, draws, np.ascontiguousarray(labels, np.int8)

    def tally(self, sites: Array | slice = slice(None)) -> tuple[Array, Array]:
        """Count some sites' labels by (chain, class, site), and by (chain, draw, class)."""
        n_sites = np.arange(self.n_sites)[sites].size
        by_site = np.zeros((self.n_chains, self.n_classes, n_sites), np.int32)
        by_draw = np.zeros((self.n_chains, self.n_draws, self.n_classes), np.int64)
        for chain, draws, labels in self:
            _tally(np.ascontiguousarray(labels[:, sites]), by_site[chain], by_draw[chain, draws])
        return by_site, by_draw

    def per_site(self, values: Array, name: str) -> xr.DataArray:
        """Label values for each site, with or without a last axis of classes."""
        sites = self.array.isel(chain=0, draw=0, drop=True)
        if values.ndim == 1:
            return xr.DataArray(values.reshape(sites.shape), sites.coords, sites.dims, name)
        coords = {**sites.coords, "class": np.arange(self.n_classes)}
        return xr.DataArray(values.reshape(*sites.shape, -1), coords, (*sites.dims, "class"), name)


@kernel
def _tally(labels: Array, by_site: Array, by_draw: Array) -> None:
    # Taking one class and one stretch of sites at a time lets the loop vectorise and stay in cache.
    for start in range(0, labels.shape[1], 4096):
        for k in range(len(by_site)):
            counts = by_site[k, start : start + 4096]
            for draw in range(len(labels)):
                row, size = labels[draw, start : start + 4096], np.int32(0)
                for site in range(row.size):
                    match = np.int32(row[site] == np.int8(k))
                    counts[site] += match
                    size = np.int32(size + match)
                by_draw[draw, k] += size
