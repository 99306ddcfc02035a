import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from oracle import stripes

import pymc_potts as pp


@pytest.mark.parametrize(
    "call",
    [
        "pp.simulate(large, 2, 0.5, method='gibbs', sweeps=10**9)",
        "pp.log_normalizer(large, 4, beta_range=(1.09, 1.11))",
        "pp.fit_em(np.random.rand(1000, 1000), 6, method='mean-field', tol=1e-99, max_iter=10**6)",
        "pp.log_normalizer(pp.Graph.lattice((3000, 14)), 2, method='exact')(np.arange(9))",
    ],
)
def test_ctrl_c_stops_a_long_call(call, table_folder):
    code = "import numpy as np, pymc_potts as pp; large = pp.Graph.lattice((1000, 1000)); "
    code += f"print(flush=True); {call}"
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        try:  # each call would run for minutes
            assert b"KeyboardInterrupt" in process.communicate(timeout=15)[1]
        finally:
            process.kill()


def test_ctrl_c_inside_a_cluster_update_is_still_a_keyboard_interrupt():
    graph = pp.Graph.lattice((1000, 1000))
    pp.simulate(graph, 2, 0.8, method="swendsen-wang", sweeps=1)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    for _ in range(5):  # most of the time goes in the kernel that returns a tuple
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            pp.simulate(graph, 2, 0.8, method="swendsen-wang", sweeps=10**4)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.filterwarnings("ignore")
def test_a_dask_cluster_gives_the_same_fits():
    import joblib
    from dask.distributed import Client

    y = stripes((30, 6))[1]

    def run():
        table = pp.select_n_classes(y, [2, 3], criterion="bic", method="mean-field", random_seed=0)
        return [*table["bic"], pp.fit_em(y, 3, n_init=2, random_seed=0).beta]

    with Client(
        n_workers=1, threads_per_worker=2, dashboard_address=None, host="127.0.0.1"
    ) as client:
        with joblib.parallel_config(backend="dask", n_jobs=-1):
            remote = run()
        assert client.run(lambda: "pymc_potts.em.fit" in sys.modules).popitem()[1]
    np.testing.assert_array_equal(remote, run())
