"""Segment a microscope image of stained tissue, with β inferred."""

import pymc as pm
from common import options, panels, print_summary, save, show_image, show_posterior
from skimage import color, data

import pymc_potts as pp

args = options(__doc__)
y = color.rgb2gray(data.immunohistochemistry())[:450:3, :450:3]
y = y[:20, :20] if args.small else y

with pm.Model():
    beta = pm.Uniform("beta", 0, 3)
    z = pp.Potts("z", beta=beta, n_classes=3, graph=pp.Graph.lattice(y.shape))
    mu = pm.Normal("mu", [0.3, 0.5, 0.7], 0.3, transform=pm.distributions.transforms.ordered)
    sigma = pm.HalfNormal("sigma", 0.2, shape=3)
    pm.Normal("y", mu[z], sigma[z], observed=y)
    idata = pp.sample(**args.sampling)

print_summary(idata, ["beta", "mu", "sigma"])
axes = panels(1, 3)
show_image(axes[0], y, "image")
show_posterior(axes[1:], idata)
save(args, "demo")
