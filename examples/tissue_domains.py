"""Find tissue domains in SIMULATED cells with 15 channels, on two slides."""

import numpy as np
from common import options, panels, save

import pymc_potts as pp

args = options(__doc__)
rng, n_cells = np.random.default_rng(0), 200 if args.small else 4000
xy, slide = rng.random((2 * n_cells, 2)), np.repeat([0, 1], n_cells)
depth = np.where(slide, np.hypot(*(xy - 0.4).T) / 0.65, xy[:, 1] + 0.12 * np.sin(8 * xy[:, 0]))
truth = (4 * depth).astype(int).clip(0, 3)
y = rng.normal(rng.normal(0, 0.5, (4, 15))[truth], 1)

graph = pp.Graph.from_points(xy, groups=slide)
fit = pp.fit_em(y, 4, graph=graph, covariance="diagonal", random_seed=0)
mixture = pp.fit_em(y, 4, graph=graph, covariance="diagonal", method="independent", random_seed=0)
for name, result in ("Potts", fit), ("mixture", mixture):
    print(f"{name}: {pp.error_rate(result.labels, truth):.1%} of the cells are wrong")

for number, axes in enumerate(panels(2, 3, size=3.1).reshape(2, 3)):
    cells = slide == number
    pp.plot_segmentation(mixture.labels[cells], xy=xy[cells], n_classes=4, ax=axes[0]).set_title(
        f"simulated slide {number + 1}: mixture"
    )
    pp.plot_segmentation(fit.labels[cells], xy=xy[cells], n_classes=4, ax=axes[1]).set_title(
        "Potts"
    )
    pp.plot_uncertainty(fit.probabilities[cells], xy=xy[cells], ax=axes[2]).set_title("uncertainty")
save(args, "tissue_domains")
