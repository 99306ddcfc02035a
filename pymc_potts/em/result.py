"""The result of ``fit_em``."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array, Seed
from pymc_potts.data.observations import read_data
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.evidence import log_likelihood
from pymc_potts.em.loop import METHODS
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.screening import find_outliers, without_unexplained
from pymc_potts.families.base import Params
from pymc_potts.graph import Graph
from pymc_potts.kernels.states import by_site, most_probable
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.interaction import Interaction, check_beta_shape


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
    smoothing : {"estimated", "chosen by held-out sites", "held"}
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
        return _full_size(self.model, self.labels_by_site.astype(np.int64))

    @cached_property
    def probabilities(self) -> Any:
        """The probability of each class on the last axis, full-size, with NaN outside the mask."""
        return _full_size(self.model, _normalised(self.site_probabilities))

    @cached_property
    def alternatives(self) -> tuple["EMFit", ...]:
        """Fits of the different segmentations that scored about as well. They run on first use."""
        return tuple(replace(each.finish(), nodata=self.nodata) for each in self.rivals)

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        rng = np.random.default_rng(self.seed)
        return log_likelihood(self.model.without_buffers(), self.params, self.interaction, rng)

    @property
    def log_likelihood(self) -> float:
        """The log of p(y) at the estimates. It is computed on first use, and needs log Z."""
        return self._evidence[0]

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
        return _full_size(model, most_probable(probabilities).astype(np.int64))

    def predict_proba(self, y: Any, **kwargs: Any) -> Any:
        """Give the class probabilities of new data under these estimates.

        Parameters
        ----------
        y : array_like
            New data.
        **kwargs
            ``graph``, ``field``, ``exposure``, ``channel_axis``, ``nodata`` and ``random_seed``, as
            in :func:`fit_em`. The graph, field and channel axis default to the fit's own, and a
            lattice with no mask adapts to a new size.
        """
        model, probabilities = self._apply(y, **kwargs)
        return _full_size(model, _normalised(probabilities))

    def _apply(
        self,
        y: Any,
        graph: Graph | None = None,
        field: Any = None,
        exposure: Any = None,
        channel_axis: Any = None,
        nodata: Any = None,
        random_seed: Seed = None,
    ) -> tuple[HiddenPotts, Array]:
        old = self.model
        if old.data.exposure is not None and exposure is None:
            raise ValueError("The fit had an exposure, so new counts need one too.")
        channel_axis = old.data.channel_axis if channel_axis is None else channel_axis
        data = read_data(
            y,
            graph or self._graph_for(np.shape(y), channel_axis, y),
            channel_axis,
            exposure,
            self.nodata if nodata is None else nodata,
        )
        if (data.has_channels, len(data.values)) != (old.data.has_channels, len(old.data.values)):
            raise ValueError(
                f"The fit had {len(old.data.values)} channels, but y has {len(data.values)}."
            )
        if field is None and len(old.field) > 1 and data.graph is not old.graph:
            raise ValueError("The fit had a per-site field, so a new graph needs one too.")
        field = old.field.squeeze() if field is None else field
        model = HiddenPotts.checked(data, old.n_classes, old.emission, old.covariance, field)
        rng = np.random.default_rng(self.seed if random_seed is None else random_seed)
        model = without_unexplained(model, find_outliers(model), self.params)
        for note in model.data.notes:
            warnings.warn(note, stacklevel=3)
        logs, _ = model.log_likelihoods(self.params)
        interaction = self.interaction
        check_beta_shape(data.graph, np.shape(self.beta), "The fit's beta")
        coordinates = Strength(data.graph, old.n_classes, interaction)
        estimate = Estimate(self.params, coordinates.read(interaction))
        step = METHODS[self.method].label_step(
            model, coordinates, (logs + model.field).argmax(axis=1), rng
        )
        step.burn_in(estimate)
        return model, by_site(data.graph, step.probabilities(estimate))

    def _graph_for(self, shape: tuple[int, ...], channel_axis: Any, y: Any) -> Graph:
        graph = self.graph
        if channel_axis is not None:
            axis = y.dims.index(channel_axis) if isinstance(channel_axis, str) else channel_axis
            shape = tuple(np.delete(shape, axis).tolist())
        grid = graph.grid
        resizable = (
            grid and graph.mask is None and grid.occupied.ndim == len(graph.shape) == len(shape)
        )
        if grid is None or not resizable or shape == graph.shape:
            return graph
        return Graph(shape, grid.resized(shape))

    def to_datatree(self) -> Any:
        """Convert to an ``xarray.DataTree`` that netCDF and Zarr can store.

        The groups are ``posterior`` (the estimates, as one chain of one draw), ``fit`` (labels
        and probabilities, with the scalars as attributes) and ``history``.
        """
        import xarray as xr

        axes = self.model.data.axes
        estimates = {"beta": np.asarray(self.beta), "costs": self.costs, **self.params}

        def dims(name: str) -> tuple[str, ...]:
            ndim = estimates[name].ndim if name in estimates else 0
            if name in ("beta", "costs"):
                return ("edge_type",)[:ndim] if name == "beta" else ("class", "class_2")
            if isinstance(self.model.emission, str):
                return ("class", "channel", "channel_2")[:ndim]
            return ("class", *(f"{name}_dim_{axis}" for axis in range(1, ndim)))[:ndim]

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


def _full_size(model: HiddenPotts, values: Array) -> Any:
    return model.data.axes.wrap(model.graph.unmask(values))
