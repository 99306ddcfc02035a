import pytest
from oracle import noisy_image
from scenes import BLOBS
from scipy import ndimage

import pymc_potts as pp


@pytest.mark.parametrize("noise", ["white", "heavy tails", "correlated"])
def test_held_out_sites_find_the_number_of_classes_and_build_no_table(noise, rng, monkeypatch):
    monkeypatch.setattr("pymc_potts.prior.monte_carlo.measure", None)
    truth = BLOBS.repeat(2, axis=0).repeat(2, axis=1)
    errors = rng.standard_t(4 if noise == "heavy tails" else 1e6, truth.shape)
    errors = ndimage.gaussian_filter(errors, 0.8 if noise == "correlated" else 0)
    table = pp.select_n_classes(3 * truth + errors / errors.std(), range(2, 6), random_seed=0)
    assert table.index[0] == 3
    assert table.loc[2, "held_out"] < -2.5 * table.loc[2, "held_out_error"]
    assert pp.plot_selection(table).lines[-1].get_xdata()[0] == 3


@pytest.mark.parametrize("criterion", ["held-out", "bic"])
def test_without_a_progress_bar_it_is_silent(criterion, capfd, monkeypatch):
    y = noisy_image((21, 23), 2, 0.5)[1]
    capfd.readouterr()
    monkeypatch.setattr("pymc_potts.progress.QUIET_SECONDS", 0)
    pp.select_n_classes(y, [2], criterion=criterion, progressbar=False, random_seed=0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore::pymc_potts.ConvergenceWarning")  # one class is unidentified
def test_bic_finds_the_number_of_classes():
    table = pp.select_n_classes(
        noisy_image((100, 100))[1], [2, 3, 4], criterion="bic", random_seed=0
    )
    assert table.index[0] == table["fit"].iloc[0].n_classes == 3


@pytest.mark.filterwarnings("ignore")
def test_every_number_of_classes_is_scored_on_the_same_sites(rng):
    y = noisy_image((60, 6), 2, sigma=0.2)[1]
    y.flat[rng.choice(y.size, 4)] = rng.normal(50, 0.1, 4)
    table = pp.select_n_classes(y, [2, 3], criterion="bic", random_seed=0)
    assert len({fit.segmentation.model.data.observed.sum() for fit in table["fit"]}) == 1
