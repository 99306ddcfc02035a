"""Exact answers by brute force, which share no code with the package."""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import pymc_potts as pp


def labellings(n_sites, n_classes):
    return np.array(list(itertools.product(range(n_classes), repeat=n_sites)))


def agreement(graph, z):
    return (z[..., graph.edges[:, 0]] == z[..., graph.edges[:, 1]]) @ graph.weights


def edge_energy(graph, z, beta, costs=None):
    first, second = z[..., graph.edges[:, 0]], z[..., graph.edges[:, 1]]
    cost = 1.0 * (first != second) if costs is None else np.asarray(costs)[first, second]
    pull = np.broadcast_to(beta, graph.n_edge_types)[graph.edge_types] * graph.weights
    return np.where(
        np.isinf(cost).any(axis=-1), -np.inf, (1 - np.nan_to_num(cost, posinf=0)) @ pull
    )


def log_weights(graph, n_classes, beta, field=None, costs=None):
    """Give every labelling and its unnormalised log probability."""
    z = labellings(graph.n_sites, n_classes)
    field = np.zeros(n_classes) if field is None else np.reshape(field, (-1, n_classes))
    field = np.broadcast_to(field, (graph.n_sites, n_classes))
    return z, edge_energy(graph, z, beta, costs) + field[np.arange(graph.n_sites), z].sum(axis=1)


def moments(graph, n_classes, beta, field=None, costs=None):
    z, logs = log_weights(graph, n_classes, beta, field, costs)
    p, s = softmax(logs), np.nan_to_num(edge_energy(graph, z, 1.0, costs), neginf=0)
    return logsumexp(logs), p @ s, p @ (s - p @ s) ** 2


def features(graph, z, n_classes):
    """Give each site's one-hot label and each edge's agreement."""
    one_hot = (z[..., None] == np.arange(n_classes)).reshape(*z.shape[:-1], -1)
    return np.concatenate([one_hot, z[..., graph.edges[:, 0]] == z[..., graph.edges[:, 1]]], -1)


def assert_mean(draws, expected, name="", sigmas=4.5):
    """Compare the mean over the first axis, within its Monte Carlo error by batch means."""
    draws = np.asarray(draws, float)
    batches = draws[: len(draws) // 50 * 50].reshape(50, -1, *draws.shape[1:]).mean(axis=1)
    error = batches.std(axis=0, ddof=1) / np.sqrt(50)
    # A rare event may not occur at all.
    excess = np.abs(draws.mean(axis=0) - expected) - sigmas * error - 3 / len(draws)
    assert np.all(excess <= 0), f"{name}: {draws.mean(axis=0)} is not {expected} ± {error}"


def strip_log_z(shape, beta, field, costs=None):
    """Sum over a narrow lattice row by row. ``field`` has shape (rows, columns, K)."""
    rows = labellings(shape[1], field.shape[-1])
    (down, across), pull = (
        np.broadcast_to(beta, 2),
        np.eye(field.shape[-1]) if costs is None else 1 - costs,
    )
    within = across * pull[rows[:, 1:], rows[:, :-1]].sum(axis=1)
    between = np.exp(down * pull[rows[:, None], rows].sum(axis=2))
    total, message = 0.0, np.ones(len(rows))
    for number, row_field in enumerate(np.broadcast_to(field, (*shape, field.shape[-1]))):
        logs = within + row_field[np.arange(shape[1]), rows].sum(axis=1)
        message = (message @ between if number else message) * np.exp(logs - logs.max())
        total += logs.max() + np.log(message.sum())
        message /= message.sum()
    return total


def noisy_image(shape, n_classes=3, beta=0.9, sigma=0.5, seed=0):
    z = pp.simulate(pp.Graph.lattice(shape), n_classes, beta, random_seed=seed)
    return z, z + 1 + sigma * np.random.default_rng([seed, 1]).normal(size=shape)


def stripes(shape=(30, 30), n_classes=3, sigma=0.3, seed=0):
    z = np.broadcast_to(np.arange(shape[-1]) * n_classes // shape[-1], shape).copy()
    return z, z + sigma * np.random.default_rng(seed).normal(size=shape)


def cases(names, *quick):
    """List parameters, of which ``make test`` runs only the quick ones."""
    return [
        name if name in quick else pytest.param(name, marks=pytest.mark.thorough) for name in names
    ]
