"""The talk's study of a two-colour logo in heavy noise, on a logo drawn here."""

import numpy as np
import pandas as pd
from common import TALK_METHODS, options, panels, save, save_table, show_image
from scipy import ndimage

import pymc_potts as pp

args = options(__doc__)
row, column = np.indices((133, 142))
ring = np.abs(np.hypot(row - 66, column - 71) - 55) < 6
stem = (np.abs(column - 56) < 6) & (np.abs(row - 68) < 34)
bowl = (np.abs(np.hypot(row - 55, column - 70) - 16) < 5.5) & (column > 56)
logo = (ring | stem | bowl).astype(int)[:: 4 if args.small else 1, :: 4 if args.small else 1]
y = np.random.default_rng(0).normal(np.array([51, 255])[logo], np.array([130, 300])[logo])


def error(labels):
    return 100 * pp.error_rate(labels, logo)


fits = {method: pp.fit_em(y, 2, method=method, random_seed=0) for method in TALK_METHODS}
rows = {
    name: [fit.beta, *fit.params["mu"], *fit.params["sigma"], error(fit.labels)]
    for name, fit in fits.items()
}
table = pd.DataFrame(rows, ["β", "μ₁", "μ₂", "σ₁", "σ₂", "error, %"]).T.rename_axis("method")
save_table(args, "talk_logo", table.map("{:.3g}".format))

segmentations = {name: fit.labels for name, fit in fits.items()}
segmentations["mcvem, median filter"] = ndimage.median_filter(fits["mcvem"].labels, 3)
axes = panels(3, 3, size=2.9)
show_image(axes[0], logo, "logo")
show_image(axes[1], y, "with noise")
for ax, (name, labels) in zip(axes[2:], segmentations.items(), strict=True):
    show_image(ax, labels, f"{name}: {error(labels):.1f}%")
save(args, "talk_logo")

left, right = panels(1, 2, size=4.6)
starts = np.linspace(0.1, 3, 2 if args.small else 8)
betas = np.linspace(0.3, 4, 2 if args.small else 14)
for method, colour, marker in (
    ("mean-field", "#0072B2", "o"),
    ("simulated-field", "#E69F00", "s"),
    ("mcvem", "#009E73", "^"),
):
    style = {"label": method, "color": colour, "marker": marker}
    # Each run also has its own k-means start.
    started = [
        pp.fit_em(y, 2, method=method, start={"beta": b}, random_seed=seed)
        for seed, b in enumerate(starts)
    ]
    left.scatter([fit.beta for fit in started], [error(fit.labels) for fit in started], **style)
    if method != "mcvem":  # with β held, it is mean field
        right.plot(
            betas,
            [error(pp.fit_em(y, 2, method=method, beta=b, random_seed=0).labels) for b in betas],
            **style,
        )
left.set(title="from starts of β = 0.1 to 3", xlabel="estimated β", ylabel="error, %")
right.set(title="with β held", xlabel="β", ylabel="error, %")
left.legend()
save(args, "talk_logo_sensitivity")
