"""Compare EM estimates with the posterior, on a simulated image with three classes."""

import numpy as np
from common import options, panels, save, save_table, show_image, show_posterior

import pymc_potts as pp

args = options(__doc__)
graph = pp.Graph.lattice((20, 20) if args.small else (100, 100))
truth = pp.simulate(graph, 3, 0.9, random_seed=0)
y = np.random.default_rng(1).normal(truth + 1, 0.5)

fits = {
    method: pp.fit_em(y, 3, method=method, random_seed=0)
    for method in ("mean-field", "mcvem", "mc2em", "gibbsian")
}
with pp.hidden_potts_model(y, 3):
    idata = pp.sample(**args.sampling)

axes = panels(1, 3)
show_image(axes[0], y, "image")
show_posterior(axes[1:], idata)
save(args, "posterior")

table = pp.compare(fits, idata, truth)[["beta", "beta_z", "beta_in_ci", "agreement", "error"]]
save_table(args, "em_and_posterior", table.round(3))
pp.plot_comparison(fits, idata)
save(args, "em_and_posterior")

axes = panels(2, 3)
pp.plot_history(fits["mean-field"], ["beta", "mu", "objective"], ax=axes[:3])
pp.plot_normalizer(pp.log_normalizer(graph, 3), ax=axes[3:5])
pp.plot_selection(pp.select_n_classes(y, [2, 3, 4], method="mcvem", random_seed=0), ax=axes[5])
save(args, "curves")
