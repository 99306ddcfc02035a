"""Draws of labels in a temporary file, which xarray reads as they are needed.

PyMC's ``ZarrTrace`` does the same job, but with it sampling the README's model took 1.8 times as
long, at 100×100 and at 512×512, and reading the labels back 20 and 150 times.
"""

import tempfile
import weakref
from typing import Any

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from pymc_potts.aliases import Array


class LabelFile(BackendArray):
    """Stores one byte for each label. The file is deleted with the last array that reads it."""

    dtype = np.dtype(np.int8)

    def __init__(self, site_shape: tuple[int, ...], n_draws: int, folder: Any = None) -> None:
        self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._site_shape, self._n_draws = site_shape, n_draws
        self.counts: dict[int, int] = {}

    def append(self, chain: int, labels: Array) -> None:
        """Store a chain's next draw."""
        count = self.counts.get(chain, 0)
        self._file.seek((chain * self._n_draws + count) * labels.size)
        unwritten = np.ascontiguousarray(labels, self.dtype).ravel().data
        while unwritten:  # With no buffer, a full disk is noticed at the draw that does not fit.
            unwritten = unwritten[self._file.write(unwritten) :]
        self.counts[chain] = count + 1

    def as_array(self, chains: list[int], n_draws: int) -> Any:
        """Stop writing, and expose the first draws of some chains."""
        self._file.truncate((max(self.counts) + 1) * self._n_draws * int(np.prod(self._site_shape)))
        self._chains = np.array(chains)
        self.shape = (len(chains), n_draws, *self._site_shape)
        return indexing.LazilyIndexedArray(self)

    def __getitem__(self, key: Any) -> Any:
        """Read a selection."""
        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, self._read
        )

    def _read(self, key: tuple[Any, ...]) -> Array:
        # A mapping that lasts for one read leaves no pages counted against the process.
        mapped = np.memmap(self._file, self.dtype, "r")
        stored = mapped.reshape(-1, self._n_draws, *self._site_shape)[:, : self.shape[1]]
        chain_key, *other_keys = key
        selected = stored[(slice(None), *other_keys)]
        return np.array(selected[self._chains[chain_key]])

    def __deepcopy__(self, memo: Any) -> "LabelFile":
        """Share the file, which no longer changes."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the labels themselves."""
        return indexing.NumpyIndexingAdapter, (self._read((slice(None),) * len(self.shape)),)
