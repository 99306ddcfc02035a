"""The part that each variable of a model plays in the sampler."""

from dataclasses import dataclass
from functools import cached_property

import pymc as pm
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from pymc_potts.aliases import Tensor
from pymc_potts.bayes.distribution import PottsRV
from pymc_potts.bayes.normalizers import Normalizer, PottsParameters, choose_normalizer
from pymc_potts.bayes.spec import PottsSpec
from pymc_potts.bayes.symbolic import inputs_of, is_random, name_of


def is_potts(variable: Variable) -> bool:
    """Say whether a random variable is a Potts variable."""
    return variable.owner is not None and isinstance(variable.owner.op, PottsRV)


@dataclass(frozen=True, eq=False)
class Prior:
    """A Potts variable, with its parameters as expressions of the model's value variables."""

    rv: Tensor
    value: Tensor  # the labels' value variable, or the observed labels
    parameters: PottsParameters

    @property
    def name(self) -> str:
        """The variable's name."""
        return name_of(self.rv)

    @property
    def spec(self) -> PottsSpec:
        """The graph, K and the choice of normaliser."""
        return self.rv.owner.op.spec

    @property
    def is_random(self) -> bool:
        """Whether anything that is sampled changes log Z."""
        return any(map(is_random, self.parameters))

    @cached_property
    def normalizer(self) -> Normalizer:
        """How log Z is handled."""
        return choose_normalizer(self.spec, self.parameters)

    @property
    def needs_exchange(self) -> bool:
        """Whether log Z varies and is unknown."""
        return self.is_random and self.normalizer.needs_exchange


def read_priors(model: pm.Model) -> list[Prior]:
    """List a model's Potts variables."""
    priors = []
    for rv in filter(is_potts, model.basic_RVs):
        tensors = model.replace_rvs_by_values(list(rv.owner.op.dist_params(rv.owner)))
        parameters = PottsParameters(*(tensor.astype("float64") for tensor in tensors))
        priors.append(Prior(rv, model.rvs_to_values[rv], parameters))
    return priors


def exchange_variables(priors: list[Prior]) -> list[Tensor]:
    """List the value variables on which an unknown normaliser depends."""
    variables = inputs_of(
        tensor for prior in priors if prior.needs_exchange for tensor in prior.parameters
    )
    for variable in variables:
        if variable.dtype not in pm.vartypes.float_types:
            raise NotImplementedError(
                "The exchange algorithm needs continuous parameters, but the beta, field or "
                f"costs of a Potts variable depends on the discrete variable {variable.name}."
            )
    return variables


def is_imputed(model: pm.Model, rv: Tensor) -> bool:
    """Say whether a free variable follows from the labels, and nothing follows from it.

    Such a variable, usually a missing observation, is summed out and then redrawn. Conditioning
    on it would pin its site to the class that it was last drawn from.
    """
    op = rv.owner.op
    if not isinstance(op, RandomVariable) or isinstance(op, PottsRV | CustomDistRV):
        return False
    parents = ancestors(rv.owner.inputs, blockers=model.basic_RVs)
    if not any(is_potts(parent) and parent in model.free_RVs for parent in parents):
        return False
    others = [other for other in model.basic_RVs + model.potentials if other is not rv]
    return rv not in ancestors(others) and has_default_transform(model, rv)


def has_default_transform(model: pm.Model, rv: Tensor) -> bool:
    """Say whether a variable has the transform that PyMC gives a copy of it in an empty model."""
    copy = rv.owner.clone().outputs[rv.index]
    with pm.Model(model=None) as empty:
        empty.register_rv(copy, "copy")
    return type(model.rvs_to_transforms[rv]) is type(empty.rvs_to_transforms[copy])


def is_claimed(model: pm.Model, rv: Tensor, has_grad: bool) -> bool:
    """Say whether ``PottsGibbs`` should sample a free variable."""
    priors = [
        Prior(potts, potts, PottsParameters(*potts.owner.op.dist_params(potts.owner)))
        for potts in model.basic_RVs
        if is_potts(potts)
    ]
    # PyMC's steps cannot evaluate a density that needs exchange, so they all run inside ours.
    if is_potts(rv) or any(prior.needs_exchange for prior in priors):
        return True
    if not any(prior.rv in model.free_RVs or is_random(prior.parameters.beta) for prior in priors):
        return False
    return (has_grad and rv.dtype in pm.vartypes.float_types) or is_imputed(model, rv)
