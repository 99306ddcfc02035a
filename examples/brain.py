"""Classify tissue in a noisy MNI152 brain template, with a mask, an atlas and a bias field."""

import numpy as np
from common import options, panels, print_summary, save, show_image, show_posterior
from nilearn import datasets
from scipy import ndimage

import pymc_potts as pp

args = options(__doc__)
stride = 10 if args.small else 3
image, grey, white, mask = (
    np.rot90(
        getattr(datasets, f"load_mni152_{name}")(resolution=1).get_fdata()[
            ::stride, ::stride, ::stride
        ]
    )
    for name in ("template", "gm_template", "wm_template", "brain_mask")
)
tissues = np.stack([1 - grey - white, grey, white], axis=-1).clip(0)
truth = np.where(mask > 0, tissues.argmax(axis=-1), -1)
rows, columns, _ = np.meshgrid(*(np.linspace(-1, 1, size) for size in image.shape), indexing="ij")
coil = np.exp(0.2 * rows + 0.15 * np.cos(2 * columns))  # the uneven gain of a scanner
y = coil * np.random.default_rng(0).normal(image, 0.09 * image[truth == 2].mean())
# The tissue maps are also the truth here, so blur them as a population's atlas would be.
atlas = np.log(ndimage.gaussian_filter(tissues, 6 / stride, axes=(0, 1, 2)) + 0.02)

graph = pp.Graph.lattice(y.shape, mask=mask)
settings = {"graph": graph, "field": atlas, "beta": 0.7, "bias": "multiplicative"}
fit = pp.fit_em(y, 3, random_seed=0, **settings)
print(f"The bias field is off by {np.nanstd(np.log(fit.bias / coil)):.1%}")
with pp.hidden_potts_model(y, 3, **settings):
    idata = pp.sample(**{"draws": 2000, "tune": 400} | args.sampling)

print_summary(idata, ["mu", "sigma"])
print(pp.class_sizes(idata))
print(
    "Dice for CSF, grey and white matter:",
    pp.dice(graph.unmask(pp.segmentation(idata)), truth).round(3),
)
axes = panels(1, 4)
show_image(axes[0], np.where(mask, y, np.nan)[..., y.shape[2] // 2], "scan")
show_image(axes[1], fit.bias[..., y.shape[2] // 2], "bias field")
show_posterior(axes[2:], idata, graph=graph)
save(args, "brain")
