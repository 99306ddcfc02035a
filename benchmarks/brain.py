"""What improves the segmentation of a noisy brain."""

from nipy.algorithms.segmentation import BrainT1Segmentation

import pymc_potts as pp
from benchmarks.common import noisy_brain

SETTINGS = {
    "default": (1, {}),
    '`method="gibbsian"`': (1, {"method": "gibbsian"}),
    "`beta=1.0`": (1, {"beta": 1.0}),
    "`beta=0.61`": (1, {"beta": 0.61}),
    '`covariance="tied"`': (1, {"covariance": "tied"}),
    "18 neighbours": (2, {}),
    '`method="mean-field"`': (1, {"method": "mean-field"}),
}


def tables():
    y, mask, truth = noisy_brain()

    def row(name, beta, labels):
        dice = pp.dice(labels, truth)
        return {
            "setting": name,
            "β": beta,
            **dict(zip(("CSF", "grey", "white"), dice, strict=True)),
            "mean Dice": dice.mean(),
        }

    rows = [row("nipy", 1.0, BrainT1Segmentation(y, mask=mask).label)]
    for name, (connectivity, options) in SETTINGS.items():
        graph = pp.Graph.lattice(y.shape, mask=mask, connectivity=connectivity)
        fit = pp.fit_em(y, 3, graph=graph, random_seed=0, **options)
        rows.append(row(name, fit.beta, fit.labels))
    yield rows
