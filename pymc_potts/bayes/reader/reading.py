"""Read a model once, for all its chains."""

from collections.abc import Sequence
from functools import cached_property

import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression

from pymc_potts.bayes.compat import stock_choices
from pymc_potts.bayes.density import Density, Statistics, Table
from pymc_potts.bayes.reader.dims import without_dims
from pymc_potts.bayes.reader.roles import exchange_variables, is_imputed, is_potts, read_priors
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.symbolic import Options, Point, evaluate, name_of, reads
from pymc_potts.checks import Tensor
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
    """What some of a model's value variables are to the sampler. No chain changes it.

    Attributes
    ----------
    potts, sampled
        Every Potts variable, and those whose labels are ours to sample.
    imputed
        The variables that are summed out and redrawn.
    exchanged
        Those on which a normaliser with no value depends.
    stock
        Those with no gradient, in a model whose own density is refused.
    smooth
        The rest.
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
        model, names = without_dims(model, self.default_point), list(map(name_of, variables))
        variables = sorted(
            (v for v in model.value_vars if v.name in names), key=lambda v: names.index(v.name)
        )
        self.model, self.options, self.nuts_options = model, options, nuts
        self.point = self.default_point if point is None else point
        priors = read_priors(model)
        self.imputed = [v for v in variables if is_imputed(model, model.values_to_rvs[v])]
        rvs = [
            rv
            for rv in model.basic_RVs + model.potentials
            if model.rvs_to_values.get(rv) not in self.imputed
        ]
        factors = dict(zip(rvs, model.logp(rvs, sum=False), strict=True))
        self.potts = [
            PottsVariable(model, prior, factors, prior.value in variables, self.point, options)
            for prior in priors
        ]
        self.sampled = [each for each in self.potts if each.is_sampled]
        terms = self._with_statistics(factors)
        self.terms = list(terms.values())
        self.other_terms = [term for rv, term in terms.items() if not is_potts(rv)]

        needed = exchange_variables(priors)
        self.exchanged = [v for v in variables if v in needed]
        if self.exchanged and (left_out := [v.name for v in needed if v not in variables]):
            raise ValueError(
                f"One PottsGibbs must sample all the exchange variables, but lacks {left_out}."
            )
        taken = [*self.imputed, *self.exchanged, *(prior.value for prior in priors)]
        rest = [v for v in variables if v not in taken]
        self.stock = self._without_gradient(rest) if needed else []
        self.smooth = [v for v in rest if v not in self.stock]
        if discrete := [v.name for v in self.smooth if v.dtype not in pm.vartypes.float_types]:
            raise ValueError(
                f"PottsGibbs samples Potts and continuous variables, but got {discrete}."
            )

    def _with_statistics(self, factors: dict[Tensor, Tensor]) -> dict[Tensor, Tensor]:
        terms: dict[Tensor, Tensor | None] = dict(factors)
        for each in self.potts:
            prior = each.prior
            terms |= {rv: collapsed.logp for rv, collapsed in each.collapsed.items()}
            own = prior.normalizer.sampler_term(factors[prior.rv], each.boundaries.energy)
            terms[prior.rv] = own if prior.is_random else None
        return {rv: term for rv, term in terms.items() if term is not None}

    def _without_gradient(self, variables: list[Tensor]) -> list[Tensor]:
        smooth = stock_choices(self.model).get(pm.NUTS, [])
        return [v for v in variables if v not in smooth]

    @cached_property
    def tables(self) -> list[Table]:
        """The tabulated normalisers that our variables change."""
        found = []
        for each in self.potts:
            beta, normalizer = each.prior.parameters.beta, each.prior.normalizer
            if each.fixed_field is not None and reads(beta, {*self.smooth, *self.exchanged}):
                curve = normalizer.table(each.fixed_field, Interaction(1.0, None, each.fixed_costs))
                found += [Table(each.name, beta, curve)] if curve else []
        return found

    @cached_property
    def is_collapsed(self) -> bool:
        """Whether no update of a parameter or a table needs the labels themselves."""
        ours, labels = {*self.smooth, *self.exchanged}, {each.prior.value for each in self.potts}
        used = [term for term in self.terms if reads(term, ours)]
        used += [x for each in self.potts for x in each.prior.parameters]
        return not any(each.slow for each in self.sampled) and not any(
            reads(x, labels) for x in used
        )

    @property
    def is_augmented(self) -> bool:
        """Whether the parameters see latent variables that the labels' table sums out."""
        return any(each.is_drawn for potts in self.potts for each in potts.collapsed.values())

    def density(self, variables: list[Tensor], logp: Tensor | None = None) -> Density:
        """Compile the model's density of some variables, or another function of them."""
        tables = []
        if logp is None:
            logp = pt.add(0.0, *(term.sum() for term in self.terms if reads(term, set(variables))))
            tables = [table for table in self.tables if reads(table.beta, set(variables))]
        statistics: list[Statistics] = []
        for each in self.potts:
            statistics += [each.boundaries, each.membership, *each.collapsed.values()]
        return Density(variables, logp, statistics, tables, self.point, self.options)

    @cached_property
    def smooth_density(self) -> Density:
        """The density of :attr:`smooth`, which several moves share."""
        return self.density(self.smooth)

    def size(self, variables: list[Tensor]) -> int:
        """Count the values of some variables."""
        return sum(self.point[name_of(each)].size for each in variables)

    def names(self, variables: list[Tensor]) -> str:
        """List value variables by the names that the user gave them."""
        return ", ".join(self.model.values_to_rvs[each].name for each in variables)
