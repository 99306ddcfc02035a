"""A Potts variable's prior and its conditional distribution, for the compiled cycles."""

from typing import NamedTuple

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.bayes.reader.variable import PottsVariable
from pymc_potts.bayes.workspace import Workspace
from pymc_potts.kernels.calls import Call, in_order
from pymc_potts.kernels.cycle.sums import bind_table
from pymc_potts.kernels.cycle.targets import BoundTarget, if_valid
from pymc_potts.kernels.cycle.vectors import copy_values
from pymc_potts.kernels.tables import blank_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.interaction import Interaction


class Tabulation(NamedTuple):
    """A target, and the call that updates it and says whether the parameters are valid."""

    update: Call
    target: BoundTarget


def bind_prior(potts: PottsVariable, workspace: Workspace) -> Tabulation:
    """Bind the prior, which takes no account of known labels."""
    _, parameters = potts.bind_prior_parameters(workspace)
    fill, table = bind_table(potts.graph, [parameters["field"]])
    return _tabulation(potts, workspace, fill, [], table)


def bind_conditional(potts: PottsVariable, workspace: Workspace) -> Tabulation:
    """Bind :meth:`PottsVariable.target`."""
    n_classes, fill, parts = potts.spec.n_classes, None, _prior_parts(potts, workspace)
    if potts.general is not None:
        fill, logs = potts.general.bind(workspace)
        parts.append(logs)
    if potts.general is None and potts.fixed_field is not None:
        base = potts.fixed_table
    else:
        fill_base, base = bind_table(potts.graph, parts)
        fill = in_order(fill, fill_base)
    table, likelihoods = blank_table(potts.graph, n_classes) if potts.collapsed else base, []
    for reduced in potts.collapsed.values():
        likelihoods.append(reduced.bind_table(workspace, base, table))
        base = table
    return _tabulation(potts, workspace, fill, likelihoods, table)


def bind_given_likelihood(
    potts: PottsVariable, workspace: Workspace, fill_logs: Call, logs: Array
) -> Tabulation:
    """Bind the conditional distribution under a whole (n_sites, K) log-likelihood."""
    fill, table = bind_table(potts.graph, [*_prior_parts(potts, workspace), logs])
    return _tabulation(potts, workspace, in_order(fill_logs, fill), [], table)


def _prior_parts(potts: PottsVariable, workspace: Workspace) -> list[Array]:
    """Give the log-weights of the field and of any known labels."""
    _, parameters = potts.bind_prior_parameters(workspace)
    if potts.spec.known is None:
        return [parameters["field"]]
    return [parameters["field"], potts.spec.restricted(np.zeros((1, potts.spec.n_classes)))]


def _tabulation(
    potts: PottsVariable,
    workspace: Workspace,
    fill: Call | None,
    likelihoods: list[Call],
    table: Array,
) -> Tabulation:
    """Add the interaction to a table. ``fill`` is from ``bind_table``, and runs first."""
    evaluate, parameters = potts.bind_prior_parameters(workspace)
    # The target needs copies, as it must stay the same while the parameters move on.
    beta, costs = parameters["beta"].copy(), parameters["costs"].copy()
    update = in_order(
        evaluate,
        copy_values(beta.ravel(), parameters["beta"].ravel()),
        copy_values(costs.ravel(), parameters["costs"].ravel()),
        if_valid(beta.ravel(), costs.ravel(), fill or in_order(), in_order(*likelihoods)),
    )

    def current() -> Target:
        interaction = Interaction.of(beta, costs if potts.has_random_costs else potts.fixed_costs)
        return interaction.target(potts.graph, table, target.weights)

    is_plain = beta.ndim == 0 and not potts.has_random_costs and potts.fixed_costs is None
    target = BoundTarget(potts.graph, table, beta.ravel() if is_plain else None, current)
    return Tabulation(update, target)
