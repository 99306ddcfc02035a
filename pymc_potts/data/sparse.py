"""Counts with many channels, most of them 0."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import MAX_CELLS, check_limit
from pymc_potts.data.observations import Data

MAX_COUNT_CHANNELS = 50_000
MOST_DENSE_CHANNELS = 64  # past which counts are held as a sparse matrix, however they came
_COMPONENTS = 15


class Counts(NamedTuple):
    """Counts as CSR matrices of sites by channels, neither of which lists a site with no data."""

    known: Any
    gaps: Any  # 1 for each missing value
    exposure: Array  # (1 or channels, n_sites), and 0 at a site with no data

    @classmethod
    def of(cls, data: Data) -> "Counts":
        """Split any data into their nonzero counts and their gaps."""
        from scipy import sparse

        observed = data.observed
        known = sparse.csr_array(data.values.T, copy=True)
        known.data[np.repeat(~observed, np.diff(known.indptr))] = 0
        gaps = known.copy()
        gaps.data, known.data = 1.0 * np.isnan(known.data), np.nan_to_num(known.data)
        known.eliminate_zeros()
        gaps.eliminate_zeros()
        return cls(
            known, gaps, np.atleast_2d(observed * (1.0 if data.exposure is None else data.exposure))
        )

    def exposure_of(self, matrix: Any) -> Array:
        """Give the exposure of each entry of ``known`` or ``gaps``."""
        sites = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
        return self.exposure[matrix.indices if len(self.exposure) > 1 else 0, sites]

    def by_site(self, entries: Array) -> Array:
        """Add up a value for each known count."""
        return type(self.known)(
            (entries, self.known.indices, self.known.indptr), self.known.shape
        ).sum(axis=1)


@dataclass(frozen=True, eq=False)
class SparseData(Data):
    """``values`` is a CSC matrix, with NaN stored for a gap.

    Whole sites are missing by ``absent``.
    """

    values: Any
    absent: Any = None

    @classmethod
    def of(cls, data: Data) -> "SparseData":
        """Take data whose values are dense or sparse."""
        from scipy import sparse

        values = sparse.csc_array(data.values, dtype=float, copy=True)
        values.sum_duplicates()
        values.eliminate_zeros()
        n_gaps = np.diff(np.append(0, np.isnan(values.data).cumsum())[values.indptr])
        return cls(**_fields(data) | {"values": values, "absent": n_gaps == values.shape[0]})

    @property
    def observed(self) -> Array:
        """Whether each site has any data."""
        return ~self.absent

    def part(self, graph: Any, sites: Array) -> Data:
        """Keep some sites, as those of another graph."""
        return replace(super().part(graph, sites), absent=self.absent[sites])  # type: ignore[call-arg]

    def _columns(self, sites: Array) -> Any:
        return self.values[:, sites]

    def dense(self) -> Data:
        """List every value."""
        check_limit(
            np.prod(self.values.shape, dtype=float), MAX_CELLS // 10, "counts in a PyMC model"
        )
        return replace(
            Data(**_fields(self)), values=np.where(self.absent, np.nan, self.values.toarray())
        )

    def is_same(self, other: Data) -> bool:
        """Say whether other data have the same values."""
        return isinstance(other, SparseData) and all(
            np.array_equal(getattr(self.values, part), getattr(other.values, part), equal_nan=True)
            for part in ("indptr", "indices", "data")
        )

    @cached_property
    def principal_components(self) -> Array:
        """The leading components of the rates' square roots, whose noise is about equal."""
        from scipy.sparse.linalg import svds

        counts = Counts.of(self)
        roots = counts.known.copy()
        roots.data = np.sqrt(roots.data / counts.exposure_of(roots))
        if not roots.nnz or min(roots.shape) <= _COMPONENTS:
            scores = roots[:, :_COMPONENTS].toarray().T
        else:
            scores = (roots @ svds(roots, _COMPONENTS, tol=0.01, rng=0)[2][::-1].T).T
        return np.where(self.absent, np.nan, scores)


def _fields(data: Data) -> dict[str, Any]:
    return {field.name: getattr(data, field.name) for field in fields(Data)}


def refuse_sparse(data: Data, option: str) -> None:
    """Refuse an option whose effect differs from site to site, and so would list every count."""
    if isinstance(data, SparseData):
        raise NotImplementedError(
            f"Counts with over {MOST_DENSE_CHANNELS} channels take no bias or covariates. In place "
            f"of {option}, pass each site's size as exposure."
        )
