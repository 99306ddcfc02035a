"""Short runs of EM for the search, on the whole of a small image or a part of a large one."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.held_out import HeldOut
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.model import FIRST_STRENGTH, HiddenPotts
from pymc_potts.em.start import estimate_from, labels_from, name_clusters
from pymc_potts.families.contaminated import MOST_OUTLIERS, OUTLIER_SHARE
from pymc_potts.families.parameters import Params
from pymc_potts.graph.parts import interleaved, neighbourhoods
from pymc_potts.prior.coordinates import Coordinates, Pairs
from pymc_potts.prior.interaction import Interaction, critical_scale
from pymc_potts.search.modes import Mode, find_modes, ranked, with_rivals
from pymc_potts.search.noise_range import noise_range
from pymc_potts.search.paired import is_clearly_better
from pymc_potts.search.proposals import class_moments, indistinct_pairs
from pymc_potts.search.sample import WORSE, feature_misfit, part_size, patch_centres
from pymc_potts.search.starts import Features, by_composition, single_start, varied_starts

ITERATIONS = 20  # of a short run
# The pseudo-likelihood feeds on its own smoothing, so short runs cap it, in critical values.
CAP = 2.0
# Cells of a type cluster within a domain too. With less smoothing than this, in critical values,
# classes that are mixtures follow those clusters.
DOMAINS = 1.7


def short_run(
    model: HiddenPotts,
    coordinates: Coordinates,
    learns: bool,
    fixed: Params,
    labels: Array,
    estimate: Estimate,
    rng: np.random.Generator,
) -> tuple[Estimate, Array]:
    """Give the estimate and the labels after enough iterations to compare a run with others."""
    settings = Settings(
        QUICK, coordinates, learns_interaction=learns, fixed=fixed, max_iter=ITERATIONS
    )
    outcome = run_em(model, settings, labels, estimate, rng)
    return outcome.estimate, outcome.step.chain.labels()


@dataclass(frozen=True, eq=False)
class Explorer:
    """Runs that learn a cost for each pair of classes, and a weight for each class.

    The costs suit more images than one β does. Without the weights, a rare class spreads into the
    noise of a large one until both are about the same size.
    """

    model: HiddenPotts
    fixed: Params
    seed: int  # of the folds
    sites: Array | None = None  # of the whole model that this one has, unless it is that model

    @cached_property
    def features(self) -> Features:
        """The data on a scale that suits k-means."""
        return Features(self.model.graph, self.model.family.features())

    @cached_property
    def held_out(self) -> HeldOut:
        """The folds that rank the runs."""
        return HeldOut(self.model, np.random.default_rng(self.seed), is_rough=True)

    @cached_property
    def coordinates(self) -> Pairs:
        """The interaction of the runs."""
        graph, k = self.model.graph, self.model.n_classes
        first = DOMAINS if self.model.has_domains else FIRST_STRENGTH
        return Pairs(graph, k, Interaction(first * critical_scale(graph, k)), CAP)

    def run(self, labels: Array, rng: np.random.Generator, params: Params | None = None) -> Mode:
        """Run from some labels and, if they are known, the parameters that go with them.

        A class that has come to hold many outliers starts again, so that they can be its centre.
        """
        model = self.model
        if params is not None:
            return self._run_from(labels, params, rng)
        labels = name_clusters(model, labels)[labels]
        mode = self._run_from(labels, estimate_from(model, labels), rng)
        if np.max(mode.params.get(OUTLIER_SHARE, 0)) < MOST_OUTLIERS / 2:
            return mode
        again = self._run_from(mode.labels, estimate_from(model, mode.labels), rng)
        return ranked([mode, again])[0]

    def _run_from(self, labels: Array, params: Params, rng: np.random.Generator) -> Mode:
        model, coordinates = self.model, self.coordinates
        fixed = {name: value for name, value in self.fixed.items() if name in params}
        learns = model.graph.n_edges > 0 and not model.has_domains
        equal = np.full(model.n_classes, 1 / model.n_classes)
        first = Estimate(
            params | fixed, coordinates.read(coordinates.rest), equal if learns else None
        )
        estimate, labels = short_run(model, coordinates, learns, fixed, labels, first, rng)
        params, theta, weights = estimate
        scores = self.held_out.scores(
            model, params, coordinates.interaction(theta), labels, weights
        )
        return Mode(
            scores, labels, params, theta, np.ones(equal.size) if weights is None else weights
        )

    def labels_at(self, mode: Mode, rng: np.random.Generator) -> Array:
        """Draw labels at the estimates of a mode, which may be another explorer's."""
        interaction = self.coordinates.interaction(mode.theta)
        return labels_from(self.model, mode.params, interaction, rng, mode.weights)

    def once(self, rng: np.random.Generator) -> list[Mode]:
        """Run from one start."""
        return [self.run(single_start(self.features, self.model.n_classes, rng), rng)]

    def search(self, rng: np.random.Generator, modes: list[Mode]) -> list[Mode]:
        """Look for the best mode, from varied starts and from some modes that are known."""
        model = self.model
        kind = by_composition if model.has_domains else varied_starts
        starts = list(kind(self.features, model.n_classes, rng))
        if len(model.field) > 1:
            starts.append(model.field.argmax(axis=1))
        return self.improve([*modes, *(self.run(labels, rng) for labels in starts)], rng)

    def improve(self, modes: list[Mode], rng: np.random.Generator) -> list[Mode]:
        """Split and merge the classes of the best mode.

        A domain that is split along its clusters of cells scores about as well as the true ones.
        So there a change is kept only if it is clearly better.
        """
        run, first = partial(self.run, rng=rng), ranked(modes)[0]
        improved = find_modes(self.features, self.model.n_classes, modes, run, rng)
        if self.model.has_domains and not is_clearly_better(improved[0].scores, first.scores):
            return modes
        return improved

    def finalists(self, modes: list[Mode], rng: np.random.Generator) -> list[Mode]:
        """Give the best mode, and then its rivals.

        Two classes that the data do not tell apart are one class with noise of a better shape, such
        as a skewed background. That gain says nothing about regions. So a mode with fewer such
        pairs wins if it is clearly better than the best mode would be with the pair merged.
        """
        modes = ranked(modes)
        if pairs := self.indistinct(modes[0]):
            merged = self._merged(modes[0], *pairs[0], rng)
            supported = [
                mode
                for mode in modes
                if is_clearly_better(mode.scores, merged.scores)
                and len(self.indistinct(mode)) < len(pairs)
            ]
            if supported:
                return self.finalists(supported, rng)
        return with_rivals(self.features, self.model.n_classes, modes)

    def _merged(self, mode: Mode, kept: int, emptied: int, rng: np.random.Generator) -> Mode:
        field = self.model.field.copy()
        field[:, kept], field[:, emptied] = field[:, [kept, emptied]].max(axis=1), -np.inf
        labels = np.where(mode.labels == emptied, kept, mode.labels)
        fewer = replace(self, model=replace(self.model, field=field))
        return fewer.run(labels, rng, estimate_from(self.model, labels))

    def indistinct(self, mode: Mode) -> list[tuple[int, int]]:
        """List the pairs of a mode's classes that the data do not tell apart."""
        logs, _ = self.model.log_likelihoods(mode.params)
        return indistinct_pairs(self.features, mode.labels, logs)


class Patches:
    """Chooses the part of a model that is explored."""

    def __init__(self, model: HiddenPotts, fixed: Params, rng: np.random.Generator) -> None:
        self._whole = Explorer(model, fixed, int(rng.integers(2**63)))
        size = part_size(model.graph, model.n_classes)
        self._centres = None
        if model.graph.n_sites > 2 * size:
            self._centres = patch_centres(self._whole.features, model.n_classes, rng)
            self._size = size // self._centres.size

    def explorer(self, lags: Array | None = None) -> Explorer:
        """Give the explorer of the patches so far, whose neighbours lie some lags apart."""
        model = self._whole.model
        if self._centres is not None:
            graph, sites = neighbourhoods(model.graph, self._centres, self._size, lags)
        elif lags is not None:
            graph, sites = interleaved(model.graph, lags)
        else:
            return self._whole
        return replace(self._whole, model=model.part(graph, sites), sites=sites)

    def add_misfit(self, explorer: Explorer, mode: Mode) -> bool:
        """Add any patch where the whole image fits a mode clearly worse than its part does."""
        if self._centres is None or explorer.sites is None:
            return False
        features, k = self._whole.features, explorer.model.n_classes
        labels = np.zeros(features.graph.n_sites, np.uint8)
        labels[explorer.sites] = mode.labels
        sizes, means, variances = class_moments(
            features, labels, k, explorer.sites[explorer.features.sites]
        )
        misfit = feature_misfit(features, means[sizes > 0], variances[sizes > 0])
        site = misfit.argmax()
        if misfit[site] <= WORSE * misfit[explorer.sites].max():
            return False
        self._centres = np.append(self._centres, site)
        return True


@dataclass(frozen=True)
class Exploration:
    """What a search found."""

    explorer: Explorer  # whose neighbours are the model's own
    modes: list[Mode]  # on its sites: the best, and then its rivals
    lags: Array | None  # at which the noise stops being correlated; see ``noise_range``


def explore(
    model: HiddenPotts,
    fixed: Params,
    rng: np.random.Generator,
    search: bool = True,
    n_init: int = 1,
    n_jobs: int | None = None,
) -> Exploration:
    """Find the best mode and its rivals.

    Patches of correlated noise look like regions, and a large background would gain more from
    being split along them than small classes gain from being kept apart. So the search treats as
    neighbours only sites that lie far enough apart for their noise to be independent.
    """
    if simpler := model.stand_in():
        first = explore(simpler, {}, rng, search, n_init, n_jobs)
        sites = first.explorer.sites
        part = model if sites is None else model.part(first.explorer.model.graph, sites)
        explorer = replace(first.explorer, model=part, fixed=fixed)
        modes = [explorer.run(mode.labels, rng) for mode in first.modes]
        return Exploration(explorer, modes, first.lags)
    patches = Patches(model, fixed, rng)
    explorer = near = patches.explorer()
    # A start from single sites' values would find the clusters within domains, and score well.
    modes = [] if model.has_domains else near.once(rng)
    lags = noise_range(near.features, modes[0].labels) if modes else None
    if lags is not None:
        explorer, modes = patches.explorer(lags), []
    modes = _attempts(explorer, modes, search, n_init, n_jobs, rng)
    modes = explorer.finalists(modes, rng)
    for _ in range(model.n_classes if search else 0):
        if not patches.add_misfit(explorer, modes[0]):
            break
        explorer = patches.explorer(lags)
        modes = explorer.improve([explorer.run(explorer.labels_at(modes[0], rng), rng)], rng)
        modes = explorer.finalists(modes, rng)
    if lags is None:
        return Exploration(explorer, modes, None)
    near = patches.explorer()
    modes = [mode._replace(labels=near.labels_at(mode, rng)) for mode in modes]
    return Exploration(near, modes, lags)


def _attempts(
    explorer: Explorer,
    modes: list[Mode],
    search: bool,
    n_init: int,
    n_jobs: int | None,
    rng: np.random.Generator,
) -> list[Mode]:
    """Search, or run from one start, ``n_init`` times. ``modes`` may hold one such run."""
    if search:
        attempt = partial(explorer.search, modes=modes)
        modes = []
    else:
        attempt, n_init = partial(explorer.once), n_init - len(modes)
    if n_init <= 1:
        return modes + attempt(rng) if n_init else modes
    from joblib import Parallel, delayed

    results = Parallel(n_jobs)(map(delayed(attempt), rng.spawn(n_init)))
    return modes + [mode for result in results for mode in result]
