"""Learn one β in space and another in time, from a SIMULATED sequence of noisy images."""

import numpy as np
import pymc as pm
from common import options, panels, print_summary, save, show_image

import pymc_potts as pp

args = options(__doc__)
n_frames, side = (6, 20) if args.small else (12, 64)
graph = pp.Graph.product(pp.Graph.lattice(n_frames), pp.Graph.lattice((side, side)))
truth = pp.simulate(graph, 2, [1.0, 0.25, 0.25], random_seed=0)
y = np.random.default_rng(0).normal(truth, 0.6)

fit = pp.fit_em(y, 2, graph=graph, interaction="directions", random_seed=0)
print("β for time, rows and columns:", fit.beta.round(3))

with pm.Model():
    in_time, in_space = pm.Uniform("in_time", 0, 2), pm.Uniform("in_space", 0, 1)
    z = pp.Potts("z", [in_time, in_space, in_space], 2, graph)
    mu = pm.Normal("mu", [0, 1], 2, transform=pm.distributions.transforms.ordered)
    pm.Normal("y", mu[z], pm.HalfNormal("sigma"), observed=y)
    idata = pp.sample(**{"draws": 4000} | args.sampling)

print_summary(idata, ["in_time", "in_space", "mu", "sigma"])
probabilities = np.asarray(pp.class_probabilities(idata))
for frame, (top, bottom) in enumerate(panels(2, 4, size=2.6).reshape(2, 4).T):
    show_image(top, y[frame], f"frame {frame}")
    show_image(bottom, probabilities[frame, ..., 1], "P(class 1)", cmap="cividis", vmin=0, vmax=1)
save(args, "space_and_time")
