"""Short runs of EM for the search, on the whole of a small image or a part of a large one."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.em.convergence import Estimate, average
from pymc_potts.em.loop import QUICK, Settings, run_em
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.start import Known, estimate_from, labels_from, name_classes
from pymc_potts.families.base import Params
from pymc_potts.graph.parts import neighbourhoods
from pymc_potts.prior.coordinates import Pairs
from pymc_potts.prior.interaction import Interaction, critical_scale
from pymc_potts.search.modes import Mode, find_modes, rivals
from pymc_potts.search.proposals import class_moments, indistinct_pairs
from pymc_potts.search.sample import part_size, patch_centres, worst_fit
from pymc_potts.search.starts import Features, by_composition, single_start, varied_starts

_ITERATIONS = 20
# The pseudo-likelihood feeds on its own smoothing, so these runs cap it, in critical values.
CAP = 2.0
# Cells of a type cluster within a domain too. With less smoothing than this, in critical values,
# classes that are mixtures follow those clusters.
DOMAINS = 1.7
_WORSE = 1.5  # times the worst misfit in the part, which suggests a class that it lacks


@dataclass(frozen=True, eq=False)
class Explorer:
    """Runs that learn a cost for each pair of classes, which suits more images than one β does."""

    model: HiddenPotts
    known: Known
    sites: Array | None = None  # of the whole model that this one has, unless it has all

    @cached_property
    def features(self) -> Features:
        """The data on a scale that suits k-means."""
        return Features(self.model.graph, self.model.family.features())

    @cached_property
    def coordinates(self) -> Pairs:
        """The interaction of the runs."""
        graph, k = self.model.graph, self.model.n_classes
        return Pairs(
            graph,
            k,
            Interaction((DOMAINS if self.model.has_domains else 0.7) * critical_scale(graph, k)),
            CAP,
        )

    def run(
        self,
        labels: Array,
        rng: np.random.Generator,
        params: Params | None = None,
        theta: Array | None = None,
    ) -> Mode:
        """Run from some labels and, if they are known, the estimates that go with them."""
        model, coordinates, fixed = self.model, self.coordinates, self.known.fixed
        if params is None:
            classes = name_classes(model, labels, Known({}, {}))
            labels = labels if classes is None else classes[labels]
            params = estimate_from(model, labels)
            params |= {name: value for name, value in fixed.items() if name in params}
        estimate = Estimate(params, coordinates.read(coordinates.rest) if theta is None else theta)
        fixed = {name: value for name, value in fixed.items() if name in params}
        learns = model.graph.n_edges > 0 and not model.has_domains
        settings = Settings(QUICK, coordinates, learns, fixed, _ITERATIONS, None)
        outcome = run_em(model, settings, labels, estimate, rng)
        score = float(np.mean(outcome.objectives[-_ITERATIONS // 3 :]))
        return Mode(
            score,
            outcome.step.chain.labels(),
            *average(model, outcome.history[-_ITERATIONS // 3 :]),
        )

    def search(self, rng: np.random.Generator, earlier: Mode | None = None) -> list[Mode]:
        """Look for the best mode, from varied starts or from an earlier estimate."""
        model = self.model
        if earlier is not None:
            starts = [
                labels_from(model, earlier.params, self.coordinates.interaction(earlier.theta), rng)
            ]
        else:
            kind = by_composition if model.has_domains else varied_starts
            starts = list(kind(self.features, model.n_classes, rng))
            if len(model.field) > 1:
                starts.append(model.field.argmax(axis=1))
        return find_modes(self.features, model.n_classes, starts, partial(self.run, rng=rng), rng)

    def once(self, rng: np.random.Generator) -> list[Mode]:
        """Run from one start."""
        return [self.run(single_start(self.features, self.model.n_classes, rng), rng)]

    def finalists(self, modes: list[Mode], rng: np.random.Generator) -> list[Mode]:
        """Give the best mode and its rivals, once they have run long enough to be compared."""
        for _ in range(2):
            modes = sorted(modes, key=lambda mode: -mode.score)
            modes = [modes[0], *rivals(self.features, self.model.n_classes, modes)[:3]]
            if len(modes) == 1:
                return modes
            modes = [self._continued(mode, rng) for mode in modes]
        modes.sort(key=lambda mode: -mode.score)
        return [modes[0], *rivals(self.features, self.model.n_classes, modes)]

    def _continued(self, mode: Mode, rng: np.random.Generator) -> Mode:
        """Run on, keeping the best score so far, since EM by pseudo-likelihood can drift down."""
        later = self.run(mode.labels, rng, mode.params, mode.theta)
        return later._replace(score=max(mode.score, later.score))

    def deserves_a_chain(self, mode: Mode, best: Mode) -> bool:
        """Ask more than of a rival, since a chain in a poor mode spoils the posterior."""
        return bool(mode.score >= best.score - np.sqrt(self.features.sites.size))

    def indistinct(self, mode: Mode) -> list[tuple[int, int]]:
        """List the pairs of a mode's classes that the data do not tell apart."""
        return indistinct_pairs(
            self.features, mode.labels, self.model.log_likelihoods(mode.params)[0]
        )


class Patches:
    """Chooses the part of a model that is explored."""

    def __init__(self, model: HiddenPotts, known: Known, rng: np.random.Generator) -> None:
        self._whole = Explorer(model, known)
        size = part_size(model.graph, model.n_classes)
        self._centres = None
        if model.graph.n_sites > 2 * size:
            self._centres = patch_centres(self._whole.features, model.n_classes, rng)
            self._size = size // self._centres.size

    def explorer(self) -> Explorer:
        """Give the explorer of the patches so far."""
        if self._centres is None:
            return self._whole
        model = self._whole.model
        graph, sites = neighbourhoods(model.graph, self._centres, self._size)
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
        site, misfit = worst_fit(features, means[sizes > 0], variances[sizes > 0])
        if misfit[site] <= _WORSE * misfit[explorer.sites].max():
            return False
        self._centres = np.append(self._centres, site)
        return True


def explore(
    model: HiddenPotts,
    known: Known,
    rng: np.random.Generator,
    search: bool = True,
    n_init: int = 1,
    n_jobs: int | None = None,
) -> tuple[Explorer, list[Mode]]:
    """Give the best mode, and then its rivals."""
    if simpler := model.stand_in():
        other, modes = explore(simpler, Known({}, {}), rng, search, n_init, n_jobs)
        part = model if other.sites is None else model.part(other.model.graph, other.sites)
        explorer = Explorer(part, known, other.sites)
        return explorer, [
            explorer.run(each.labels, rng, None, None)._replace(score=each.score) for each in modes
        ]
    patches = Patches(model, known, rng)
    explorer = patches.explorer()
    attempt = explorer.search if search else explorer.once
    if n_init == 1:
        modes = attempt(rng)
    else:
        from joblib import Parallel, delayed

        attempts = Parallel(n_jobs)(map(delayed(attempt), rng.spawn(n_init)))
        modes = [mode for found in attempts for mode in found]
    modes = explorer.finalists(modes, rng)
    for _ in range(model.n_classes if search else 0):
        if not patches.add_misfit(explorer, modes[0]):
            break
        explorer = patches.explorer()
        modes = explorer.finalists(explorer.search(rng, earlier=modes[0]), rng)
    return explorer, modes
