"""The model's whole density, for the few comparisons that change labels and parameters at once."""

from contextlib import suppress
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Ordered
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.type import RandomType

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.density import statistics_at
from pymc_potts.bayes.reader.reading import Reading
from pymc_potts.bayes.reader.roles import is_imputed, is_potts
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Interpreted, Point, is_random, name_of, reads
from pymc_potts.data.class_axes import ClassAxes, renamed
from pymc_potts.kernels.statistics import table_total
from pymc_potts.kernels.tables import make_table

type Renaming = dict[str, ClassAxes]  # the variables that follow the classes, with their axes
# What a valid model may raise at a point outside its support, which a probe can be.
INVALID_POINT = (ValueError, AssertionError, ArithmeticError, IndexError)


class JointDensity:
    """Renames classes, and evaluates every term of the density without compiling anything."""

    def __init__(self, reading: Reading) -> None:
        self.reading, model = reading, reading.model
        self._statistics = [sums for potts in reading.potts for sums in potts.collapsed.values()]
        inputs = [tensor for sums in self._statistics for tensor in sums.inputs]
        labels = {*inputs, *(potts.prior.value for potts in reading.sampled)}
        terms = [term.sum() for term in reading.other_terms]
        self._priors = Interpreted([term for term in terms if not reads(term, labels)])
        self._likelihoods = Interpreted([term for term in terms if reads(term, labels)], inputs)

        self._rvs = {
            rv.name: rv for rv in model.free_RVs if not (is_potts(rv) or is_imputed(model, rv))
        }
        self._natural = Interpreted(model.replace_rvs_by_values(model.free_RVs))
        self._transforms = {name: self._transform(rv) for name, rv in self._rvs.items()}

    def _transform(self, rv: Tensor) -> Interpreted | None:
        """Give the map from a variable to its transformed value and its log Jacobian.

        The result is None if the transform depends on other variables.
        """
        natural, transform = rv.type(), self.reading.model.rvs_to_transforms[rv]
        if transform is None:
            return Interpreted([natural.copy(), pt.zeros(())], [natural])
        value = transform.forward(natural, *rv.owner.inputs)
        zeros = pt.zeros(self.shapes[name_of(rv)], rv.dtype)
        if is_random(graph_replace(value, {natural: zeros}, strict=False)):
            return None
        return Interpreted([value, transform.log_jac_det(value, *rv.owner.inputs).sum()], [natural])

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of every free variable."""
        values = self._natural(self.reading.point.__getitem__)
        return {
            rv.name: value.shape
            for rv, value in zip(self.reading.model.free_RVs, values, strict=True)
        }

    @property
    def movable(self) -> list[str]:
        """The variables that a renaming may change, whichever step samples them."""
        return [name for name, transform in self._transforms.items() if transform]

    def value_name(self, name: str) -> str:
        """Give the name that a variable has in a point."""
        return name_of(self.reading.model.rvs_to_values[self._rvs[name]])

    def is_ordered(self, name: str) -> bool:
        """Say whether a transform sorts a variable's last axis."""
        transform = self.reading.model.rvs_to_transforms[self._rvs[name]]
        parts = getattr(transform, "transform_list", [transform])
        return any(isinstance(part, Ordered) for part in parts)

    def natural(self, state: State) -> Point:
        """Give every free variable on its untransformed scale."""
        return dict(zip(self.shapes, self._natural(state.value), strict=True))

    @cached_property
    def _deterministics(self) -> tuple[list[str], Interpreted]:
        """The Deterministics' names, and a function of the free variables that computes them."""
        model = self.reading.model
        inputs = {rv: rv.type(name=rv.name) for rv in model.free_RVs}
        inputs |= {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
        expressions = graph_replace(model.deterministics, inputs, strict=False)
        outputs = {}
        for deterministic, expression in zip(model.deterministics, expressions, strict=True):
            # Imputed data take their shape from a draw, which some distributions cannot make.
            if not any(isinstance(root.type, RandomType) for root in ancestors([expression])):
                outputs[name_of(deterministic)] = expression
        return list(outputs), Interpreted(list(outputs.values()))

    def reads(self, deterministic: str, names: set[str]) -> bool:
        """Say whether a Deterministic depends on any of some variables."""
        model = self.reading.model
        return reads(model[deterministic], {model[name] for name in names})

    def derived(self, natural: Point) -> Point:
        """Evaluate the Deterministics."""
        names, function = self._deterministics
        return dict(zip(names, function(natural.__getitem__), strict=True))

    def renamed(self, state: State, plan: Renaming, old_class: Array) -> tuple[State, float]:
        """Rename the classes in some variables, and give the rise in their log Jacobians."""
        natural, chains = self.natural(state), dict(state.chains)
        values, rise = {}, 0.0
        for name, axes in plan.items():
            if name in chains:
                chains[name] = chains[name].renamed(np.argsort(old_class))
            elif transform := self._transforms[name]:
                new, new_jacobian = transform(state.value, renamed(natural[name], axes, old_class))
                _, old_jacobian = transform(state.value, natural[name])
                rise += float(new_jacobian - old_jacobian)
                value_name = self.value_name(name)
                values[value_name] = np.asarray(new, state.point[value_name].dtype)
        return state.moved(values)._replace(chains=chains), rise

    def priors(self, state: State) -> Array:
        """Evaluate the terms that read no label."""
        with suppress(*INVALID_POINT):
            return np.array(self._priors(state.value), float)
        return np.array([-np.inf])

    def likelihoods(self, state: State) -> Array:
        """Evaluate the terms that read the labels, apart from the Potts priors."""
        with suppress(*INVALID_POINT):
            sums = statistics_at(self._statistics, state)
            return np.array(self._likelihoods(state.value, *sums), float)
        return np.array([-np.inf])

    def total(self, state: State) -> float:
        """Give the log density, without the Potts variables' normalisers."""
        priors = self.priors(state).sum()
        if not np.isfinite(priors):
            return -np.inf
        energy = sum(_energy(potts, state) for potts in self.reading.potts)
        return float(priors + self.likelihoods(state).sum() + energy)


def _energy(variable: PottsVariable, state: State) -> float:
    """Give the unnormalised log prior of a variable's labels."""
    interaction, field = variable.prior_at(state)
    chain = state.chains[variable.name]
    table = make_table(variable.graph, variable.spec.restricted(field))
    target = interaction.target(variable.graph, table)
    if not chain.is_possible(target):
        return -np.inf
    return target.beta * chain.statistic(target) + table_total(variable.graph, table, chain.state)


def has_same_prior(variable: PottsVariable, old: State, new: State, old_class: Array) -> bool:
    """Say whether a variable's β, costs and field are those of another state, once renamed."""
    before, field = variable.prior_at(old)
    after, new_field = variable.prior_at(new)
    k = variable.spec.n_classes
    field = field[:, old_class]
    pairs = [
        (before.beta, after.beta),
        (before.cost_matrix(k)[np.ix_(old_class, old_class)], after.cost_matrix(k)),
        (
            field - field.max(axis=1, keepdims=True),
            new_field - new_field.max(axis=1, keepdims=True),
        ),
    ]
    return all(np.allclose(*pair, rtol=1e-9, atol=1e-9) for pair in pairs)
