"""Segment a cohort of SIMULATED images together, and carry the posterior over to a new one."""

import numpy as np
from common import options, print_summary

import pymc_potts as pp

args = options(__doc__)
rng, side = np.random.default_rng(0), 20 if args.small else 64
graphs = [pp.Graph.lattice((side, side + 8 * (number % 2))) for number in range(9)]
*truths, new_truth = (pp.simulate(graph, 3, 0.8, random_seed=rng) for graph in graphs)
images, cohort = [rng.normal(truth, 0.4) for truth in truths], pp.Graph.union(graphs[:-1])

fit = pp.fit_em(images, 3, graph=cohort, random_seed=0)
print(f"β = {fit.beta:.2f}, and {pp.error_rate(fit.labels, truths):.1%} of the pixels are wrong")

idata = pp.sample(model=pp.hidden_potts_model(images, 3, graph=cohort), **args.sampling)
print_summary(idata, ["beta", "mu", "sigma"])
new = pp.sample_labels(idata, pp.hidden_potts_model(rng.normal(new_truth, 0.4), 3), random_seed=0)
print(pp.class_sizes(new), "true sizes:", np.bincount(new_truth.ravel()), sep="\n")
