"""The result of ``fit_em``."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.aliases import Array, Seed
from pymc_potts.data.inputs import Inputs
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.evidence import evidence_of
from pymc_potts.em.maps import Maps
from pymc_potts.em.record import Evidence, RunRecord
from pymc_potts.em.segmentation import Segmentation, mismatch_notes, segment
from pymc_potts.em.tiled import tiled_maps
from pymc_potts.families.blurred import MIXED_SHARE
from pymc_potts.families.contaminated import OUTLIER_SHARE
from pymc_potts.families.parameters import Params
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import most_probable


@dataclass(frozen=True, eq=False, repr=False)
class EMFit:
    """Point estimates of a hidden Potts model, and the maps that they give.

    Attributes
    ----------
    maps : mapping
        Every per-site result by name, such as ``"labels"``.
    """

    estimates: Estimates
    maps: Maps
    run: RunRecord
    segmentation: Segmentation | None = None  # which holds the data, if they are in memory
    rivals: tuple[Callable[[], "EMFit"], ...] = ()  # Each finishes the fit of another mode.
    saved: Any = None  # the tree that the fit was restored from

    @property
    def method(self) -> str:
        """The estimator."""
        return self.estimates.method

    @property
    def graph(self) -> Graph:
        """The graph that was fitted or, for a raster in chunks, its neighbourhood."""
        return self.estimates.graph

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self.estimates.n_classes

    @property
    def beta(self) -> Any:
        """The interaction strength, or one for each edge type; 0 for ``"independent"``."""
        return self.estimates.beta

    @property
    def costs(self) -> Array:
        """The (K, K) cost of each boundary. Learnt ones average 1 over those of :attr:`labels`."""
        return self.estimates.costs

    @property
    def params(self) -> Params:
        """The emission's parameters, with the classes on the first axis."""
        return self.estimates.reported[0]

    @property
    def proportions(self) -> Array | None:
        """With ``n_components``, the (K, n_components) make-up of each class."""
        return self.params.get("proportions")

    @property
    def categories(self) -> Array | None:
        """With ``"categorical"``, what the columns of ``params["p"]`` stand for."""
        return self.estimates.form.levels

    @property
    def mixed_share(self) -> float:
        """The share of the sites on a boundary that hold two classes; 0 if boundaries are sharp."""
        estimates = self.estimates
        return float(estimates.added_params[MIXED_SHARE][0]) if estimates.spec.is_blurred else 0.0

    @property
    def outlier_shares(self) -> Array:
        """The share of each class's sites that are outliers."""
        if self.estimates.spec.has_outliers:
            return self.estimates.added_params[OUTLIER_SHARE]
        return np.zeros(self.n_classes)

    @property
    def data_weight(self) -> float:
        """The share of sites whose data are taken to tell their class, which is usually 1."""
        return self.estimates.spec.data_weight

    @property
    def unlabelled_weight(self) -> float:
        """What an unlabelled site counts for in the estimates: 1, or 0 if they would drift."""
        return self.estimates.spec.unlabelled_weight

    @property
    def notes(self) -> tuple[str, ...]:
        """Anything doubtful or degenerate about the fit, in words."""
        return self.estimates.notes

    @property
    def history(self) -> dict[str, Array]:
        """``"beta"``, any learnt ``"costs"``, each parameter and ``"objective"``, by iteration."""
        return self.run.history

    @property
    def converged(self) -> bool:
        """Whether the estimates settled within ``max_iter``."""
        return self.run.converged

    @property
    def sigma_at_floor(self) -> Array:
        """Whether each class's spread has reached its lower bound."""
        return self.run.sigma_at_floor

    @property
    def beta_at_bound(self) -> bool:
        """Whether the labels are so smooth that β has no finite maximum."""
        return self.run.beta_at_bound

    @property
    def smoothing(self) -> str:
        """Where β and the costs came from.

        It is ``"estimated"``, ``"chosen by held-out sites"``, ``"chosen by known labels"``,
        ``"set for domains"`` or ``"held"``.
        """
        return self.run.smoothing

    @property
    def n_parameters(self) -> int:
        """The number of estimated parameters."""
        return self.run.n_parameters

    @property
    def seconds(self) -> float:
        """The time that the fit took."""
        return self.run.seconds

    @property
    def labels(self) -> Any:
        """The most probable class at each site, full-size, with −1 outside the mask."""
        return self.maps["labels"]

    @property
    def probabilities(self) -> Any:
        """The probability of each class on the last axis, full-size, with NaN outside the mask."""
        return self.maps["probabilities"]

    @property
    def bias(self) -> Any:
        """The field that shifts or scales the data, full-size with any channels last; or None."""
        return self.maps.get("bias")

    @property
    def fractions(self) -> Any:
        """With ``"partial-volume"``, each tissue's share of each site, on the last axis."""
        return self.maps.get("fractions")

    @property
    def components(self) -> Any:
        """With ``n_components``, each site's most probable component."""
        return self.maps.get("components")

    @property
    def volumes(self) -> Any:
        """Each class's expected number of sites with data, or the sum of its :attr:`fractions`."""
        name = self.estimates.spec.traits.volume_map
        if name not in self.maps:
            raise NotImplementedError(f"The fit was saved without a map of {name}.")
        return self.maps.total(name)

    @cached_property
    def site_probabilities(self) -> Array:
        """The probabilities with shape (K, n_sites), which are equal where a raster has a gap."""
        if self.segmentation:
            return self.segmentation.probabilities
        return np.nan_to_num(self.maps.by_site("probabilities").T, nan=1 / self.n_classes)

    @property
    def labels_by_site(self) -> Array:
        """The most probable class of each site."""
        return most_probable(np.ascontiguousarray(self.site_probabilities, np.float32))

    @cached_property
    def alternatives(self) -> tuple["EMFit", ...]:
        """Fits of the different segmentations that scored about as well. They run on first use."""
        return tuple(finish() for finish in self.rivals)

    @cached_property
    def _evidence(self) -> Evidence:
        if self.saved is not None:
            from pymc_potts.em.storage import saved_evidence

            return saved_evidence(self.saved)
        if self.segmentation is None:
            raise NotImplementedError(
                "A raster that is fitted in chunks has no log-likelihood or BIC. Fit a part of it "
                "that memory holds."
            )
        return evidence_of(self.estimates, self.segmentation, self.n_parameters)

    @property
    def log_likelihood(self) -> float:
        """The log of p(y) at the estimates. It is computed on first use, and needs log Z."""
        return self._evidence.log_likelihood

    @property
    def log_likelihood_error(self) -> float:
        """The standard error of :attr:`log_likelihood`, which is 0 where that is exact."""
        return self._evidence.log_likelihood_error

    @property
    def bic(self) -> float:
        """−2 log p(y) + parameters × log(sites with data). Lower is better."""
        return self._evidence.bic

    def predict(self, y: Any, **kwargs: Any) -> Any:
        """Segment new data with these estimates; see :meth:`predict_proba` for the arguments."""
        return self._maps_of(y, **kwargs)["labels"]

    def predict_proba(self, y: Any, **kwargs: Any) -> Any:
        """Give the class probabilities of new data under these estimates.

        Parameters
        ----------
        y : array_like
            New data.
        **kwargs
            ``graph``, ``mask``, ``labels``, ``field``, ``exposure``, ``covariates``,
            ``channel_axis``, ``nodata`` and ``random_seed``, as in :func:`fit_em`. The graph, field
            and channel axis default to the fit's own, and a lattice with no mask adapts to a new
            size. New data get a bias field of their own.

        Warns
        -----
        UserWarning
            If the estimates plainly do not describe the data, as on another intensity scale.
        """
        return self._maps_of(y, **kwargs)["probabilities"]

    def _maps_of(self, y: Any, random_seed: Seed = None, **arguments: Any) -> Maps:
        estimates, inputs = self.estimates, Inputs.given(y, **arguments)
        rng = np.random.default_rng(estimates.seed if random_seed is None else random_seed)
        if inputs.is_lazy and (tiles := estimates.tiles_of(inputs)):
            seed = estimates.seed if random_seed is None else int(rng.integers(2**63))
            return tiled_maps(estimates, tiles, seed, is_new=True)
        segmentation = segment(estimates, estimates.model_of(inputs), rng)
        for note in *segmentation.model.data.notes, *mismatch_notes(segmentation):
            warnings.warn(note, stacklevel=3)
        return Maps.of(segmentation, estimates.spec, inputs.is_lazy)

    def to_datatree(self) -> Any:
        """Convert to an ``xarray.DataTree`` that netCDF and Zarr can store.

        The groups are ``posterior`` (the estimates, as one chain of one draw), ``fit`` (labels
        and other maps, with the scalars as attributes), ``history``, and what :meth:`from_datatree`
        needs of the model and the graph. The data are not stored.
        """
        from pymc_potts.em.storage import write_tree

        if self.saved is not None:
            return self.saved.copy()
        return write_tree(self.estimates, self.maps, self.run, vars(self).get("_evidence"))

    @classmethod
    def from_datatree(
        cls, tree: Any, *, graph: Graph | None = None, emission: Any = None
    ) -> "EMFit":
        """Restore a saved fit, which can then :meth:`predict`.

        Parameters
        ----------
        tree : xarray.DataTree
            From :meth:`to_datatree`.
        graph : Graph, optional
            The fit's graph, for a file of release 0.1.0. Such a file has no graph or field, so by
            default an image's is taken to be the first-order lattice on its labelled sites.
        emission : Emission, optional
            Your own emission, if the fit had one.
        """
        from pymc_potts.em.storage import read_tree

        estimates, maps, run, saved = read_tree(tree, graph, emission)
        return cls(estimates, maps, run, saved=saved)

    def __repr__(self) -> str:
        """Show the estimates and any notes."""
        status = "converged" if self.converged else "NOT converged"
        lines = [
            f"EMFit({self.method}, {self.n_classes} classes, {self.run.n_sites} sites; "
            f"{status} after {len(self.history['beta'])} iterations)",
        ]
        shown = {"beta": np.asarray(self.beta)}
        if self.estimates.interaction.costs is not None:
            shown["costs"] = self.costs
        for name, value in (shown | self.params).items():
            prefix = f"  {name}: "
            text = np.array2string(value, precision=4, threshold=40, edgeitems=1, prefix=prefix)
            lines.append(prefix + text)
        if self.smoothing not in ("estimated", "held"):
            lines.append(f"  smoothing: {self.smoothing}")
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])
