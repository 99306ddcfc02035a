"""A ready-made model, with priors scaled to the data."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.bayes.distribution import Potts
from pymc_potts.bayes.symbolic import Tensor
from pymc_potts.checks import Array, as_beta, as_n_classes, check_choice
from pymc_potts.em.data import Data, bulk_range, noise_scale, read_data
from pymc_potts.em.elliptical import SIGMA_FLOOR
from pymc_potts.em.problem import EMISSIONS, Problem, make_problem
from pymc_potts.em.result import EMFit
from pymc_potts.graph import Graph
from pymc_potts.normalizer.curve import LogNormalizer, critical_scale

_RESERVED = ("y", "z", "beta", "class", "channel")
_MOST_PATTERNS = 64  # of missing channels; each adds a term to compile


def hidden_potts_model(
    y: Any,
    n_classes: int,
    *,
    graph: Graph | None = None,
    emission: str = "normal",
    covariance: str = "full",
    beta: float | None = None,
    fixed: Mapping[str, Any] | None = None,
    field: Any = None,
    exposure: Any = None,
    channel_axis: int | str | None = None,
    normalizer: str | LogNormalizer = "auto",
    start: EMFit | None = None,
) -> pm.Model:
    """Build a hidden Potts model that ``pm.sample`` can sample and that you can extend.

    Parameters
    ----------
    y, n_classes, graph, emission, covariance, beta, fixed, field, exposure, channel_axis
        As in :func:`fit_em`.
    normalizer : str or LogNormalizer
        As in :class:`Potts`.
    start : EMFit, optional
        Start every chain from this fit's labels and estimates.

    Returns
    -------
    pymc.Model
        With ``beta``, ``z``, the emission's parameters under :func:`fit_em`'s names, and the data
        ``y``. Classes are ordered by their first channel's mean, unless ``field`` or ``fixed``
        tells them apart. Sites that lack some channels are observed as ``y_1``, ``y_2`` and so on.
    """
    check_choice(emission, "emission", EMISSIONS)
    data = read_data(y, graph, channel_axis, exposure)
    problem, _ = make_problem(data, as_n_classes(n_classes), emission, covariance, field).tamed()
    data, graph, k = problem.data, problem.graph, problem.n_classes
    like = problem.likelihood.update(graph.layout.zeros(dtype=np.uint8), None, {})
    held = problem.likelihood.as_params(fixed or {}, like, "fixed")
    distinct = any(np.ptp(value, axis=0).any() for value in held.values())
    ordered = not (distinct or problem.field.any())
    labels = None if start is None else _starting_labels(start, graph, like, ordered)

    given = data.axes.dims if graph.mask is None else ("site",)
    # PyMC lets no dimension share a variable's name, and rasters call theirs "y" and "x".
    dims = tuple(f"{dim}_dim" if dim in {*like, *_RESERVED} else dim for dim in given)
    coords = {
        dim: np.asarray(data.axes.coords[name]) if name in data.axes.coords else np.arange(size)
        for dim, name, size in zip(dims, given, graph.shape, strict=True)
    }
    coords["class"] = np.arange(k)
    if data.has_channels:
        coords |= dict.fromkeys(("channel", "channel_2"), np.arange(len(data.values)))
    with pm.Model(coords=coords) as model:
        if beta is None:
            highest = 3 * critical_scale(graph, k)
            first = None if start is None else np.clip(start.beta, 0.01 * highest, 0.99 * highest)
            strength = pm.Uniform("beta", 0, highest, initval=first)
        else:
            strength = as_beta(beta)
        z = Potts(
            "z", strength, k, graph, problem.field.squeeze(), normalizer, dims=dims, initval=labels
        )
        parameters = _Priors(problem, held, ordered).build()
        _observe(problem, z, parameters, dims)
    return model


def _starting_labels(fit: EMFit, graph: Graph, like: Mapping[str, Array], ordered: bool) -> Array:
    shapes = {name: value.shape for name, value in like.items()}
    if fit.graph.shape != graph.shape or any(
        np.shape(fit.params.get(k, ())) != v for k, v in shapes.items()
    ):
        raise ValueError("start must be a fit of the same sites, classes, channels and emission.")
    means = fit.params[next(iter(like))].reshape(fit.n_classes, -1)[:, 0]
    return fit.site_probabilities[np.argsort(means) if ordered else ...].argmax(axis=0)


class _Priors:
    """Weak priors on the scale of the data.

    The scales are ``pm.Data``, so that a model of another image reuses the compiled code.
    """

    def __init__(self, problem: Problem, held: Mapping[str, Array], ordered: bool) -> None:
        self._problem, self._held, self._ordered = problem, held, ordered
        self._k, self._values = problem.n_classes, problem.data.values
        self._dims = ("class", "channel") if problem.data.has_channels else ("class",)

    def build(self) -> dict[str, Tensor]:
        names = {"poisson": ["rate"], "bernoulli": ["p"]}.get(str(self._problem.emission))
        if names is None:
            names = ["mu", "cov" if self._problem.data.has_channels else "sigma"]
            names += ["nu"] * (self._problem.emission == "student-t")
        return {
            name: pt.constant(self._held[name])
            if name in self._held
            else getattr(self, f"_{name}")()
            for name in names
        }

    def _location(self, name: str, centre: Array, scale: Array, link: Any = lambda x: x) -> Tensor:
        """Make a standard normal prior, shifted and scaled, in order of the first channel."""
        spaced = np.linspace(-0.5, 0.5, self._k)
        order = {"transform": pm.distributions.transforms.ordered} if self._ordered else {}
        # The prior means differ by a hair, to give the ordered transform a valid default start.
        first = pm.Normal(
            f"{name}_standard", 1e-3 * spaced * self._ordered, 1, dims="class", **order
        )[:, None]
        if len(centre) > 1:
            others = pm.Normal(f"{name}_standard_others", 0, 1, shape=(self._k, len(centre) - 1))
            first = pt.concatenate([first, others], axis=1)
        value = link(pm.Data(f"{name}_centre", centre) + pm.Data(f"{name}_scale", scale) * first)
        return pm.Deterministic(
            name, value if len(self._dims) > 1 else value[:, 0], dims=self._dims
        )

    def _span(self) -> tuple[Array, Array]:
        low, high = (each[:, 0] for each in bulk_range(self._values))
        whole = np.nanmax(self._values, axis=1) - np.nanmin(self._values, axis=1)
        return (low + high) / 2, np.where(
            high > low, high - low, np.maximum(whole, noise_scale(self._values))
        )

    def _mu(self) -> Tensor:
        return self._location("mu", *self._span())

    def _rate(self) -> Tensor:
        data = self._problem.data
        exposure = np.where(
            np.isnan(self._values), 0, 1 if data.exposure is None else data.exposure
        )
        overall = (np.nansum(self._values, axis=1) + 0.5) / exposure.sum(axis=1)
        return self._location("rate", np.log(overall), np.array(2.0), pt.exp)

    def _p(self) -> Tensor:
        return self._location("p", np.zeros(len(self._values)), np.array(2.5), pt.sigmoid)

    def _nu(self) -> Tensor:
        return pm.Gamma("nu", 2, 0.1, dims="class")

    def _n_spreads(self) -> int:
        return 1 if self._problem.covariance == "tied" else self._k

    def _variances(self) -> tuple[Tensor, Tensor]:
        """Give free standard deviations, and the floor that keeps the posterior proper."""
        shape = (self._n_spreads(), len(self._values))
        free = pm.HalfNormal("sigma_standard", 0.5, shape=shape) * pm.Data(
            "sigma_scale", self._span()[1]
        )
        return free, pm.Data("sigma_floor", SIGMA_FLOOR * noise_scale(self._values)) ** 2

    def _sigma(self) -> Tensor:
        free, floor = self._variances()
        return pm.Deterministic(
            "sigma", pt.broadcast_to(pt.sqrt(free**2 + floor)[:, 0], (self._k,)), dims="class"
        )

    def _cov(self) -> Tensor:
        (free, floor), n = self._variances(), len(self._values)
        cov = free[:, :, None] ** 2 * np.eye(n)
        if self._problem.covariance != "diagonal" and n > 1:
            scale = self._span()[1]
            root = _unit_triangles(self._n_spreads(), n) * pm.Data(
                "slope_scale", scale[:, None] / scale
            )
            root = root * free[:, None, :]
            cov = (root[:, :, None] * root[:, None]).sum(axis=3)  # compiles faster than a matmul
        cov = cov + floor * np.eye(n)
        cov = pt.broadcast_to(cov, (self._k, n, n))
        return pm.Deterministic("cov", cov, dims=(*self._dims, "channel_2"))


def _unit_triangles(batch: int, n: int) -> Tensor:
    """Give each channel's slopes on the earlier channels' own noise, with 1 on the diagonal."""
    below = np.broadcast_to(np.tri(n, k=-1, dtype=int), (batch, n, n))
    slopes = pm.Normal("slope_standard", 0, 2, shape=(batch, n * (n - 1) // 2)).ravel()
    return slopes[(below.cumsum() - 1).clip(0)].reshape(below.shape) * below + np.eye(n)


def _observe(
    problem: Problem, z: Tensor, parameters: dict[str, Tensor], dims: tuple[str, ...]
) -> None:
    """Observe the sites with all their channels, and then each group that lacks the same ones."""
    data, shape = problem.data, problem.graph.shape
    complete = ~np.isnan(data.values).any(axis=0)
    every = np.arange(len(data.values))
    if complete.all():
        sites = np.arange(complete.size).reshape(shape)
        _emit(
            "y",
            problem,
            z,
            parameters,
            every,
            sites,
            dims=(*dims, *["channel"] * data.has_channels),
        )
        return
    groups = [(every, np.flatnonzero(complete))] * bool(complete.any()) + data.partial_patterns()
    if len(groups) > _MOST_PATTERNS:
        raise NotImplementedError(
            f"The data have {len(groups)} patterns of missing channels, past the limit of "
            f"{_MOST_PATTERNS} for hidden_potts_model. fit_em has no such limit."
        )
    for number, (channels, sites) in enumerate(groups):
        _emit(
            f"y_{number}" if number else "y", problem, z.ravel()[sites], parameters, channels, sites
        )


def _emit(
    name: str,
    problem: Problem,
    z: Tensor,
    parameters: dict[str, Tensor],
    channels: Array,
    sites: Array,
    **options: Any,
) -> None:
    data: Data = problem.data

    def at_sites(values: Array) -> Array:
        picked = np.moveaxis(np.broadcast_to(values, data.values.shape)[channels][:, sites], 0, -1)
        return picked if data.has_channels else picked[..., 0]

    def by_site(parameter: str) -> Tensor:
        value = parameters[parameter]
        if channels.size < len(data.values) and value.ndim > 1:
            value = value[:, channels] if value.ndim == 2 else value[:, channels[:, None], channels]
        return value[z]

    options["observed"] = at_sites(data.values)
    if problem.emission == "poisson":
        rate = by_site("rate")
        pm.Poisson(
            name, rate if data.exposure is None else rate * at_sites(data.exposure), **options
        )
    elif problem.emission == "bernoulli":
        pm.Bernoulli(name, by_site("p"), **options)
    elif problem.emission == "student-t" and data.has_channels:
        pm.MvStudentT(name, nu=by_site("nu"), mu=by_site("mu"), scale=by_site("cov"), **options)
    elif problem.emission == "student-t":
        pm.StudentT(name, nu=by_site("nu"), mu=by_site("mu"), sigma=by_site("sigma"), **options)
    elif not data.has_channels:
        pm.Normal(name, by_site("mu"), by_site("sigma"), **options)
    elif problem.covariance == "diagonal":
        parameters = parameters | {"sigma": pt.sqrt(pt.diagonal(parameters["cov"], 0, 1, 2))}
        pm.Normal(name, by_site("mu"), by_site("sigma"), **options)
    else:
        pm.MvNormal(name, by_site("mu"), cov=by_site("cov"), **options)
