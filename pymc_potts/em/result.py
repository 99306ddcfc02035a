"""The result of ``fit_em``."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array, Seed
from pymc_potts.em.bias import BiasField
from pymc_potts.em.evidence import log_likelihood
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.predict import Labeller
from pymc_potts.families.base import Params
from pymc_potts.families.mixture import Mixture
from pymc_potts.families.partial_volume import PartialVolume
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import most_probable
from pymc_potts.prior.interaction import Interaction


class Rival(NamedTuple):
    """Another mode of the search."""

    finish: Callable[[], "EMFit"]
    deserves_a_chain: bool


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
    to_warn_of: tuple[Warning, ...] = ()
    rivals: tuple[Rival, ...] = ()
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

    @cached_property
    def _shares(self) -> tuple[Array, Array | None]:
        """Each site's probability of each component of a mixture, and any fractions of those."""
        family = self.model.without_buffers().family
        assert isinstance(family, Mixture)
        shares, _ = family.shares(family.canonical(self.params), self.site_probabilities)
        return _normalised(shares + 1e-30), family.fractions(self.params) if isinstance(
            family, PartialVolume
        ) else None

    @cached_property
    def _site_fractions(self) -> Array | None:
        return np.matmul(*self._shares) if self.model.emission == "partial-volume" else None

    @property
    def fractions(self) -> Any:
        """With ``"partial-volume"``, each tissue's share of each site, on the last axis."""
        return None if self._site_fractions is None else self.model.data.maps(self._site_fractions)

    @property
    def volumes(self) -> Array:
        """Each class's expected number of sites, or the sum of its :attr:`fractions`."""
        by_site = (
            _normalised(self.site_probabilities)
            if self._site_fractions is None
            else self._site_fractions
        )
        return by_site.sum(axis=0)

    @cached_property
    def components(self) -> Any:
        """With ``n_components``, each site's most probable component."""
        return (
            self.model.data.labels(self._shares[0].argmax(axis=1))
            if self.model.n_components
            else None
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
                each.finish(),
                nodata=self.nodata,
                bias_field=self.bias_field,
                n_parameters=self.n_parameters,
            )
            if self.bias_field
            else replace(each.finish(), nodata=self.nodata)
            for each in self.rivals
        )

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        rng = np.random.default_rng(self.seed)
        return log_likelihood(self.model.without_buffers(), self.params, self.interaction, rng)

    @property
    def log_likelihood(self) -> float:
        """The log of p(y) at the estimates. It is computed on first use, and needs log Z."""
        return self._evidence[0] + (self.bias_field.log_jacobian if self.bias_field else 0.0)

    @property
    def log_likelihood_error(self) -> float:
        """The standard error of :attr:`log_likelihood`, which is 0 where that is exact."""
        return self._evidence[1]

    @property
    def bic(self) -> float:
        """−2 log p(y) + parameters × log(sites with data). Lower is better."""
        n_observed = np.count_nonzero(self.model.data.observed)
        return -2 * self.log_likelihood + self.n_parameters * math.log(n_observed)

    def predict(self, y: Any, **kwargs: Any) -> Any:
        """Segment new data with these estimates; see :meth:`predict_proba` for the arguments."""
        model, probabilities = self._apply(y, **kwargs)
        return model.data.labels(most_probable(probabilities))

    def predict_proba(self, y: Any, **kwargs: Any) -> Any:
        """Give the class probabilities of new data under these estimates.

        Parameters
        ----------
        y : array_like
            New data.
        **kwargs
            ``graph``, ``field``, ``exposure``, ``covariates``, ``channel_axis``, ``nodata`` and
            ``random_seed``, as in :func:`fit_em`. The graph, field and channel axis default to the
            fit's own, and a lattice with no mask adapts to a new size. New data get a bias field of
            their own.
        """
        model, probabilities = self._apply(y, **kwargs)
        return model.data.maps(_normalised(probabilities))

    def _apply(self, y: Any, random_seed: Seed = None, **inputs: Any) -> tuple[HiddenPotts, Array]:
        rng = np.random.default_rng(self.seed if random_seed is None else random_seed)
        labeller = self.labeller
        model, probabilities = labeller.apply(labeller.read(y, **inputs), rng)
        for note in model.data.notes:
            warnings.warn(note, stacklevel=3)
        return model, probabilities

    @property
    def labeller(self) -> Labeller:
        """What it takes to label new data."""
        model = self.model
        if field := self.bias_field:
            model = replace(
                model, bias=field.kind, data=replace(model.data, exposure=field.exposure)
            )
        return Labeller(model, self.method, self.params, self.interaction, self.nodata)

    def to_datatree(self) -> Any:
        """Convert to an ``xarray.DataTree`` that netCDF and Zarr can store.

        The groups are ``posterior`` (the estimates, as one chain of one draw), ``fit`` (labels
        and probabilities, with the scalars as attributes) and ``history``.
        """
        import xarray as xr

        axes, family = self.model.data.axes, self.model.without_buffers().family
        estimates = {"beta": np.asarray(self.beta), "costs": self.costs, **self.params}

        def dims(name: str) -> tuple[str, ...]:
            ndim = estimates[name].ndim if name in estimates else 0
            if name in ("beta", "costs"):
                return ("edge_type",)[:ndim] if name == "beta" else ("class", "class_2")
            return family.dims_of(name, ndim)

        classes = {"class": np.arange(self.n_classes)}
        posterior = {k: (("chain", "draw", *dims(k)), v[None, None]) for k, v in estimates.items()}
        maps = {
            "labels": (axes.dims, self.graph.unmask(self.labels_by_site.astype(np.int64))),
            "probabilities": (
                (*axes.dims, "class"),
                self.graph.unmask(_normalised(self.site_probabilities)),
            ),
        }
        attrs = {"method": self.method, "converged": int(self.converged), "seconds": self.seconds}
        attrs |= {"n_parameters": self.n_parameters, "notes": " ".join(self.notes)}
        if "_evidence" in vars(self):
            attrs |= {"log_likelihood": self.log_likelihood, "bic": self.bic}
        history = {k: (("iteration", *dims(k)), v) for k, v in self.history.items()}
        return xr.DataTree.from_dict(
            {
                "posterior": xr.Dataset(posterior, {"chain": [0], "draw": [0], **classes}),
                "fit": xr.Dataset(maps, {**axes.coords, **classes}, attrs),
                "history": xr.Dataset(history, classes),
            }
        )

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


def _normalised(probabilities: Array) -> Array:
    return (probabilities / probabilities.sum(axis=0, dtype=float)).T
