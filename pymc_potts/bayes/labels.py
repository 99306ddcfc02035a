"""The update of one Potts variable's labels."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.bayes.collapsed import Collapsed
from pymc_potts.bayes.factors import GeneralLikelihood, too_short
from pymc_potts.bayes.roles import Prior
from pymc_potts.bayes.symbolic import Compiled, Point, Tensor, evaluate, is_random
from pymc_potts.checks import Array, as_beta, as_indices
from pymc_potts.graph.layout import VOID
from pymc_potts.kernels.blocks import colour_spans
from pymc_potts.kernels.chain import Chain, Target
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.tables import make_table

# Below this β × degree no graph orders, so single-site updates mix by themselves.
_CLUSTER_THRESHOLD = 1.5


def membership(prior: Prior, chain: Chain) -> Array:
    """Give what multiplies the field in the density: class sizes, or one-hot labels."""
    n_classes = prior.spec.n_classes
    if prior.field.type.shape[0] == 1:
        return class_sizes(chain.layout, chain.state, n_classes)[None]
    return np.eye(n_classes)[chain.labels()]


class Labels:
    """Holds a Potts variable in slot order, and publishes what other updates need from it."""

    def __init__(
        self,
        prior: Prior,
        collapsed: list[Collapsed],
        general: GeneralLikelihood | None,
        point: Point,
        options: Mapping[str, Any],
    ) -> None:
        self.prior, self.collapsed, self.general = prior, collapsed, general
        self.name, self.spec, self.graph = prior.name, prior.spec, prior.spec.graph
        self._observed = None if is_random(prior.value) else evaluate([prior.value])[0]
        self.fixed_field = None
        if not is_random(prior.field):
            self.fixed_field = self.spec.checked_field(evaluate([prior.field], point)[0])
        outputs: list[Tensor] = [prior.beta, *[prior.field] * (self.fixed_field is None)]
        outputs += [each for likelihood in collapsed for each in likelihood.parameters]
        try:
            evaluate(outputs, point)
        except IndexError as error:
            raise too_short(self.name, self.spec.n_classes, error) from None
        self._parameters = Compiled(outputs, options)
        self.reads = self._parameters.names

    def begin(self, values: Point, rng: np.random.Generator) -> None:
        """Take the labels from a point, and fresh random streams from the chain's generator."""
        given = values[self.name] if self._observed is None else self._observed
        if given.shape != self.graph.shape or given.min() < 0 or given.max() >= self.spec.n_classes:
            sites = self.graph.at_sites(given, self.name)
            given = as_indices(sites, f"The labels of {self.name}", self.spec.n_classes)
        self.chain, self._rng = Chain(self.graph, given, rng), rng

    def read(self, values: Point) -> tuple[float, Array, list[list[Array]]]:
        """Evaluate β, the field, and the class parameters of each collapsed likelihood."""
        outputs = iter(self._parameters(values))
        beta = float(next(outputs))
        field = next(outputs) if self.fixed_field is None else self.fixed_field
        return beta, field, [[next(outputs) for _ in each.parameters] for each in self.collapsed]

    @cached_property
    def fixed_table(self) -> Array:
        """The table of the known labels and of any fixed field."""
        field = np.zeros((1, self.spec.n_classes)) if self.fixed_field is None else self.fixed_field
        return make_table(self.graph.layout, self.spec.restricted(field))

    @cached_property
    def _buffers(self) -> list[Array]:
        return [self.graph.layout.zeros(self.spec.n_classes) for _ in range(2)]

    def target(self, values: Point) -> Target:
        """Build the labels' conditional distribution, leaving out any coupled terms."""
        beta, field, self._class_parameters = self.read(values)
        if not 0 <= beta < np.inf:
            as_beta(beta, f"The beta of {self.name}")
        if self.general is not None:
            field = field + self.general.log_likelihoods(values)
        fixed = field is self.fixed_field
        table = (
            self.fixed_table
            if fixed
            else make_table(self.graph.layout, self.spec.restricted(field))
        )
        for likelihood, parameters in zip(self.collapsed, self._class_parameters, strict=True):
            likelihood.tabulate(parameters, table, self._buffers[0])
            table = self._buffers[0]
        return Target(self.graph, table, beta, self._buffers[1])

    def update(self, values: Point, n_sweeps: int, clusters: bool) -> None:
        """Draw new labels given everything else."""
        target = self.target(values)
        clusters = clusters and target.beta * self.graph.max_degree > _CLUSTER_THRESHOLD
        if self.general is not None and self.general.coupled is not None:
            self._update_coupled(self.general.coupled, target, values, clusters)
            return
        if clusters:
            self.chain.swendsen_wang(target)
        self.chain.gibbs(target, n_sweeps)

    def _update_coupled(
        self, coupled: Compiled, target: Target, values: Point, clusters: bool
    ) -> None:
        """Propose from the rest of the conditional, and accept by the coupled terms alone."""
        chain, layout = self.chain, self.graph.layout
        z = chain.labels().astype(np.int64)
        arguments = coupled.arguments(values | {self.name: z.reshape(self.graph.shape)})
        current = float(coupled.function(*arguments)[0])

        def attempt(sites: Any, labels: Array) -> None:
            nonlocal current
            old = z[sites].copy()
            z[sites] = labels
            proposed = float(coupled.function(*arguments)[0])
            if proposed >= current - self._rng.standard_exponential() or not current > -np.inf:
                current = proposed
            else:
                z[sites] = old

        if clusters:
            chain.swendsen_wang(target)
            attempt(slice(None), chain.labels())
        for span in colour_spans(layout):  # proposals within a colour do not affect each other
            chain.state = layout.scatter(z, np.uint8, VOID)
            chain.sweep(target, blocks=span)
            proposal = chain.labels()
            for site in np.flatnonzero(proposal != z).tolist():
                attempt(site, proposal[site])
        chain.state = layout.scatter(z, np.uint8, VOID)

    def publish(self, values: Point, fresh: bool = False) -> None:
        """Write the statistics of the labels. ``fresh`` says that ``target`` was just called."""
        values[self.prior.agreement.name] = np.array(self.chain.agreement())
        if self.collapsed:
            all_parameters = self._class_parameters if fresh else self.read(values)[2]
            for likelihood, parameters in zip(self.collapsed, all_parameters, strict=True):
                likelihood.publish(parameters, self.chain.state, values)

    def publish_labels(self, values: Point) -> None:
        """Write the labels themselves."""
        values[self.name] = self.chain.labels().reshape(self.graph.shape).astype(np.int64)

    def identified_classes(self) -> int:
        """Set bit k if a fixed field or a known label tells class k from every other."""
        columns = [row.tobytes() for row in self.fixed_table]
        return sum(1 << k for k, column in enumerate(columns) if columns.count(column) == 1)
