"""The CPU time from starting a script to its answer, with every cache empty and then full."""

import os
import resource
import subprocess
import sys
import tempfile

START = "import numpy as np, pymc_potts as pp\n"
SCRIPTS = {
    "`simulate`": "pp.simulate(pp.Graph.lattice((100, 100)), 3, 0.9)",
    "`fit_em`": "pp.fit_em(np.random.default_rng(0).normal([np.arange(100) // 34] * 100, 0.5), 3)",
    "the README's script": """
from benchmarks.common import plain_model, potts_image
y = potts_image(100)[1]
idata = pp.sample(model=plain_model(y), chains=2, cores=1, random_seed=0, quiet=True)
pp.summary(idata), pp.class_probabilities(idata), pp.fit_em(y, 3)
""",
}


def cpu_seconds(script, folder):
    caches = dict.fromkeys(["NUMBA_CACHE_DIR", "PYMC_POTTS_CACHE"], folder)
    caches["PYTENSOR_FLAGS"] = f"base_compiledir={folder}"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", START + script], env=os.environ | caches, check=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def tables():
    rows = []
    for name, script in SCRIPTS.items():
        with tempfile.TemporaryDirectory() as folder:
            cold, warm = cpu_seconds(script, folder), cpu_seconds(script, folder)
        rows.append({"script": name, "CPU s, first time": cold, "afterwards": warm})
    yield rows
