"""Find tissue domains in SIMULATED cells of eight types, with 15 channels, on two slides."""

import numpy as np
from common import options, panels, save

import pymc_potts as pp

args = options(__doc__)
rng, n_cells = np.random.default_rng(0), 1500 if args.small else 4000
xy, slide = rng.random((2 * n_cells, 2)), np.repeat([0, 1], n_cells)
depth = np.where(slide, np.hypot(*(xy - 0.4).T) / 0.65, xy[:, 1] + 0.12 * np.sin(8 * xy[:, 0]))
truth = (4 * depth).astype(int).clip(0, 3)
proportions = rng.dirichlet(np.full(8, 0.6), 4)  # every domain has cells of every type
types = (rng.random((2 * n_cells, 1)) > proportions.cumsum(axis=1)[truth, :-1]).sum(axis=1)
y = rng.normal(rng.normal(0, 1.2, (8, 15))[types], 1)

graph = pp.Graph.from_points(xy, groups=slide)
fit = pp.fit_em(y, 4, graph=graph, covariance="tied", n_components=8, random_seed=0)
print(
    f"{pp.error_rate(fit.labels, truth):.1%} of the domains are wrong, and "
    f"{pp.error_rate(fit.components, types):.1%} of the types"
)
print(fit.proportions.round(2))

for number, axes in enumerate(panels(2, 3, size=3.1).reshape(2, 3)):
    cells = slide == number
    pp.plot_segmentation(fit.components[cells], xy=xy[cells], n_classes=8, ax=axes[0]).set_title(
        f"simulated slide {number + 1}: cell types"
    )
    pp.plot_segmentation(fit.labels[cells], xy=xy[cells], n_classes=4, ax=axes[1]).set_title(
        "domains"
    )
    pp.plot_uncertainty(fit.probabilities[cells], xy=xy[cells], ax=axes[2]).set_title("uncertainty")
save(args, "tissue_domains")
