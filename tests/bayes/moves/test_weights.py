"""Sparse class weights, against enumeration with quadrature."""

import numpy as np
import oracle
import pymc as pm
import pytensor.tensor as pt
import pytest
from scenes import ONE_CHAIN
from scipy import special, stats

import pymc_potts as pp
from pymc_potts.bayes import spec

GRAPH, CONCENTRATION = pp.Graph.lattice((2, 2)), 0.3
COUNTS, EXPECTED = np.array([[22, 30], [41, 58]]), 35
Z = oracle.labellings(4, 3)
MEMBERS = np.eye(3)[Z]
SIZES = MEMBERS.sum(axis=1)


def beta_nodes(a, b):
    """Give Gauss-Jacobi nodes and weights for a Beta(a, b) distribution."""
    nodes, weights = special.roots_jacobi(24, b - 1, a - 1)
    return (nodes + 1) / 2, weights / weights.sum()


def exact_means():
    """Give P(1, 2, 3 occupied classes), and the means of β, Σw² and each site's level."""
    # A Dirichlet's weights are pieces of a stick that is broken at independent Beta points.
    rules = [beta_nodes(1, 1), *(beta_nodes(CONCENTRATION, n * CONCENTRATION) for n in (2, 1))]
    nodes, weights = (np.reshape(np.meshgrid(*part), (3, -1)) for part in zip(*rules, strict=True))
    beta, first, second = nodes
    w = np.stack([first, (1 - first) * second, (1 - first) * (1 - second)], axis=1)
    energies = np.outer(beta, oracle.agreement(GRAPH, Z)) + np.log(w) @ SIZES.T
    levels = np.linspace(-3, 3, 601)
    logs = stats.poisson.logpmf(COUNTS.reshape(4, 1), EXPECTED * np.exp(levels))
    by_class = np.exp(MEMBERS.swapaxes(1, 2) @ logs) * stats.norm.pdf(levels, 0, 0.5)
    evidence = by_class.sum(axis=-1)
    joint = weights.prod(axis=0)[:, None] * special.softmax(energies, 1) * evidence.prod(axis=1)
    by_node, by_labelling = joint.sum(axis=1) / joint.sum(), joint.sum(axis=0) / joint.sum()
    occupied = np.bincount(np.count_nonzero(SIZES, axis=1), by_labelling)[1:]
    site_levels = np.take_along_axis(by_class @ levels / evidence, Z, axis=1)
    return occupied, by_node @ beta, by_node @ (w**2).sum(axis=1), by_labelling @ site_levels


@pytest.mark.parametrize("normalizer", oracle.cases(["exchange", "auto"], "exchange"))
def test_the_number_of_occupied_classes_matches_enumeration(normalizer, monkeypatch):
    monkeypatch.setattr(spec, "_AUTO_GRADIENT_WORK", 4)  # A tiny graph then gets stored draws.
    with pm.Model():
        field = pt.log(pm.Dirichlet("w", np.full(3, CONCENTRATION)))
        z = pp.Potts("z", pm.Uniform("beta", 0, 1), 3, GRAPH, field=field, normalizer=normalizer)
        pm.Poisson("y", EXPECTED * pt.exp(pm.Normal("level", 0, 0.5, shape=3))[z], observed=COUNTS)
        idata = pp.sample(1000, tune=200, **ONE_CHAIN)
    posterior = idata.posterior.isel(chain=0)
    labels = posterior["z"].values.reshape(-1, 4)
    occupied = np.eye(3)[labels].any(axis=1).sum(axis=1)[:, None] == [1, 2, 3]
    site_levels = np.take_along_axis(posterior["level"].values, labels, axis=1)
    draws = occupied, posterior["beta"], (posterior["w"].values ** 2).sum(axis=1), site_levels
    for values, expected in zip(draws, exact_means(), strict=True):
        oracle.assert_mean(values, expected)
    assert not idata.sample_stats["diverging"].any()
    table = pp.summary(idata, ["z_occupied_is"], kind="stats")
    np.testing.assert_allclose(table["mean"], occupied.mean(axis=0))
