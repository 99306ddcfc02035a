import numpy as np
import oracle
import pytest

import pymc_potts as pp

TRUTH, IMAGE = oracle.noisy_image((100, 100))


def test_compare_places_the_methods_around_the_posterior(idata, fits):
    backwards = pp.fit_em(IMAGE, 3, method="mc2em", start={"mu": [3, 2, 1]}, random_seed=0)
    table = pp.compare(fits | {"backwards": backwards}, idata, TRUTH)
    assert table["beta_in_ci"].tolist() == [False, False, True, True]
    assert table["beta_z"]["mean-field"] > 2 > -2 > table["beta_z"]["mcvem"]
    assert abs(table["mu[0]_z"]["backwards"]) < 1
    assert table["error"]["mc2em"] == pytest.approx((fits["mc2em"].labels != TRUTH).mean())
    assert table["agreement"].min() > 0.95


def test_curves_draw_what_they_are_given(idata, fits):
    fit, f = fits["mcvem"], pp.log_normalizer(pp.Graph.lattice((3, 3)), 2)
    np.testing.assert_array_equal(pp.plot_history(fit)[0].lines[0].get_ydata(), fit.history["beta"])
    assert pp.plot_normalizer(f)[0].lines[0].get_ydata()[0] == pytest.approx(6)
    axes = pp.plot_comparison({r"_$\bad$": fit}, idata)
    axes[0].figure.canvas.draw()
    assert axes[0].lines[1].get_xdata()[0] == fit.beta
    assert len(axes[0].get_legend().texts) == 1
    table = pp.select_n_classes(IMAGE[:, :3], [2, 3], criterion="bic", method="icm", random_seed=0)
    assert (
        pp.plot_selection(table).lines[0].get_ydata().tolist() == table["bic"].sort_index().tolist()
    )
