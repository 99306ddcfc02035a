"""Read a model once, and compile everything that its chains will share."""

from collections.abc import Mapping, Sequence
from typing import Any

import pymc as pm
import pytensor.tensor as pt
from pymc.sampling.mcmc import assign_step_methods, instantiate_steppers
from pymc.step_methods import CompoundStep

from pymc_potts.bayes.collapsed import recognise
from pymc_potts.bayes.density import Density, TabulatedLogZ
from pymc_potts.bayes.distribution import exchange_is_handled
from pymc_potts.bayes.factors import GeneralLikelihood
from pymc_potts.bayes.labels import Labels
from pymc_potts.bayes.roles import Prior, exchange_variables, is_imputed, is_potts, read_priors
from pymc_potts.bayes.start import default_point, observed_features
from pymc_potts.bayes.symbolic import Compiled, Point, Tensor, inputs_of, reads
from pymc_potts.checks import Array


class Plan:
    """The compiled pieces of the sampler for some of a model's variables.

    Attributes
    ----------
    labels, sampled
        Every Potts variable, and those whose labels are ours to sample.
    density
        Of the variables for NUTS, if there are any.
    exchange
        The other terms and the energy, as functions of the exchange step's variables.
    imputed
        The names of the variables that are summed out, and a function that redraws them.
    others
        Stock steps for variables with no gradient, where the model's own density is refused.
    """

    def __init__(
        self, model: pm.Model, variables: Sequence[Tensor], point: Point, options: Mapping[str, Any]
    ) -> None:
        self.model, self._point, self._options = model, point, options
        self.default_point = default_point(model)
        priors = read_priors(model)
        exchanged = exchange_variables(priors)
        imputed = [v for v in variables if is_imputed(model, model.values_to_rvs[v])]
        self.imputed = [v.name for v in imputed], self._redraw(imputed) if imputed else None
        rvs = [
            rv
            for rv in model.basic_RVs + model.potentials
            if model.rvs_to_values.get(rv) not in imputed
        ]
        self._own_factors = dict(zip(rvs, model.logp(rvs, sum=False), strict=True))
        # The same, with statistics in place of the labels wherever that is possible.
        self._factors = dict(self._own_factors)
        self.features: dict[str, list[Array]] = {}
        self.parents: dict[str, set[str]] = {}
        self.labels = [self._read_labels(prior, prior.value in variables) for prior in priors]
        self.sampled = [each for each in self.labels if each.prior.value in variables]
        self._tables = self._reduce_priors()

        if left_out := [
            v.name for v in exchanged if v not in variables and set(variables) & set(exchanged)
        ]:
            raise ValueError(
                f"One PottsGibbs must sample all the exchange variables, but lacks {left_out}."
            )
        exchanged = [v for v in variables if v in exchanged]
        rest = [v for v in variables if v not in [*imputed, *exchanged, *(p.value for p in priors)]]
        self.others = (
            self._stock_steps(rest) if any(p.route == "exchange" for p in priors) else None
        )
        smooth = [
            v
            for v in rest
            if self.others is None or v.name not in {o.name for o in self.others.vars}
        ]
        if discrete := [v.name for v in smooth if v.dtype not in pm.vartypes.float_types]:
            raise ValueError(
                f"PottsGibbs samples Potts and continuous variables, but got {discrete}."
            )
        self.density = self._density(smooth) if smooth else None
        self.exchanged = [each for each in self.labels if each.prior.route == "exchange"]
        self.exchange = (self._density(exchanged), self._energy(exchanged)) if exchanged else None
        used = [each for each in (self.density, *(self.exchange or ())) if each is not None]
        self.tables = [
            table for table in self._tables if any(table in each.tables for each in used)
        ]
        label_names = {each.name for each in self.labels}
        self.is_collapsed = not any(each.general for each in self.sampled) and not any(
            label_names.intersection(each.reads) for each in (*used, *self.labels)
        )
        del self._own_factors, self._factors, self._point

    def _read_labels(self, prior: Prior, sampled: bool) -> Labels:
        z, spec, model = prior.value, prior.spec, self.model
        hidden = z in model.value_vars
        readers = [
            rv
            for rv, f in self._own_factors.items()
            if hidden and rv is not prior.rv and reads(f, {z})
        ]
        other_labels = {model.rvs_to_values[rv] for rv in model.free_RVs if is_potts(rv)} - {z}
        collapsed, general = [], []
        for rv in readers:
            alone = rv in model.observed_RVs and not reads(self._own_factors[rv], other_labels)
            if found := alone and recognise(model, rv, z, spec, self._point):
                collapsed.append(found)
                self._factors[rv] = found.logp
            else:
                general.append(rv)
        likelihood = None
        self.features[prior.name] = [each.features for each in collapsed]
        self.parents[prior.name] = {
            each.name
            for each in inputs_of(self._own_factors[rv] for rv in readers)
            if each.dtype.startswith("float")
        }
        if sampled and general:
            factors = [self._own_factors[rv] for rv in general]
            likelihood = GeneralLikelihood(factors, z, spec.n_classes, self._point, self._options)
            self.features[prior.name] += observed_features(
                model, general, likelihood.factor_tags, spec.graph.n_sites
            )
        return Labels(prior, collapsed, likelihood, self._point, self._options)

    def _reduce_priors(self) -> list[TabulatedLogZ]:
        """Keep of each Potts density what varies with the variables that NUTS samples."""
        tables = []
        for each in self.labels:
            prior = each.prior
            if prior.route in ("constant", "exchange"):
                del self._factors[prior.rv]
            elif prior.route == "table" and each.fixed_field is not None:
                self._factors[prior.rv] = prior.beta * prior.agreement
                tables.append(
                    TabulatedLogZ(prior.name, prior.beta, prior.spec.table(each.fixed_field))
                )
        return tables

    def _density(self, variables: list[Tensor]) -> Density:
        logp = sum(
            factor.sum() for factor in self._factors.values() if reads(factor, set(variables))
        )
        tables = [table for table in self._tables if reads(table.beta, set(variables))]
        return Density(variables, logp, tables, self._point, self._options)

    def _energy(self, variables: list[Tensor]) -> Density:
        energy = 0.0
        for prior in (each.prior for each in self.exchanged):
            field = pt.switch(prior.membership > 0, prior.field, 0.0)  # a forbidden class is empty
            energy += prior.beta * prior.agreement + (prior.membership * field).sum()
        return Density(variables, energy, [], self._point, self._options)

    def _redraw(self, variables: list[Tensor]) -> Compiled:
        model = self.model
        first = rng = pt.random.rng("generator")
        draws = []
        for variable in variables:
            rv = model.values_to_rvs[variable]
            inputs = model.replace_rvs_by_values(rv.owner.inputs[2:])
            rng, draw = rv.owner.op(
                *inputs,
                size=self._point[variable.name].shape[: rv.owner.op.batch_ndim(rv.owner)],
                rng=rng,
                return_next_rng=True,
            )
            transform = model.rvs_to_transforms[rv]
            draws.append(transform.forward(draw, *draw.owner.inputs) if transform else draw)
        return Compiled(draws, self._options, first=first)

    def _stock_steps(self, variables: list[Tensor]) -> CompoundStep | None:
        """Assign steps as ``pm.sample`` would, on a copy whose density leaves log Z out."""
        names = {each.name for each in variables}
        methods = [
            each
            for each in pm.step_methods.STEP_METHODS
            if not each.__module__.startswith(__package__)
        ]
        with exchange_is_handled(), self.model.copy() as model:
            selected = assign_step_methods(model, methods=methods)[1]
            selected = {
                method: [each for each in assigned if each.name in names]
                for method, assigned in selected.items()
                if method is not pm.NUTS
            }
            steps = instantiate_steppers(
                model, [], selected, initial_point=self._point, compile_kwargs=dict(self._options)
            )
        return CompoundStep(steps if isinstance(steps, list) else [steps]) if steps else None
