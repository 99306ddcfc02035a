"""The route of a recorded variable, whose classes' own distribution a family matches."""

from collections.abc import Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.reader.classwise import NotClasswise, Reader
from pymc_potts.bayes.reader.collapsed import match_distribution, observations
from pymc_potts.bayes.reader.reduced import Reduced
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.recorded import Recorded
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, evaluate
from pymc_potts.kernels.blend import Blend
from pymc_potts.kernels.states import as_state
from pymc_potts.kernels.statistics import table_total
from pymc_potts.kernels.tables import blank_table, copy_table, flat_table


class RecordedFamily(Reduced):
    """Gives the exact density and its gradient, at the parameters that it is evaluated at.

    The gradient is that of the family's density of the true, pure values, in expectation. So the
    family's own statistics serve, taken from each site's probability of being pure.
    """

    is_sufficient = False

    def __init__(self, model: pm.Model, rv: Tensor, prior: Prior, point: Point) -> None:
        recorded: Recorded = rv.owner.op.recorded
        parts = recorded.parts(rv.owner.op.dist_params(rv.owner))
        k, graph = prior.spec.n_classes, prior.spec.graph
        reader = Reader(prior.value, k, point)
        sites, classes = reader.read(*model.replace_rvs_by_values([parts.labels]))
        if not np.array_equal(evaluate([classes])[0], np.arange(k)):
            raise NotClasswise("its labels are not the Potts variable's own")
        y = observations(model, rv)
        distribution = recorded.class_distribution(parts)
        self._family, self.canonical = match_distribution(
            model, distribution, y, prior, point, recorded.margins
        )
        self._labels, self._graph = prior.name, graph
        self.route = f"the {self._family.name} family, with its intervals, mixed sites and outliers"

        # kept × f + other = 2 kept × (f + other / kept) / 2, which is an even blend.
        kept, other = np.zeros((k, graph.n_sites)), np.full((k, graph.n_sites), -np.inf)
        for table, values in zip(
            (kept, other), reader.fixed_values(list(parts.tables)), strict=False
        ):
            table[:, sites.ravel()] = values.reshape(-1, k).T
        self._blend, self._even = Blend(graph, k), np.full(k, 0.5)
        self._blend.alternative = as_state(
            graph, other - kept - self._family.site_constants(slice(None))
        )
        self._kept, self._base = as_state(graph, kept), blank_table(graph, k)
        self._logs = blank_table(graph, k, float)

        first, blank = evaluate(self.canonical, point), as_state(graph, np.zeros(graph.n_sites))
        with np.errstate(all="ignore"):  # only the shapes matter, and the point may be invalid
            drawn = self._family.drawn(blank, first, np.random.default_rng(0))
            shapes = [
                (),
                *(array.shape for array in (*self._family.statistics(drawn, first), *first)),
            ]
        self.inputs = [pt.tensor(dtype="float64", shape=shape) for shape in shapes]
        n = len(self.canonical)
        value, *sums = self.inputs[:-n]
        density = self._family.log_density
        self.logp = value + density(sums, self.canonical) - density(sums, tuple(self.inputs[-n:]))

    def _tabulate(self, canonical: Sequence[Array], base: Array, table: Array) -> None:
        self._family.tabulate(canonical, flat_table(len(table)), self._blend.logs)
        self._blend.tabulate(self._even, base, table)

    def tabulate(self, state: State, base: Array, table: Array) -> None:
        copy_table(base, self._base)
        self._base += self._kept
        self._tabulate(self.parameters(state), self._base, table)

    def _statistics(self, labels: Array, canonical: Sequence[Array]) -> list[Array]:
        # No parameter moves ``kept``, but a move that renames the labels must see it.
        self._tabulate(canonical, self._kept, self._logs)
        value = table_total(self._graph, self._logs, labels)
        pure, _, _ = self._blend.split(labels)
        sums = self._family.expected_statistics(pure, canonical)
        return [np.asarray(array, float) for array in (value, *sums, *canonical)]

    def compute(self, state: State) -> Sequence[Array]:
        try:
            return self._statistics(state.chains[self._labels].state, self.parameters(state))
        except ValueError:  # a trajectory or a probe has reached parameters that overflow
            return [np.full(array.type.shape, np.nan) for array in self.inputs]

    def features(self) -> list[Array]:
        return [self._family.features()]
