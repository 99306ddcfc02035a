"""Read a model once, for all its chains."""

from collections.abc import Sequence
from functools import cached_property

import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression

from pymc_potts.aliases import Tensor
from pymc_potts.bayes.compat import stock_choices
from pymc_potts.bayes.density import Density, Statistics, TabulatedPrior
from pymc_potts.bayes.reader.dims import without_dims
from pymc_potts.bayes.reader.effects import SiteEffect, first_site_effect, normals_by_site
from pymc_potts.bayes.reader.precision import sparse_factors
from pymc_potts.bayes.reader.roles import exchange_variables, is_imputed, is_potts, read_priors
from pymc_potts.bayes.reader.series import reduce_series
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.symbolic import Options, Point, evaluate, name_of, reads
from pymc_potts.prior.interaction import Interaction


def default_point(model: pm.Model) -> Point:
    """Give the start that PyMC uses when the user gives none."""
    values = make_initial_point_expression(
        free_rvs=model.free_RVs,
        rvs_to_transforms=model.rvs_to_transforms,
        initval_strategies={},
        return_transformed=True,
    )
    names = (model.rvs_to_values[rv].name for rv in model.free_RVs)
    return dict(zip(names, evaluate(values), strict=True))


class Reading:
    """The roles that a step's variables play, and the model's density. No chain changes it.

    Attributes
    ----------
    potts, sampled
        Every Potts variable, and those whose labels are ours to sample.
    imputed
        The variables that are summed out and redrawn.
    exchanged
        The variables on which an unknown normaliser depends.
    stock
        The variables with no gradient, in a model whose normaliser is unknown.
    smooth
        The other continuous variables, which NUTS samples.
    effects
        The smooth variable that has a value for each site and moves with its label, if any.
    series
        The observed variables whose series at each site is reduced to its statistics.
    terms, other_terms
        The factors of the density, with statistics in place of labels wherever that is possible;
        and the same without the Potts variables' own.
    """

    def __init__(
        self,
        model: pm.Model,
        variables: Sequence[Tensor],
        point: Point | None,
        options: Options,
        nuts: Options,
    ) -> None:
        self.default_point = default_point(model)
        model = without_dims(model, self.default_point)
        by_name = {variable.name: variable for variable in model.value_vars}
        names = dict.fromkeys(map(name_of, variables))
        variables = [by_name[name] for name in names if name in by_name]
        self.model, self.options, self.nuts_options = model, options, nuts
        self.point = self.default_point if point is None else point
        priors = read_priors(model)
        self.imputed = [
            value for value in variables if is_imputed(model, model.values_to_rvs[value])
        ]
        rvs = [
            rv
            for rv in model.basic_RVs + model.potentials
            if model.rvs_to_values.get(rv) not in self.imputed
        ]
        factors = dict(zip(rvs, model.logp(rvs, sum=False), strict=True))
        normals = {prior: normals_by_site(model, prior, self.point) for prior in priors}
        self.series = reduce_series(model, set().union(*normals.values()), self.point)
        factors |= {rv: series.logp for rv, series in self.series.items()}
        sparse = sparse_factors(model, {prior.value for prior in priors}, self.default_point)
        factors = {rv: sparse.get(rv, factor) for rv, factor in factors.items()}
        self.potts = [
            PottsVariable(
                model,
                prior,
                factors,
                is_sampled=prior.value in variables,
                point=self.point,
                options=options,
            )
            for prior in priors
        ]
        self.sampled = [potts for potts in self.potts if potts.is_sampled]
        terms = self._with_statistics(factors)
        self.terms = list(terms.values())
        self.other_terms = [term for rv, term in terms.items() if not is_potts(rv)]

        needed = exchange_variables(priors)
        self.exchanged = [value for value in variables if value in needed]
        left_out = [value.name for value in needed if value not in variables]
        if self.exchanged and left_out:
            raise ValueError(
                f"One PottsGibbs must sample all the exchange variables, but lacks {left_out}."
            )
        taken = [*self.imputed, *self.exchanged, *(prior.value for prior in priors)]
        remaining = [value for value in variables if value not in taken]
        self.stock = self._without_gradient(remaining) if needed else []
        self.smooth = [value for value in remaining if value not in self.stock]
        floats = pm.vartypes.float_types
        discrete = [value.name for value in self.smooth if value.dtype not in floats]
        if discrete:
            raise ValueError(
                f"PottsGibbs samples Potts and continuous variables, but got {discrete}."
            )
        self.effects: dict[PottsVariable, SiteEffect] = {}
        for potts in self.sampled:
            ours = [rv for rv in normals[potts.prior] if model.rvs_to_values[rv] in self.smooth]
            if effect := first_site_effect(model, ours, potts.prior, factors, self.point):
                self.effects[potts] = effect

    def _with_statistics(self, factors: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        """Replace each factor by its function of statistics, and drop the constant Potts priors."""
        terms: dict[Tensor, Tensor | None] = dict(factors)
        for potts in self.potts:
            prior = potts.prior
            terms |= {rv: collapsed.logp for rv, collapsed in potts.collapsed.items()}
            prior_term = prior.normalizer.sampler_term(factors[prior.rv], potts.boundaries.energy)
            terms[prior.rv] = prior_term if prior.is_random else None
        return {rv: term for rv, term in terms.items() if term is not None}

    def _without_gradient(self, variables: list[Tensor]) -> list[Tensor]:
        smooth = stock_choices(self.model).get(pm.NUTS, [])
        return [value for value in variables if value not in smooth]

    @cached_property
    def tables(self) -> list[TabulatedPrior]:
        """The tabulated normalisers that our variables change."""
        tables = []
        for potts in self.potts:
            beta, normalizer = potts.prior.parameters.beta, potts.prior.normalizer
            if potts.fixed_field is not None and reads(beta, {*self.smooth, *self.exchanged}):
                direction = Interaction(1.0, None, potts.fixed_costs)
                curve = normalizer.table(potts.fixed_field, direction)
                if curve:
                    tables.append(TabulatedPrior(potts.name, beta, curve))
        return tables

    @cached_property
    def is_collapsed(self) -> bool:
        """Whether no update of a parameter or a table needs the labels themselves."""
        if any(potts.slow for potts in self.sampled):
            return False
        parameters = {*self.smooth, *self.exchanged}
        labels = {potts.prior.value for potts in self.potts}
        used = [term for term in self.terms if reads(term, parameters)]
        used += [parameter for potts in self.potts for parameter in potts.prior.parameters]
        return not any(reads(expression, labels) for expression in used)

    @property
    def is_augmented(self) -> bool:
        """Whether the parameters see latent variables that the labels' table sums out."""
        return any(sums.is_drawn for potts in self.potts for sums in potts.collapsed.values())

    def density(self, variables: list[Tensor], logp: Tensor | None = None) -> Density:
        """Compile the model's density of some variables, or another function of them."""
        tables = []
        if logp is None:
            logp = pt.add(0.0, *(term.sum() for term in self.terms if reads(term, set(variables))))
            tables = [table for table in self.tables if reads(table.beta, set(variables))]
        statistics: list[Statistics] = []
        for potts in self.potts:
            statistics += [potts.boundaries, potts.membership, *potts.collapsed.values()]
        return Density(variables, logp, statistics, tables, self.point, self.options)

    @cached_property
    def smooth_density(self) -> Density:
        """The density of :attr:`smooth`, which several moves share."""
        return self.density(self.smooth)

    @cached_property
    def exchanged_density(self) -> Density:
        """The density of :attr:`exchanged`, which lacks the priors that need exchange."""
        return self.density(self.exchanged)

    @property
    def blocks(self) -> list[Density]:
        """Those of the two densities above that have any variables."""
        exchanged = [self.exchanged_density] if self.exchanged else []
        return [*exchanged, self.smooth_density] if self.smooth else exchanged

    def size(self, variables: list[Tensor]) -> int:
        """Count the values of some variables."""
        return sum(self.point[name_of(variable)].size for variable in variables)

    def names(self, variables: list[Tensor]) -> str:
        """List value variables by the names that the user gave them."""
        return ", ".join(self.model.values_to_rvs[variable].name for variable in variables)
