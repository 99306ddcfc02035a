"""Find the voxels that respond to a stimulus in a simulated series of scans."""

import numpy as np
import pymc as pm
from common import options, panels, print_summary, save, show_image
from scipy import ndimage

import pymc_potts as pp

args = options(__doc__)
rng, side, n_scans = np.random.default_rng(1), 16 if args.small else 48, 120
active = ndimage.gaussian_filter(rng.normal(size=(side, side)), 2.5) > 0.08
stimulus = np.arange(n_scans) // 10 % 2 - 0.5  # off and on, for ten scans each
true_response = active * rng.normal(0.6, 0.15, active.shape)
scans = rng.normal(true_response[..., None] * stimulus, 1.0)

with pm.Model():
    field = pm.math.stack([0.0, pm.Normal("h", 0, 0.5)])
    z = pp.Potts("z", pm.Uniform("beta", 0, 1.2), 2, shape=active.shape, field=field)
    deviation = pm.HalfNormal("spread", 0.3) * pm.Normal("voxel", shape=active.shape)
    response = z * (pm.HalfNormal("mean") + deviation)
    pm.Normal("y", response[..., None] * stimulus, pm.HalfNormal("sigma", 2), observed=scans)
    idata = pp.sample(**args.sampling)

print_summary(idata, ["beta", "h", "mean", "spread", "sigma"])
estimate = scans @ stimulus / (stimulus @ stimulus)
probability = np.asarray(pp.class_probabilities(idata))[..., 1]
alone = estimate > 0.3  # halfway to the true mean response
print(f"Wrong voxels: {np.mean(alone != active):.1%} by a threshold on each voxel alone,")
print(f"and {np.mean((probability > 0.5) != active):.1%} by the posterior.")
left, middle, right = panels(1, 3)
show_image(left, true_response, "true response", cmap="cividis")
show_image(middle, estimate, "least squares at each voxel", cmap="cividis")
show_image(right, probability, "P(active)", cmap="cividis", vmin=0, vmax=1)
save(args, "activation_map")
