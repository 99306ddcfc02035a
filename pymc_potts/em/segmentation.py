"""The class probabilities of one data set, and how a fit's estimates give them for new data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.data.scales import thinned
from pymc_potts.em.bias.field import BiasField
from pymc_potts.em.bias.stages import new_bias
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.estimates import Estimates
from pymc_potts.em.loop import METHODS
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.outliers import has_far_values
from pymc_potts.em.start import posterior_table
from pymc_potts.families.contaminated import MOST_OUTLIERS, OUTLIER_SHARE, first_outliers
from pymc_potts.families.parameters import Params
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.states import as_state, by_site, most_probable
from pymc_potts.prior.coordinates import Strength

_SIZE_DRAWS, _SWEEPS_PER_DRAW = 100, 5
_MANY = 0.25  # of the sites; from an eighth to a half, about the same data get the warning


@dataclass(frozen=True, eq=False)
class Segmentation:
    """Data in memory with their (K, n_sites) class probabilities, from which every map follows."""

    model: HiddenPotts  # whose data are already corrected for ``bias``
    params: Params  # that this model uses
    probabilities: Array
    bias: BiasField | None = None

    @cached_property
    def labels(self) -> Array:
        """The most probable class of each site."""
        return most_probable(self.probabilities)

    @cached_property
    def _emission_maps(self) -> dict[str, Array]:
        classes = self.model.without_buffers().classes
        params = {name: self.params[name] for name in classes.parameters}
        names = self.model.traits.maps
        return {name: classes.site_map(name, params, self.probabilities) for name in names}

    def size_draws(self, estimates: Estimates) -> Array:
        """Draw the number of sites with data in each class, given the estimates."""
        model, rng = self.model.without_buffers(), np.random.default_rng(estimates.seed)
        chain, observed = Chain(model.graph, self.labels, rng), model.data.observed
        model.family.look_around(chain.state)
        table = posterior_table(model, self.params, estimates.weights)
        target = estimates.interaction.target(model.graph, table)
        draws = np.empty((_SIZE_DRAWS, model.n_classes))
        for draw in draws:
            chain.gibbs(target, _SWEEPS_PER_DRAW)
            draw[:] = np.bincount(chain.labels()[observed], minlength=model.n_classes)
        return draws

    def site_map(self, name: str) -> Array:
        """Give one map, with a row for each site."""
        if name == "labels":
            return self.labels.astype(np.int64)
        if name == "probabilities":
            return (self.probabilities / self.probabilities.sum(axis=0, dtype=float)).T
        if self.bias and name not in self.model.traits.maps:
            values = self.bias.values.T
            return values if self.model.data.has_channels else values[:, 0]
        return self._emission_maps[name]


def segment(estimates: Estimates, model: HiddenPotts, rng: np.random.Generator) -> Segmentation:
    """Label a model's data under some estimates. They get a bias field of their own."""
    params, interaction, bias = _with_outliers(model, estimates), estimates.interaction, None
    model = model.with_parts(has_outliers=OUTLIER_SHARE in params)
    if model.traits.field_link:
        sharp = model.with_parts(is_blurred=False)
        bias = new_bias(sharp, sharp.spec.used(params), interaction, rng)
        model = bias.corrected(model)
    if model.spec.has_outliers and not estimates.spec.has_outliers:
        model = model.with_parts(has_outliers=has_far_values(model, params, fixed=params))

    params = model.spec.used(params)
    logs, _ = model.log_likelihoods(params)
    coordinates = Strength(model.graph, model.n_classes, interaction)
    estimate = Estimate(params, coordinates.read(interaction), estimates.weights)
    labels = most_probable((logs + model.field).T)
    step = METHODS[estimates.method].label_step(model, coordinates, labels, rng)
    step.burn_in(estimate)
    return Segmentation(model, params, by_site(model.graph, step.probabilities(estimate)), bias)


def _with_outliers(model: HiddenPotts, estimates: Estimates) -> Params:
    """Add a rare outlier component to estimates that have none, if the emission takes one."""
    params = estimates.all_params
    if OUTLIER_SHARE in params or model.traits.field_link:
        return params
    if (scale := model.classes.outlier_scale()) is None:
        return params
    return params | first_outliers(scale, np.full(model.graph.n_sites, -1), model.n_classes)


def mismatch_notes(segmentation: Segmentation) -> list[str]:
    """Estimate the classes again from new, labelled data, and say if many sites' classes move far.

    Far is the spread of one site, so that an image that lacks some classes raises no alarm.
    """
    sites = thinned(np.flatnonzero(segmentation.model.data.observed))
    sample = segmentation.model.with_parts(is_blurred=False).unconnected(sites)
    weights, old = segmentation.probabilities[:, sites], sample.spec.used(segmentation.params)
    new = sample.family.update(as_state(sample.graph, weights), old, {})
    sizes = weights.sum(axis=1)
    n_misfits = sample.family.n_moved_far(old, new, sizes)
    if sample.spec.has_outliers:  # A class at the cap on its share may be nothing but outliers.
        n_misfits += sizes @ (new[OUTLIER_SHARE] - old[OUTLIER_SHARE]) / MOST_OUTLIERS
    if n_misfits <= _MANY * sites.size:
        return []
    return [
        "The fit does not describe these data: many sites are far from their classes' estimates, "
        "so the labels may be wrong. If the data are on another scale, rescale them, or "
        "fit with bias=, which finds each image's own level."
    ]
