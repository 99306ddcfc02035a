"""Find regions of raised risk of sudden infant death in North Carolina, given a covariate."""

import geopandas
import libpysal
import numpy as np
import pymc as pm
from common import options, panels, print_summary, save

import pymc_potts as pp

args = options(__doc__)
counties = geopandas.read_file(libpysal.examples.get_path("sids2.shp"))
graph = pp.Graph.from_adjacency(libpysal.graph.Graph.build_contiguity(counties, rook=False))
deaths, births = (counties[f"{name}74"] + counties[f"{name}79"] for name in ("SID", "BIR"))
expected = (births * deaths.sum() / births.sum()).to_numpy()
share = ((counties["NWBIR74"] + counties["NWBIR79"]) / births).to_numpy()  # of non-white births

with pm.Model(coords={"county": counties["NAME"]}):
    z = pp.Potts("z", pm.Uniform("beta", 0, 0.7), 2, graph, dims="county")
    base, gap = pm.Normal("base", -0.2, 0.3), pm.HalfNormal("gap", 0.5)
    slope = pm.Normal("slope", 0, 2)
    effect = pm.HalfNormal("tau", 0.3) * pm.Normal("effect", dims="county")
    risk = pm.math.exp(base + gap * z + effect + slope * (share - share.mean()))
    pm.Poisson("deaths", expected * risk, observed=deaths, dims="county")
    idata = pm.sample(**{"draws": 10_000} | args.sampling)

print_summary(idata, ["beta", "base", "gap", "slope", "tau"])
raised = np.asarray(pp.class_probabilities(idata))[:, 1]
top, bottom = panels(2, 1, size=2.6)
top.figure.set_figwidth(8)
counties.plot(deaths / expected, cmap="cividis", legend=True, ax=top).set_title(
    "observed / expected deaths"
)
counties.plot(raised, cmap="cividis", vmin=0, vmax=1, legend=True, ax=bottom).set_title(
    "P(raised risk), given the covariate"
)
for ax in top, bottom:
    ax.set_axis_off()
save(args, "disease_map")
