"""Reading a likelihood off the model's graph."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph.replace import graph_replace

import pymc_potts as pp
from pymc_potts.bayes.reader.classwise import NotClasswise
from pymc_potts.bayes.reader.collapsed import match_family
from pymc_potts.bayes.reader.factors import GeneralLikelihood
from pymc_potts.bayes.reader.roles import read_priors
from pymc_potts.bayes.symbolic import Compiled, evaluate
from pymc_potts.kernels.states import as_state

pytestmark = pytest.mark.usefixtures("interpreted")
PYTHON = {"mode": "FAST_COMPILE"}
TABLE = np.array([[0.3, 1.0, -1.0], [2.0, 0.1, 0.5], [-0.4, 0.9, 1.5]])
ROWS, COLUMNS = np.indices((3, 3))


# Each takes and gives a 3×3 tensor. The first group keeps one site in each element.
SEPARATE = {
    "sin": lambda x, z: pt.sin(x) * TABLE,
    "transpose": lambda x, z: x.T,
    "flip": lambda x, z: x[::-1],
    "roll": lambda x, z: pt.roll(x, 1, axis=1),
    "repeat": lambda x, z: x[[0, 0, 2]],
    "reshape": lambda x, z: x.ravel()[::-1].reshape(x.shape),
    "broadcast": lambda x, z: pt.broadcast_to(x[1], (3, 3)),
    "overwrite": lambda x, z: x[0].set(x[2]),
    "join": lambda x, z: pt.concatenate([x[:2], TABLE[:1]]),
    "channels": lambda x, z: (x[..., None] * TABLE[0]) @ TABLE[1],
    "softmax": lambda x, z: pt.special.softmax(x[..., None] * TABLE[0], axis=-1)[..., 0],
    "threshold": lambda x, z: pt.as_tensor(TABLE)[ROWS, (x > 0.5).astype(int)],
    "one-hot": lambda x, z: (
        pt.extra_ops.to_one_hot((x > 0).ravel().astype(int), 3) @ TABLE[0]
    ).reshape((3, 3)),
}
ANY = SEPARATE | {
    "with z": lambda x, z: x * pt.as_tensor(TABLE[1])[z],
    "shifted": lambda x, z: x + pt.roll(x, 1, axis=0),
    "centred": lambda x, z: x - x.mean(axis=0),
    "product": lambda x, z: x @ TABLE,
    "cumsum": lambda x, z: x.cumsum(axis=1),
    "sort": lambda x, z: pt.sort(x, axis=0),
    "pointer": lambda x, z: x[ROWS, z],
    "scatter": lambda x, z: pt.zeros((3, 3))[ROWS, z].inc(x),
    "increment": lambda x, z: x[[0, 0]].inc(x[1:]),
    "count": lambda x, z: x + x[pt.eq(z, 0)].shape[0],
    "slice": lambda x, z: x + x[: z[0, 0]].shape[0],
    "einsum": lambda x, z: pt.einsum("ij,jk->ik", x, TABLE),
    "solve": lambda x, z: pt.linalg.solve(TABLE, x),
    "row softmax": lambda x, z: pt.special.softmax(x, axis=1),
}
ENDINGS = {
    "normal": lambda x: pm.Normal("y", x, 1 + x**2, observed=TABLE),
    "checked": lambda x: pm.Normal("y", 0, x, observed=TABLE),
    "summed": lambda x: pm.Potential("y", -(x**2).sum() / 2 - 3 * pt.cos(x).mean()),
    "rows": lambda x: pm.MvNormal("y", x, np.eye(3) + 0.5, observed=TABLE),
    "squared sum": lambda x: pm.Potential("y", x.sum() ** 2),
}


def read(steps, ending):
    with pm.Model() as model:
        z = pp.Potts("z", 1.0, 3, shape=(3, 3))
        x = pt.as_tensor([0.2, 0.9, 1.7])[z]
        for step in steps:
            x = ANY[step](x, z)
        ENDINGS[ending](x)
    point = {"z": np.zeros((3, 3), int)}
    (factor,) = model.logp(model["y"], sum=False)
    likelihood = GeneralLikelihood([factor], model.rvs_to_values[z], z.owner.op.spec, point, PYTHON)
    density = model.compile_fn(
        factor.sum(), inputs=model.value_vars, on_unused_input="ignore", **PYTHON
    )
    return likelihood, density, likelihood.log_likelihoods(point.get)


@pytest.mark.filterwarnings("ignore:PyTensor could not link")
@settings(max_examples=300)
@given(st.lists(st.sampled_from(list(ANY)), max_size=4), st.sampled_from(list(ENDINGS)))
def test_table_and_coupled_terms_reproduce_the_density(steps, ending):
    with np.errstate(all="ignore"):
        likelihood, density, table = read(steps, ending)
        if set(steps) <= set(SEPARATE) and ending in ("normal", "checked", "summed"):
            assert likelihood.coupled is None
        ours, theirs = [], []
        for z in np.random.default_rng(0).integers(3, size=(12, 3, 3)):
            rest = likelihood.coupled({"z": z}.get)[0].sum() if likelihood.coupled else 0
            ours.append(table[np.arange(9), z.ravel()].sum() + rest)
            theirs.append(density({"z": z}))
    possible = np.isfinite(theirs)
    if possible.any():  # or else a term that reads no label rules everything out
        np.testing.assert_array_equal(np.isfinite(ours), possible)
        gaps = np.array(ours)[possible] - np.array(theirs)[possible]
        np.testing.assert_allclose(
            gaps, gaps[0], atol=1e-8 * (1 + np.abs(np.array(theirs)[possible]).max())
        )


MASK = TABLE > 0
COMMON = {
    "shared sigma": (True, lambda z, m: pm.Normal("y", m[z], m[0], observed=TABLE)),
    "precision": (True, lambda z, m: pm.Normal("y", 2 * m[z] + 1, tau=m[z], observed=TABLE)),
    "masked": (True, lambda z, m: pm.Normal("y", m[z[MASK]], m[z][MASK], observed=TABLE[MASK])),
    "channels": (
        True,
        lambda z, m: pm.Normal(
            "y", (m[:, None] * m[:2])[z], m[:2], observed=np.stack([TABLE, TABLE.T], -1)
        ),
    ),
    "shared covariance": (
        True,
        lambda z, m: pm.MvNormal(
            "y", (m[:, None] * m)[z.ravel()], pt.diag(m) + 0.3, observed=np.tile(TABLE, (3, 1))
        ),
    ),
    "class cholesky": (
        True,
        lambda z, m: pm.MvNormal(
            "y",
            (m[:, None] * m[:2])[z],
            chol=(m[:, None, None] * np.tri(2))[z],
            observed=np.stack([TABLE, TABLE.T], -1),
        ),
    ),
    "exposure": (True, lambda z, m: pm.Poisson("y", m[0] * (2 + TABLE) * m[z] / 3, observed=ROWS)),
    "certain class": (True, lambda z, m: pm.Bernoulli("y", pt.sigmoid(m)[z], observed=MASK)),
    "gamma": (True, lambda z, m: pm.Gamma("y", mu=m[z], sigma=m[0], observed=2 + TABLE)),
    "student-t": (
        True,
        lambda z, m: pm.StudentT("y", m[z], mu=z * m[0], sigma=m[1], observed=TABLE),
    ),
    "multivariate t": (
        True,
        lambda z, m: pm.MvStudentT(
            "y",
            nu=m[z],
            mu=(m[:, None] * m[:2])[z],
            scale=pt.diag(m[1:]) + 0.3,
            observed=np.stack([TABLE, TABLE.T], -1),
        ),
    ),
    "independent t channels": (
        False,
        lambda z, m: pm.StudentT(
            "y", 3, mu=(m[:, None] * m[:2])[z], observed=np.stack([TABLE, TABLE.T], -1)
        ),
    ),
    "site sigma": (False, lambda z, m: pm.Normal("y", m[z], 2 + TABLE, observed=TABLE)),
    "row sigma": (False, lambda z, m: pm.Normal("y", m[z], m, observed=TABLE)),
    "two sites": (False, lambda z, m: pm.Normal("y", m[z], m[z.T], observed=TABLE)),
    "random exposure": (
        False,
        lambda z, m: pm.Poisson("y", pt.exp(m[0] * TABLE + m[z]), observed=ROWS),
    ),
    "site as channel": (
        False,
        lambda z, m: pm.MvNormal("y", m[z], np.eye(3) + 0.5, observed=TABLE),
    ),
}


@pytest.mark.parametrize("name", COMMON)
def test_statistics_reproduce_the_density_or_are_not_used(name, rng):
    expected, likelihood = COMMON[name]
    with pm.Model() as model:
        z = pp.Potts("z", 1.0, 3, shape=(3, 3))
        y = likelihood(z, pm.HalfNormal("m", shape=3))
    (prior,) = read_priors(model)
    if not expected:
        with pytest.raises(NotClasswise):
            match_family(model, y, prior, model.initial_point())
        return
    found, gaps = match_family(model, y, prior, model.initial_point()), []
    for _ in range(4):
        point = {"z": rng.integers(3, size=(3, 3)), "m_log__": 0.3 * rng.normal(size=3)}
        state = as_state(prior.spec.graph, point["z"].ravel())
        sums = found.family.statistics(state, evaluate(found.canonical, point))
        if found.is_sufficient:
            point["m_log__"] = 0.3 * rng.normal(size=3)
        gap = graph_replace(
            found.logp, dict(zip(found.inputs, map(pt.constant, sums), strict=True)), strict=False
        ) - model.logp(y)
        value, gradient = evaluate([gap, pytensor.grad(gap, model.value_vars[1])], point)
        np.testing.assert_allclose(gradient, 0, atol=1e-4)
        gaps.append(value)
    np.testing.assert_allclose(gaps, gaps[0], atol=1e-4)


def test_stand_ins_for_sums_and_splits_give_numpys_values(rng):
    x, values = pt.tensor("x", shape=(2, 3, 4)), rng.normal(size=(2, 3, 4))
    outputs = [x.sum(axis=(0, 2)), x.sum(axis=1), x[:, ::2].sum(), *pt.split(x, [1, 3], axis=-1)]
    expected = [values.sum(axis=(0, 2)), values.sum(axis=1), values[:, ::2].sum()]
    compiled = Compiled(outputs, {"mode": "NUMBA"})
    kinds = {type(node.op).__name__ for node in compiled.function.maker.fgraph.apply_nodes}
    assert "LastAxesSum" in kinds and "Split" not in kinds
    for found, exact in zip(
        compiled({"x": values}.get), expected + np.split(values, [1], axis=-1), strict=True
    ):
        np.testing.assert_allclose(found, exact)
