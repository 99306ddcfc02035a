"""The result of ``fit_em``."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.checks import Array, Seed
from pymc_potts.data.axes import Axes
from pymc_potts.data.containers import is_chunked
from pymc_potts.data.masks import graph_of
from pymc_potts.data.scales import bulk_range
from pymc_potts.data.sparse import SparseData
from pymc_potts.data.tiles import as_lazy
from pymc_potts.em.bias_field import BiasField
from pymc_potts.em.evidence import log_likelihood
from pymc_potts.em.lazy import lazy_result
from pymc_potts.em.mismatch import mismatch_notes
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.predict import Labeller
from pymc_potts.families.base import Params
from pymc_potts.families.blurred import MIXED_SHARE
from pymc_potts.families.contaminated import OUTLIER_SHARE
from pymc_potts.families.mixture import Mixture
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import most_probable
from pymc_potts.prior.interaction import Interaction


@dataclass(frozen=True, eq=False, repr=False)
class EMFit:
    """Point estimates of a hidden Potts model.

    Attributes
    ----------
    method : str
        The estimator.
    beta : float or ndarray
        The interaction strength, or one for each edge type; 0 for ``"independent"``.
    costs : ndarray
        The (K, K) cost of each boundary. Learnt costs are scaled so that the boundaries of
        :attr:`labels` cost 1 on average.
    params : dict of ndarray
        The emission's parameters, with the classes on the first axis.
    history : dict of ndarray
        ``"beta"``, any learnt ``"costs"``, each parameter and ``"objective"``, with the iterations
        on the first axis.
    converged : bool
        Whether the estimates settled within ``max_iter``.
    sigma_at_floor : ndarray of bool
        The classes whose spread has reached its lower bound.
    beta_at_bound : bool
        Whether the labels are so smooth that β has no finite maximum.
    notes : tuple of str
        Anything doubtful or degenerate about the fit, in words.
    smoothing : {"estimated", "chosen by held-out sites", "set for domains", "held"}
        Where β and the costs came from.
    n_parameters : int
        The number of estimated parameters.
    seconds : float
        The time that the fit took.
    """

    method: str
    beta: Any
    costs: Array
    params: Params
    history: dict[str, Array]
    converged: bool
    sigma_at_floor: Array
    beta_at_bound: bool
    notes: tuple[str, ...]
    smoothing: str
    n_parameters: int
    seconds: float
    model: HiddenPotts
    site_probabilities: Array  # (K, n_sites)
    seed: int  # of the log-likelihood's estimate
    labels_by_site: Array
    added_params: Params  # of the mixed sites and the outliers
    to_warn_of: tuple[Warning, ...] = ()
    rivals: tuple[Callable[[], "EMFit"], ...] = ()  # each finishes the fit of another mode
    nodata: Any = None
    bias_field: BiasField | None = None  # which ``model``'s data are already corrected for

    @property
    def graph(self) -> Graph:
        """The graph that was fitted."""
        return self.model.graph

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return self.model.n_classes

    @property
    def interaction(self) -> Interaction:
        """β and the costs together."""
        return Interaction.of(self.beta, self.costs)

    @property
    def all_params(self) -> Params:
        """The emission's parameters, with those of the mixed sites and the outliers."""
        return self.params | self.added_params

    @property
    def mixed_share(self) -> float:
        """The share of the sites on a boundary that hold two classes; 0 if boundaries are sharp."""
        return float(self.added_params[MIXED_SHARE][0]) if self.model.is_blurred else 0.0

    @property
    def outlier_shares(self) -> Array:
        """The share of each class's sites that are outliers."""
        has_any = self.model.has_outliers
        return self.added_params[OUTLIER_SHARE] if has_any else np.zeros(self.n_classes)

    @cached_property
    def labels(self) -> Any:
        """The most probable class at each site, full-size, with −1 outside the mask."""
        return self.model.data.labels(self.labels_by_site)

    @cached_property
    def probabilities(self) -> Any:
        """The probability of each class on the last axis, full-size, with NaN outside the mask."""
        return self.model.data.maps(_normalised(self.site_probabilities))

    @cached_property
    def bias(self) -> Any:
        """The field that shifts or scales the data, full-size with any channels last; or None."""
        if self.bias_field is None:
            return None
        values = self.bias_field.values.T
        return self.model.data.maps(
            values if self.model.data.has_channels else values[:, 0], "channel"
        )

    def _mixture(self) -> tuple[Any, Array]:
        """Give the family, and each site's probability of each of its components."""
        family = self.model.without_buffers().classes
        assert isinstance(family, Mixture)
        shares, _ = family.shares(family.canonical(self.params), self.site_probabilities)
        return family, _normalised(shares + 1e-30)

    @cached_property
    def _site_fractions(self) -> Array | None:
        if self.model.emission != "partial-volume":
            return None
        family, shares = self._mixture()
        return family.expected_fractions(self.params, shares)

    @property
    def fractions(self) -> Any:
        """With ``"partial-volume"``, each tissue's share of each site, on the last axis."""
        return None if self._site_fractions is None else self.model.data.maps(self._site_fractions)

    @property
    def volumes(self) -> Array:
        """Each class's expected number of sites with data, or the sum of its :attr:`fractions`."""
        by_site = self._site_fractions
        if by_site is None:
            by_site = _normalised(self.site_probabilities)
        return self.model.data.observed @ by_site

    @cached_property
    def _site_components(self) -> Array | None:
        return self._mixture()[1].argmax(axis=1) if self.model.n_components else None

    @cached_property
    def components(self) -> Any:
        """With ``n_components``, each site's most probable component."""
        return (
            None if self._site_components is None else self.model.data.labels(self._site_components)
        )

    @property
    def proportions(self) -> Array | None:
        """With ``n_components``, the (K, n_components) make-up of each class."""
        return self.params.get("proportions")

    @property
    def categories(self) -> Array | None:
        """With ``"categorical"``, what the columns of ``params["p"]`` stand for."""
        return self.model.data.levels

    @cached_property
    def alternatives(self) -> tuple["EMFit", ...]:
        """Fits of the different segmentations that scored about as well. They run on first use."""
        return tuple(
            replace(
                each(),
                nodata=self.nodata,
                bias_field=self.bias_field,
                n_parameters=self.n_parameters,
            )
            if self.bias_field
            else replace(each(), nodata=self.nodata)
            for each in self.rivals
        )

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        rng = np.random.default_rng(self.seed)
        value, error = log_likelihood(
            self.model.without_buffers(), self.model.used(self.all_params), self.interaction, rng
        )
        return value + (self.bias_field.log_jacobian if self.bias_field else 0.0), error

    @property
    def log_likelihood(self) -> float:
        """The log of p(y) at the estimates. It is computed on first use, and needs log Z."""
        return self._evidence[0]

    @property
    def log_likelihood_error(self) -> float:
        """The standard error of :attr:`log_likelihood`, which is 0 where that is exact."""
        return self._evidence[1]

    @cached_property
    def bic(self) -> float:
        """−2 log p(y) + parameters × log(sites with data). Lower is better."""
        n_observed = np.count_nonzero(self.model.data.observed)
        return -2 * self.log_likelihood + self.n_parameters * math.log(n_observed)

    def predict(self, y: Any, **kwargs: Any) -> Any:
        """Segment new data with these estimates; see :meth:`predict_proba` for the arguments."""
        return self._apply(y, False, **kwargs)

    def predict_proba(self, y: Any, **kwargs: Any) -> Any:
        """Give the class probabilities of new data under these estimates.

        Parameters
        ----------
        y : array_like
            New data.
        **kwargs
            ``graph``, ``mask``, ``field``, ``exposure``, ``covariates``, ``channel_axis``,
            ``nodata`` and ``random_seed``, as in :func:`fit_em`. The graph, field and channel axis
            default to the fit's own, and a lattice with no mask adapts to a new size. New data get
            a bias field of their own.

        Warns
        -----
        UserWarning
            If the estimates plainly do not describe the data, as on another intensity scale.
        """
        return self._apply(y, True, **kwargs)

    def _apply(
        self, y: Any, as_probabilities: bool, random_seed: Seed = None, **inputs: Any
    ) -> Any:
        rng = np.random.default_rng(self.seed if random_seed is None else random_seed)
        labeller = self.labeller
        inputs["graph"] = graph_of(inputs.get("graph"), inputs.pop("mask", None), y)
        if is_chunked(y) and (tiles := labeller.tiles(y, **inputs)):
            seed = self.seed if random_seed is None else int(rng.integers(2**63))
            return lazy_result(labeller, tiles, seed, as_probabilities, is_new=True)
        model, probabilities, _ = labeller.apply(labeller.read(y, **inputs), rng)
        for note in *model.data.notes, *mismatch_notes(model, labeller.params, probabilities):
            warnings.warn(note, stacklevel=3)
        data = model.data
        result = (
            data.maps(_normalised(probabilities))
            if as_probabilities
            else data.labels(most_probable(probabilities))
        )
        return as_lazy(result) if is_chunked(y) else result

    @property
    def labeller(self) -> Labeller:
        """What it takes to label new data."""
        model = self.model
        if field := self.bias_field:
            model = replace(
                model, bias=field.kind, data=replace(model.data, exposure=field.exposure)
            )
        return Labeller(
            model,
            self.method,
            self.all_params,
            self.interaction,
            self.nodata,
            self._usual,
            self.notes,
        )

    @cached_property
    def _usual(self) -> Array | None:
        data = self.model.data
        return None if isinstance(data, SparseData) else np.hstack(bulk_range(data.values))

    def to_datatree(self) -> Any:
        """Convert to an ``xarray.DataTree`` that netCDF and Zarr can store.

        The groups are ``posterior`` (the estimates, as one chain of one draw), ``fit`` (labels
        and other maps, with the scalars as attributes), ``history``, and what :meth:`from_datatree`
        needs of the model and the graph. The data are not stored.
        """
        from pymc_potts.em.storage import as_tree

        return as_tree(self)

    @staticmethod
    def from_datatree(tree: Any, *, graph: Graph | None = None, emission: Any = None) -> "EMFit":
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
        from pymc_potts.em.restored import stored_fields

        return RestoredFit(**stored_fields(tree, graph, emission))

    @property
    def result_axes(self) -> Axes:
        """The names and coordinates of the maps' axes."""
        return self.model.data.axes

    def stored_maps(self) -> dict[str, tuple[Any, str | None]]:
        """Give every per-site result as stored, with the name of any axis after the sites'."""
        maps: dict[str, tuple[Any, str | None]] = {
            "labels": (self.labels_by_site.astype(np.int8), None),
            "probabilities": (_normalised(self.site_probabilities), "class"),
        }
        if self.bias_field:
            values = self.bias_field.values.T
            maps["bias"] = (
                (values, "channel") if self.model.data.has_channels else (values[:, 0], None)
            )
        if self._site_fractions is not None:
            maps["fractions"] = self._site_fractions, "class"
        if self._site_components is not None:
            maps["components"] = self._site_components, None
        if not (observed := self.model.data.observed).all():
            maps["observed"] = observed, None
        for name, (values, last) in maps.items():
            values = values if name == "observed" else self.model.data.blanked(values)
            values = values.astype(np.float32) if last == "class" else values
            maps[name] = values if self.graph.parts else self.graph.unmask(values), last
        return maps

    def __repr__(self) -> str:
        """Show the estimates and any notes."""
        status = "converged" if self.converged else "NOT converged"
        lines = [
            f"EMFit({self.method}, {self.n_classes} classes, {self.graph.n_sites} sites; "
            f"{status} after {len(self.history['beta'])} iterations)",
        ]
        shown = {"beta": np.asarray(self.beta)}
        if self.interaction.costs is not None:
            shown["costs"] = self.costs
        for name, value in (shown | self.params).items():
            text = np.array2string(
                value, precision=4, threshold=40, edgeitems=1, prefix=f"  {name}: "
            )
            lines.append(f"  {name}: {text}")
        if self.smoothing not in ("estimated", "held"):
            lines.append(f"  smoothing: {self.smoothing}")
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])


@dataclass(frozen=True, eq=False, repr=False)
class RestoredFit(EMFit):
    """Its maps come from the tree, since ``model`` has ones in place of the data."""

    tree: Any = None

    def _map(self, name: str, last_axis: str = "class") -> Any:
        if name not in self.tree["fit"]:
            return None
        values = self.tree["fit"][name].data
        values = values.astype(float if values.dtype.kind == "f" else np.int64)
        return self.model.data.axes.wrap(
            self.graph.unmask(values) if self.graph.parts else values, last_axis
        )

    @cached_property
    def labels(self) -> Any:
        """As stored."""
        return self._map("labels")

    @cached_property
    def probabilities(self) -> Any:
        """As stored."""
        return self._map("probabilities")

    @cached_property
    def components(self) -> Any:
        """As stored."""
        return self._map("components")

    @property
    def fractions(self) -> Any:
        """As stored."""
        return self._map("fractions")

    @property
    def volumes(self) -> Array:
        """The sums of the stored fractions or probabilities."""
        name = "fractions" if self.model.emission == "partial-volume" else "probabilities"
        if name not in self.tree["fit"]:
            raise NotImplementedError("A raster that is fitted in chunks has no map of fractions.")
        shares = self.tree["fit"][name]
        shares = shares.where(self.tree["fit"].get("observed", True))
        return shares.sum(shares.dims[:-1], dtype=float).values

    def _stored(self, name: str) -> float:
        if "log_likelihood" not in (attrs := self.tree["fit"].attrs):
            raise ValueError(
                "The log-likelihood was not computed before the fit was saved, and a file has no "
                "data."
            )
        return float(attrs.get(name, np.nan))

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        return self._stored("log_likelihood"), self._stored("log_likelihood_error")

    @cached_property
    def bic(self) -> float:
        """As stored."""
        return self._stored("bic")

    @cached_property
    def _usual(self) -> Array | None:
        form = self.tree.get("model", {})
        return form["usual"].values if "usual" in form else None

    def _apply(self, y: Any, as_probabilities: bool, random_seed: Any = None, **inputs: Any) -> Any:
        if (
            not self.graph.n_edges
            and inputs.get("graph", inputs.get("mask")) is None
            and np.any(self.beta)
        ):
            raise ValueError(
                "The file does not record its graph, which may be no lattice. Pass graph=."
            )
        return super()._apply(y, as_probabilities, random_seed, **inputs)

    def to_datatree(self) -> Any:
        """Copy the tree."""
        return self.tree.copy()


def _normalised(probabilities: Array) -> Array:
    return (probabilities / probabilities.sum(axis=0, dtype=float)).T
