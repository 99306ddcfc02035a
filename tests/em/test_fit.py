import pickle
import subprocess
import sys

import numpy as np
from oracle import stripes

import pymc_potts as pp
from pymc_potts import Graph


def test_fields_starts_and_fixed_values_identify_classes():
    z, y = stripes()
    order = np.array([2, 0, 1])
    seeds = np.zeros((30, 30, 3))
    seeds[0] = np.where(np.eye(3)[order[z[0]]], 0, -np.inf)
    means = np.argsort(order).astype(float)
    for options in (
        {"field": seeds},
        {"field": np.eye(3)[order[z]]},
        {"start": {"mu": means + 0.2}},
        {"fixed": {"mu": means}},
    ):
        fit = pp.fit_em(y, 3, random_seed=0, **options)
        assert (fit.labels == order[z]).mean() > 0.98
    assert fit.params["mu"].tolist() == means.tolist()
    held = pp.fit_em(y, 3, beta=0.7, fixed={"sigma": 0.4}, random_seed=0)
    assert (held.beta, held.params["sigma"].tolist(), held.n_parameters) == (0.7, [0.4] * 3, 3)
    assert set(held.history["beta"]) == {0.7}


def test_mask_predict_repr_and_pickle(rng):
    z, y = stripes()
    mask = rng.random(y.shape) < 0.9
    graph = Graph.lattice(y.shape, mask=mask)
    fit = pp.fit_em(np.where(mask, y, np.inf), 3, graph=graph, random_seed=0)
    np.testing.assert_array_equal(
        fit.labels, pp.fit_em(y[mask], 3, graph=graph, random_seed=0).labels
    )
    assert (fit.labels[~mask] == -1).all()
    assert np.isnan(fit.probabilities[~mask]).all()
    assert (
        pickle.loads(pickle.dumps(fit)).predict(y[:, ::-1])[mask] == z[:, ::-1][mask]
    ).mean() > 0.97
    other_z, other = stripes((12, 45), seed=1)
    assert (pp.fit_em(y, 3, random_seed=0).predict(other) == other_z).mean() > 0.97
    assert "auto" in repr(fit)
    assert "sigma" in repr(fit)


def test_restarts_keep_the_best_mode_and_build_no_table(monkeypatch):
    z, y = stripes((60, 60), sigma=0.1)
    z, y = z.ravel(), y + 3 * (z == 2)
    starts = iter([z > 0, z > 0, z > 0, z > 1, z > 0])  # one more if the noise looks correlated
    monkeypatch.setattr("pymc_potts.em.explore.single_start", lambda *_: next(starts).astype("u1"))
    monkeypatch.setattr("pymc_potts.prior.monte_carlo.measure", None)
    best = pp.fit_em(y, 2, method="icm", search=False, n_init=4, random_seed=0)
    np.testing.assert_array_equal(best.labels.ravel(), z > 1)


def test_fit_em_does_not_import_pymc():
    code = "import sys, pymc_potts as pp; pp.fit_em([[0, 0.1, 1, 1.1]] * 4, 2); "
    code += "print({'pymc', 'pytensor'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
