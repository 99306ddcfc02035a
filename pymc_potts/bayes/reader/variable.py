"""One Potts variable, with everything that reads it."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.density import Statistics
from pymc_potts.bayes.packed import Packed
from pymc_potts.bayes.reader.classwise import NotClasswise
from pymc_potts.bayes.reader.factors import GeneralLikelihood
from pymc_potts.bayes.reader.local import Colour
from pymc_potts.bayes.reader.reduced import Reduced, features_by_site
from pymc_potts.bayes.reader.roles import Prior
from pymc_potts.bayes.reader.routes import reduce_likelihood
from pymc_potts.bayes.reader.series import Series
from pymc_potts.bayes.reader.tags import Coupled
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import (
    Options,
    Point,
    evaluate,
    inputs_of,
    is_random,
    name_of,
    reads,
    shapes_of,
)
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.checks import as_indices
from pymc_potts.kernels.calls import Call
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.cycle.sums import bind_agreement, bind_class_sizes, bind_one_hot
from pymc_potts.kernels.statistics import class_sizes
from pymc_potts.kernels.tables import blank_table, make_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.interaction import Interaction, as_costs


class Boundaries(Statistics):
    """What the interaction multiplies: S(z) if it is plain, or else the (T, K, K) pair weights."""

    def __init__(self, prior: Prior) -> None:
        self._name, self._n_classes = prior.name, prior.spec.n_classes
        self.is_plain = prior.parameters.is_plain
        shape = (prior.spec.graph.n_edge_types, self._n_classes, self._n_classes)
        self.inputs = [pt.tensor(dtype="float64", shape=() if self.is_plain else shape)]
        self.energy = prior.parameters.edge_energy(*self.inputs)

    def compute(self, state: State) -> Sequence[Array]:
        chain = state.chains[self._name]
        if self.is_plain:
            return [np.array(chain.agreement())]
        return [chain.pair_weights(self._n_classes)]

    def bind(self, workspace: Workspace, results: list[Array]) -> Call:
        if not self.is_plain:
            return super().bind(workspace, results)
        return bind_agreement(workspace.chains[self._name], *results)


class Membership(Statistics):
    """What multiplies the field: class sizes, or one-hot labels."""

    def __init__(self, prior: Prior) -> None:
        self._prior = prior
        self.inputs = [pt.tensor(dtype="float64", shape=prior.parameters.field.type.shape)]

    def compute(self, state: State) -> Sequence[Array]:
        chain, n_classes = state.chains[self._prior.name], self._prior.spec.n_classes
        if self._prior.parameters.field.type.shape[0] == 1:
            return [class_sizes(chain.graph, chain.state, n_classes)[None]]
        return [np.eye(n_classes)[chain.labels()]]

    def bind(self, workspace: Workspace, results: list[Array]) -> Call:
        count = bind_class_sizes if len(results[0]) == 1 else bind_one_hot
        return count(workspace.chains[self._prior.name], *results)


class PottsVariable:
    """The compiled functions that give a Potts variable's conditional distribution.

    Attributes
    ----------
    collapsed
        The likelihoods of the labels that need not be evaluated in full.
    slow
        Every other variable whose density reads the labels, with the reason why it is slow.
    general
        The density of the slow variables, if this step samples the labels.
    parents
        The continuous variables that any of these likelihoods depend on.
    """

    def __init__(
        self,
        model: pm.Model,
        prior: Prior,
        factors: dict[Tensor, Tensor],
        is_sampled: bool,
        point: Point,
        options: Options,
    ) -> None:
        self.prior, self.is_sampled = prior, is_sampled
        self.name, self.spec, self.graph = prior.name, prior.spec, prior.spec.graph
        self.boundaries, self.membership = Boundaries(prior), Membership(prior)
        self._model, z = model, prior.value
        self._observed = None if is_random(z) else evaluate([z])[0]
        parameters = prior.parameters._asdict()
        random = {name: value for name, value in parameters.items() if is_random(value)}
        self._random = list(random)
        fixed = [name for name in parameters if name not in random]
        self._fixed = dict(
            zip(fixed, evaluate([parameters[name] for name in fixed], point), strict=True)
        )
        self.fixed_field = None
        if "field" in fixed:
            self.fixed_field = self._fixed["field"] = self.spec.checked_field(self._fixed["field"])
        if "costs" in fixed:
            costs = as_costs(self.spec.n_classes, self._fixed["costs"])
            self._fixed["costs"] = Interaction.of(0, costs).costs

        hidden = z in model.value_vars
        likelihoods = {
            rv: factor
            for rv, factor in factors.items()
            if hidden and rv is not prior.rv and reads(factor, {z})
        }
        self.parents = {
            name_of(variable)
            for variable in inputs_of(likelihoods.values())
            if variable.dtype.startswith("float")
        }
        self.collapsed: dict[Tensor, Reduced] = {}
        self.slow: dict[Tensor, str] = {}
        for rv, factor in likelihoods.items():
            try:
                self.collapsed[rv] = reduce_likelihood(model, rv, factor, prior, point, options)
            except NotClasswise as reason:
                self.slow[rv] = str(reason)
        canonical = [
            parameter for reduced in self.collapsed.values() for parameter in reduced.canonical
        ]
        outputs = [*random.values(), *canonical]
        self._parameters = Packed(outputs, shapes_of(outputs, point), options)
        start = len(random)
        for reduced in self.collapsed.values():
            reduced.attach(self._parameters, slice(start, start + len(reduced.canonical)))
            start += len(reduced.canonical)
        self.general = None
        if is_sampled and self.slow:
            self.general = GeneralLikelihood(
                [factors[rv] for rv in self.slow], z, self.spec, point, options
            )

    def _labels(self, point: Point) -> Array:
        """Take the labels from a point, and check them."""
        labels = point[self.name] if self._observed is None else self._observed
        if (
            labels.shape != self.graph.shape
            or labels.min() < 0
            or labels.max() >= self.spec.n_classes
        ):
            sites = self.graph.at_sites(labels, self.name)
            labels = as_indices(sites, f"The labels of {self.name}", self.spec.n_classes)
        return labels

    def chain(self, point: Point, rng: np.random.Generator) -> Chain:
        """Take the labels from a point, and fresh random streams from the chain's generator."""
        return Chain(self.graph, self._labels(point), rng)

    def load_labels(self, point: Point, workspace: Workspace) -> None:
        """Put a point's labels in a workspace, which already has any that are observed."""
        if self._observed is not None:
            return
        if not workspace.take_labels(self.name, point[self.name], self.spec.n_classes):
            workspace.chains[self.name].set_labels(self._labels(point).ravel())

    @property
    def n_terms(self) -> int:
        """The number of terms that PyTensor evaluates for one table."""
        n_general = self.general.n_terms * self.spec.n_classes if self.general else 0
        return n_general + sum(reduced.n_terms for reduced in self.collapsed.values())

    def bind_prior_parameters(self, workspace: Workspace) -> tuple[Call, dict[str, Array]]:
        """Bind the evaluation of all the parameters, and give the arrays of the prior's."""
        evaluate, outputs = workspace.evaluated(self._parameters)
        values = dict(self._fixed)
        if "costs" in values:
            values["costs"] = Interaction(0, None, self.fixed_costs).cost_matrix(
                self.spec.n_classes
            )
        values = {name: np.array(value, float, order="C") for name, value in values.items()}
        return evaluate, values | dict(zip(self._random, outputs, strict=False))

    def prior_at(self, state: State) -> tuple[Interaction, Array]:
        """Evaluate the interaction and the field, unchecked."""
        values = self._fixed
        if self._random:
            outputs = state.evaluate(self._parameters)  # The random parameters come first.
            values = values | dict(zip(self._random, outputs, strict=False))
        return Interaction.of(values["beta"], values["costs"]), values["field"]

    @property
    def fixed_costs(self) -> Array | None:
        """The costs, unless they are random or the Potts model's."""
        return self._fixed.get("costs")

    @property
    def has_random_costs(self) -> bool:
        """Whether the costs depend on anything that is sampled."""
        return "costs" in self._random

    @cached_property
    def fixed_table(self) -> Array:
        """The table of the known labels and of any fixed field."""
        field = np.zeros((1, self.spec.n_classes)) if self.fixed_field is None else self.fixed_field
        return make_table(self.graph, self.spec.restricted(field))

    @cached_property
    def _scratch(self) -> list[Array]:
        """Room for a table and its weights."""
        return [blank_table(self.graph, self.spec.n_classes) for _ in range(2)]

    def target(self, state: State) -> Target:
        """Build the labels' conditional distribution, leaving out any coupled terms.

        Its table is overwritten by the next call.
        """
        interaction, field = self.prior_at(state)
        if not interaction.is_finite:  # The check raises an error that says what is wrong.
            Interaction.checked(
                self.graph, self.spec.n_classes, interaction.beta, interaction.costs
            )
        if self.general is not None:
            field = field + self.general.log_likelihoods(state.value)
        if field is self.fixed_field:
            table = self.fixed_table
        else:
            table = make_table(self.graph, self.spec.restricted(field))
        for reduced in self.collapsed.values():
            reduced.tabulate(state, table, self._scratch[0])
            table = self._scratch[0]
        return interaction.target(self.graph, table, self._scratch[1])

    def satisfies_coupled_terms(self, state: State) -> bool:
        """Say whether the terms that couple sites allow the labels."""
        coupled = self.general.coupled if self.general else None
        return coupled is None or bool(coupled(state.value)[0].sum() > -np.inf)

    @cached_property
    def latent(self) -> list[Tensor]:
        """The value variables of the unobserved variables whose densities read the labels."""
        return [self._model.rvs_to_values[rv] for rv in self.slow if rv in self._model.free_RVs]

    def features(self, series: Mapping[Tensor, Series]) -> list[Array]:
        """Arrange the data of every likelihood as (channels, n_sites), for the search."""
        model, n_sites = self._model, self.graph.n_sites
        features = [rows for reduced in self.collapsed.values() for rows in reduced.features()]
        if self.general:
            for rv, sites in zip(self.slow, self.general.factor_tags, strict=False):
                if rv in model.observed_RVs:
                    y = series[rv].projections if rv in series else self._data(rv)
                    features += _features_of(y, sites, self.general.colours, n_sites)
        if not features and self.latent:  # The data then lie a level further down the model.
            latent = {model.values_to_rvs[value] for value in self.latent}
            for rv in model.observed_RVs:
                y = series[rv].projections if rv in series else self._data(rv)
                if y.size == n_sites and reads(rv, latent):
                    features.append(y.reshape(1, -1))
        return features

    def _data(self, rv: Tensor) -> Array:
        return np.asarray(evaluate([self._model.rvs_to_values[rv]])[0], float)


def _features_of(
    y: Array, sites: Array | Coupled, colours: list[Colour] | None, n_sites: int
) -> list[Array]:
    """Give each site its own data or, if it shares them, the mean of those that it touches."""
    if not isinstance(sites, Coupled):
        return features_by_site(y, sites, n_sites)
    if y.size == n_sites:
        return [y.reshape(1, -1)]
    if not colours or colours[0].bins.size != y.size:
        return []
    means = np.empty((1, n_sites))
    for members, bins in colours:
        sums = np.bincount(bins, y.ravel(), minlength=members.size + 1)[:-1]
        counts = np.bincount(bins, minlength=members.size + 1)[:-1]
        means[0, members] = sums / np.where(counts, counts, np.nan)
    return [means]
