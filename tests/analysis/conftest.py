import matplotlib.pyplot as plt
import oracle
import pymc as pm
import pytest

import pymc_potts as pp

TRUTH, IMAGE = oracle.noisy_image((100, 100))
QUIET = {"progressbar": False, "random_seed": 0}


@pytest.fixture(scope="session")
def model():
    with pp.hidden_potts_model(IMAGE, 3) as model:
        pm.Normal("unrelated", [0, 10, 20])
    return model


@pytest.fixture(scope="session")
def idata(model):
    return pp.sample(600, tune=400, chains=2, model=model, **QUIET)


@pytest.fixture(scope="session")
def fits():
    return {
        m: pp.fit_em(IMAGE, 3, method=m, random_seed=0) for m in ("mean-field", "mcvem", "mc2em")
    }


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")
