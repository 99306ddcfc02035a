import gc
import os
import subprocess
import sys

import numba
import numpy as np
import pytest
from oracle import agreement, assert_mean, edge_energy, features, log_weights
from scipy.special import softmax

import pymc_potts as pp
from pymc_potts import Graph
from pymc_potts.graph.layout import LANES
from pymc_potts.jit import empty, inlined, kernel, zeros
from pymc_potts.kernels import lane_math, random, simd
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.tables import make_table
from pymc_potts.kernels.target import Target
from pymc_potts.prior.interaction import Interaction
from pymc_potts.progress import progress, silenced

HOLE = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 0]])
GRAPHS = {
    "line": lambda: Graph.lattice(7),
    "ring": lambda: Graph.lattice(6, periodic=True),
    "square": lambda: Graph.lattice((2, 4)),
    "odd torus": lambda: Graph.lattice((3, 3), periodic=True),
    "cylinder": lambda: Graph.lattice((4, 2), periodic=True, connectivity=2),
    "masked diagonal": lambda: Graph.lattice((3, 3), connectivity=2, mask=HOLE),
    "spaced": lambda: Graph.lattice((2, 3), connectivity=2, spacing=(1, 2)),
    "cube 6": lambda: Graph.lattice((2, 2, 2)),
    "cube 18": lambda: Graph.lattice((2, 2, 2), connectivity=2),
    "cube 26": lambda: Graph.lattice((2, 2, 2), connectivity=3),
    "weighted": lambda: Graph.from_edges(
        [[0, 1], [1, 2], [2, 0], [3, 4]], n_sites=6, weights=[2, 0.3, 1, 1.5]
    ),
    "points": lambda: Graph.from_points(np.random.default_rng(0).random((7, 2))),
}
UPDATES = {
    "gibbs": lambda chain, target: chain.gibbs(target, 1),
    "logarithmic": Chain.sweep,
    "swendsen-wang": Chain.update_clusters,
}


@kernel
def _fill_with_bits(streams, out):
    for row in range(len(out)):
        simd.store(out, (row, 0), random.next_bits(streams, 0))


@kernel
def _exp_and_log(x, out):
    for start in range(0, x.size, LANES):
        simd.store(out, (0, start), lane_math.exp(simd.load(x, start)))
        simd.store(out, (1, start), lane_math.log(simd.load(out, (0, start))))


@kernel
def _look_up_and_narrow(table, indices, values, labels):
    simd.store(values, (0, 0), simd.lookup(table, 0, simd.load(indices, 0)))
    for lane in range(0, LANES, LANES // 2):
        simd.store(values, (1, lane), simd.lookup(table, 0, simd.load(indices, lane, simd.HALF)))
    simd.store(labels, 0, simd.as_labels(simd.load(indices, 0) * 9))


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_both_sweeps_use_the_same_uniform_at_each_site(n_classes, rng):
    """Their weights differ only by rounding. The lattice has several blocks and batches."""
    graph = Graph.lattice((97, 101))
    field = rng.normal(size=(graph.n_sites, n_classes))
    target = Target(graph, make_table(graph, field), 0.7)
    start = rng.integers(n_classes, size=graph.n_sites)
    by_lookup, by_logs = (Chain(graph, start, np.random.default_rng(0)) for _ in range(2))
    by_lookup.gibbs(target, 2)
    by_logs.sweep(target, n_sweeps=2)
    np.testing.assert_array_equal(by_lookup.streams, by_logs.streams)
    np.testing.assert_array_equal(by_lookup.labels(), by_logs.labels())


def test_lookups_and_narrowing_keep_each_lane_in_its_place(rng):
    table = rng.random(simd.LOOKUP_SIZE, np.float32)
    values, labels = np.empty((2, LANES), np.float32), np.empty(LANES, np.uint8)
    for indices in rng.integers(table.size, size=(10, LANES), dtype=np.int32):
        _look_up_and_narrow(table, indices, values, labels)
        np.testing.assert_array_equal(values, [table[indices]] * 2)
        np.testing.assert_array_equal(labels, 9 * indices)


def test_generator_gives_the_published_xoshiro128plus_vector():
    out = np.empty((10, LANES), np.uint32)
    _fill_with_bits(np.repeat(np.uint32([1, 2, 3, 4]), LANES)[None], out)
    published = [
        5,
        12295,
        25178119,
        27286542,
        39879690,
        1140358681,
        3276312097,
        4110231701,
        399823256,
        2144435200,
    ]
    np.testing.assert_array_equal(out.T, np.tile(published, (LANES, 1)))


def test_exp_and_log_are_as_accurate_as_their_argument():
    x = np.linspace(-86, 86, 200 * LANES, dtype=np.float32)
    x[:2] = -np.inf, -1e30
    out = np.empty((2, x.size), np.float32)
    _exp_and_log(x, out)
    assert not out[0, :2].any()
    x, (powers, logs) = x[2:].astype(float), out[:, 2:]
    assert (np.abs(powers / np.exp(x) - 1) < 3e-7 + 1e-7 * np.abs(x)).all()
    np.testing.assert_allclose(logs, np.log(powers.astype(float)), rtol=3e-7, atol=3e-7)


@pytest.mark.parametrize("update", UPDATES)
@pytest.mark.parametrize("name", GRAPHS)
def test_label_frequencies_match_enumeration(name, update, rng):
    graph = GRAPHS[name]()
    field = 0.5 * rng.normal(size=(graph.n_sites, 3))
    field[1, 0] = -np.inf
    beta = 3 / graph.max_degree
    target = Target(graph, make_table(graph, field), beta)
    chain, draws = Chain.disordered(target, rng), []
    for _ in range(20_000):
        UPDATES[update](chain, target)
        draws.append(chain.labels())
    z, logs = log_weights(graph, 3, beta, field)
    assert not (np.array(draws)[:, 1] == 0).any()
    assert_mean(features(graph, np.array(draws), 3), softmax(logs) @ features(graph, z, 3))


LAYERS = np.array([[0, 0.5, np.inf], [0.5, 0, 1.5], [np.inf, 1.5, 0]])
INTERACTIONS = {
    "negative": (-1, None),
    "directions": ([1, 0.3, 0.6, 0], None),
    "mixed signs": ([1, -0.8, 0.5, -0.2], None),
    "costs": (1, np.array([[0, 0.3, 2], [0.3, 0, -0.5], [2, -0.5, 0]])),
    "forbidden, mixed signs": ([-0.7, 1, 0, 0.4], LAYERS),
}


@pytest.mark.parametrize("update", ["gibbs", "swendsen-wang"])
@pytest.mark.parametrize("name", ["square", "masked diagonal", "odd torus"])
@pytest.mark.parametrize("kind", INTERACTIONS)
def test_every_interaction_matches_enumeration(kind, name, update, rng):
    graph, (beta, costs) = GRAPHS[name](), INTERACTIONS[kind]
    beta = np.array(beta[: graph.n_edge_types] if np.ndim(beta) else beta) * 3 / graph.max_degree
    field = 0.5 * rng.normal(size=(graph.n_sites, 3))
    target = Interaction.of(beta, costs).target(graph, make_table(graph, field))
    chain, draws = Chain.disordered(target, rng), []
    for _ in range(10_000):
        UPDATES[update](chain, target)
        draws.append(chain.labels())
    z, logs = log_weights(graph, 3, beta, field, costs)
    assert np.isfinite(edge_energy(graph, np.array(draws), beta, costs)).all()
    assert_mean(features(graph, np.array(draws), 3), softmax(logs) @ features(graph, z, 3))


@pytest.mark.parametrize("n_classes", [2, 5, 64])
@pytest.mark.parametrize("method", ["gibbs", "swendsen-wang"])
def test_any_number_of_classes_on_a_long_line(n_classes, method):
    """A line's edges agree independently, and it spans many groups and blocks."""
    graph, beta = Graph.lattice(100_001), 1.2
    z = pp.simulate(graph, n_classes, beta, method=method, sweeps=60, random_seed=1)
    assert_mean(z[1:] == z[:-1], np.exp(beta) / (np.exp(beta) + n_classes - 1))
    assert_mean(z[:, None] == np.arange(n_classes), 1 / n_classes)


def test_a_strong_field_balances_a_huge_beta(rng):
    """Each term is far beyond float32's exponent, and the odds are still e to 1."""
    graph, beta = Graph.lattice((3, 3, 3), connectivity=3), 50.0
    field = np.tile([0.0, -np.inf], (27, 1))
    field[13] = 0, 26 * beta + 1
    z = pp.simulate(
        graph, 2, beta, field=field, draws=4000, method="gibbs", sweeps=2, random_seed=rng
    )
    assert_mean(z[:, 1, 1, 1], np.e / (1 + np.e))


@pytest.mark.parametrize(("beta", "field"), [(0.6, None), (2.5, None), (1.5, [0.2, 0, -0.1])])
def test_default_draws_are_at_equilibrium_and_independent(beta, field):
    graph = Graph.lattice((3, 3))
    draws = pp.simulate(graph, 3, beta, field=field, draws=2000, random_seed=3).reshape(-1, 9)
    z, logs = log_weights(graph, 3, beta, field)
    assert_mean(features(graph, draws, 3), softmax(logs) @ features(graph, z, 3))
    assert abs(np.corrcoef(draws[1:, 0], draws[:-1, 0])[0, 1]) < 4.5 / np.sqrt(2000)


@pytest.mark.parametrize(
    ("beta", "mean", "variance"), [(0.88, 16638.539, 22219), (1.3, 19482.063, 1429.5)]
)
def test_first_draw_is_at_equilibrium_at_and_above_the_critical_point(beta, mean, variance):
    graph = Graph.lattice((100, 100))
    s = [
        agreement(graph, pp.simulate(graph, 2, beta, random_seed=seed).ravel())
        for seed in range(100)
    ]
    assert abs(np.mean(s) - mean) < 4 * np.sqrt(variance / 100)


def test_results_do_not_depend_on_the_number_of_threads():
    graph = Graph.lattice((800, 800))

    def run(n):
        with pp.threads(n):
            z = pp.simulate(graph, 3, 0.5, random_seed=0)
            y = z + np.random.default_rng(0).normal(0, 0.3, z.shape)
            fits = [pp.fit_em(y, 3, method=m, random_seed=0) for m in ("gibbsian", "mean-field")]
        return [z, *(fit.probabilities for fit in fits)]

    for one, three in zip(run(1), run(3), strict=True):
        np.testing.assert_array_equal(one, three)


def test_kernels_are_right_on_a_generic_processor(tmp_path):
    """ARM takes the same portable code, with 128-bit registers and none of ``x86.py``."""
    tests = [
        "test_lookups_and_narrowing_keep_each_lane_in_its_place",
        "test_both_sweeps_use_the_same_uniform_at_each_site[3]",
        *(f"test_label_frequencies_match_enumeration[square-{update}]" for update in UPDATES),
    ]
    code = """
import sys, pytest
from pymc_potts.kernels import x86

assert x86.instruction_set() is None
sys.exit(pytest.main(["-q", "-p", "no:cacheprovider", *sys.argv[1:]]))
"""
    target = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    env = os.environ | target | {"NUMBA_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", code, *(f"{__file__}::{test}" for test in tests)]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@inlined
def _twice(value):
    return 2 * value


def _allocate(n):
    return zeros((_twice(1), _twice(n)), np.int32), empty(_twice(3))


@pytest.fixture
def uncompiled(tmp_path, monkeypatch):
    """A kernel that is in no cache."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return kernel(_allocate)


def test_kernels_allocate_as_numpy_does(uncompiled):
    zeroed, blank = uncompiled(2)
    np.testing.assert_array_equal(zeroed, np.zeros((2, 4), np.int32), strict=True)
    assert (blank.shape, blank.dtype) == ((6,), np.float64)
    with pytest.raises(ValueError, match="negative dimensions"):
        uncompiled(-1)


def test_compiling_skips_what_no_kernel_needs(uncompiled):
    """A failure here means that one of the hooks into numba in ``jit.py`` has moved."""
    uncompiled(2)
    (signature,) = _twice.signatures
    assert _twice.overloads[signature].fndesc.mangled_name not in _twice.inspect_asm(signature)
    assert "optnone" in uncompiled.inspect_llvm(signature)
    assert gc.isenabled()


def test_a_call_leaves_the_references_to_a_layout_as_they_were(rng):
    chain = Chain(Graph.lattice((4, 4)), np.zeros(16, int), rng)
    chain.agreement()
    before = [sys.getrefcount(array) for array in chain.layout]
    assert chain.agreement() == 24
    assert [sys.getrefcount(array) for array in chain.layout] == before


@pytest.mark.parametrize("show", [True, False])
def test_progress_says_when_the_wait_is_for_the_compiler(show, uncompiled, monkeypatch, capsys):
    monkeypatch.setattr("pymc_potts.progress.QUIET_SECONDS", 0)
    shown = []
    monkeypatch.setattr(
        "rich.progress.Progress.update", lambda *_, description: shown.append(description)
    )
    with silenced(not show), progress("Fitting") as report:
        report("step 1")
        uncompiled(2)
    if show:
        assert "compiling" in shown[1]
        assert shown[0] == shown[-1] == "Fitting: step 1"
    else:
        assert not shown
        assert not capsys.readouterr().err
