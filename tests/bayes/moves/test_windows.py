import numpy as np
import pytest

import pymc_potts as pp
from benchmarks.common import plain_model
from pymc_potts.kernels.chain import Chain
from pymc_potts.kernels.tables import flat_table
from pymc_potts.prior.interaction import Interaction
from pymc_potts.prior.quick_estimates import rough_strength

pytestmark = pytest.mark.usefixtures("interpreted")
QUICK = {
    "draws": 40, "tune": 100, "chains": 2, "cores": 1, "random_seed": 0, "quiet": True,
    "progressbar": False,
}  # fmt: skip


@pytest.mark.parametrize("beta", [0.4, 0.8, 1.1])
def test_the_rough_strength_is_near_the_truth(beta, rng):
    graph = pp.Graph.lattice((100, 100))
    chain = Chain(graph, pp.simulate(graph, 2, beta, random_seed=0), rng)
    assert rough_strength(chain, Interaction(1.0), flat_table(2), rng) == pytest.approx(
        beta, rel=0.08
    )


@pytest.mark.thorough
def test_beta_stays_near_its_posterior_while_uneven_classes_settle():
    truth = pp.simulate(
        pp.Graph.lattice((100, 100)), 3, 0.9, field=np.log([0.35, 0.32, 0.33]), random_seed=3
    )
    model = plain_model(np.random.default_rng(3).normal(truth + 1, 0.5))
    idata = pp.sample(model=model, **QUICK | {"chains": 3})
    assert max(pp.error_rate(z, truth) for z in idata.posterior["z"].values[:, -1]) < 0.2
