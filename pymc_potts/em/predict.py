"""Label new data with a fit's estimates."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.containers import resized_for
from pymc_potts.data.fills import blank_undeclared_fills, guess_note
from pymc_potts.data.reading import Form, read_data
from pymc_potts.data.recording import find_recording
from pymc_potts.data.tiles import Contents, Tiles, read_tiles
from pymc_potts.em.bias import new_bias
from pymc_potts.em.bias_field import BiasField
from pymc_potts.em.convergence import Estimate
from pymc_potts.em.loop import METHODS
from pymc_potts.em.model import HiddenPotts
from pymc_potts.em.outliers import has_far_values
from pymc_potts.families.base import Params
from pymc_potts.families.contaminated import OUTLIER_SHARE, Contaminated
from pymc_potts.families.registry import family_of
from pymc_potts.graph import Graph
from pymc_potts.graph.graph import as_graph
from pymc_potts.kernels.states import by_site, most_probable
from pymc_potts.prior.coordinates import Strength
from pymc_potts.prior.interaction import Interaction, check_beta_shape


class Labeller(NamedTuple):
    """A fit's estimates, and the model whose form new data must have."""

    like: HiddenPotts
    method: str
    params: Params
    interaction: Interaction
    nodata: Any
    usual: Array | None  # each channel's (low, high) in the old data
    notes: tuple[str, ...]  # that the user has already been given

    def read(
        self,
        y: Any,
        graph: Graph | None = None,
        field: Any = None,
        exposure: Any = None,
        covariates: Any = None,
        channel_axis: Any = None,
        nodata: Any = None,
        is_tile: bool = False,
    ) -> HiddenPotts:
        """Check new data against the old."""
        old = self.like
        if old.data.exposure is not None and exposure is None:
            raise ValueError("The fit had an exposure, so new counts need one too.")
        if channel_axis is None and "band" not in getattr(y, "dims", ()):
            channel_axis = old.data.channel_axis
        form = Form(
            family_of(old.emission).kind,
            channel_axis,
            self.nodata if nodata is None else nodata,
            old.data.levels,
            is_tile,
            old.data.channel_names,
            old.data.covariate_names,
        )
        data = read_data(
            y,
            self._graph_for(y, channel_axis) if graph is None else graph,
            form,
            exposure,
            covariates,
        )
        if (data.has_channels, data.n_channels) != (old.data.has_channels, old.data.n_channels):
            raise ValueError(
                f"The fit had {old.data.n_channels} channels, but y has {data.n_channels}."
            )
        wanted, given = (
            0 if each.covariates is None else len(each.covariates) for each in (old.data, data)
        )
        if wanted != given:
            raise ValueError(f"The fit had {wanted} covariates, but {given} were given.")
        if field is None and len(old.field) > 1 and data.graph is not old.graph:
            raise ValueError("The fit had a per-site field, so a new graph needs one too.")
        if field is None and len(old.field) > 1:
            old.data.axes.check_same_places(y, data.axes, "the data of the fit's field")
        check_beta_shape(data.graph, np.shape(self.interaction.beta), "The fit's beta")
        field = old.field.squeeze() if field is None else field
        if family_of(old.emission).reads_intervals:
            # A tile may lie within one flat region, which would look like a clipped bound.
            values = data.values[:, :0] if is_tile else data.values
            recording = find_recording(values, old.n_components or old.n_classes)
            earlier = old.data.recording
            data = data.recorded(earlier.extended(recording) if earlier else recording)
        model = HiddenPotts.checked(
            data, old.n_classes, old.emission, old.covariance, field, None, old.bias
        )
        return replace(model, n_components=old.n_components, is_blurred=old.is_blurred)

    def tiles(
        self,
        y: Any,
        graph: Graph | None = None,
        channel_axis: Any = None,
        nodata: Any = None,
        field: Any = None,
        **others: Any,
    ) -> Tiles | None:
        """Tile new data, unless they should be read whole."""
        old = self.like
        if channel_axis is None and "band" not in getattr(y, "dims", ()):
            channel_axis = old.data.channel_axis
        if graph is None:
            graph = _common_graph(old.graph) if old.graph.parts else old.graph
        obstacle = needs_every_site(self.method, old.emission, old.bias)
        names = {"y": old.data.channel_names, "covariates": old.data.covariate_names}
        tiles = read_tiles(
            y,
            as_graph(graph),
            channel_axis,
            self.nodata if nodata is None else nodata,
            obstacle,
            names,
            field=field,
            **others,
        )
        if tiles and field is None and len(old.field) > 1:
            raise ValueError("The fit had a per-site field, so new data in chunks need one too.")
        return tiles

    def read_tile(self, block: Array, contents: Contents, guesses_more: bool = True) -> HiddenPotts:
        """Read one tile, or a patch of one. Fill values are guessed from the old data's range.

        A fill value that the fit did not meet is a measurement, unless it ``guesses_more``.
        """
        arguments, fills = contents.arguments(block), contents.fills
        if not fills and self.usual is not None:
            y = arguments["y"].astype(float, order="C")
            guessed = blank_undeclared_fills(y.reshape(-1, len(self.usual)).T, self.usual)
            news = [note for note in map(guess_note, guessed) if note not in " ".join(self.notes)]
            if guesses_more or not news:
                arguments["y"] = y
                for note in news:
                    warnings.warn(note, stacklevel=2)
        return self.read(
            **arguments,
            graph=contents.graph(block),
            channel_axis=contents.channel_axis,
            nodata=[*fills, np.nan],
            is_tile=True,
        )

    def without_data(self, neighbourhood: Graph) -> "Labeller":
        """Keep only the form of the old data, to send to workers."""
        sites = np.zeros(neighbourhood.n_sites, int)
        return self._replace(like=self.like.part(neighbourhood, sites))

    def _graph_for(self, y: Any, channel_axis: Any) -> Graph:
        """Give the fit's graph, or its neighbourhood on the shape of each new image."""
        graph = self.like.graph
        if not graph.parts:
            return resized_for(graph, y, channel_axis)
        if not isinstance(y, list | tuple):
            is_joined = np.shape(y)[:1] == graph.shape
            return graph if is_joined else resized_for(_common_graph(graph), y, channel_axis)
        olds = graph.parts if len(y) == len(graph.parts) else (_common_graph(graph),) * len(y)
        parts = tuple(
            resized_for(old, each, channel_axis) for old, each in zip(olds, y, strict=True)
        )
        return graph if parts == graph.parts else Graph.union(parts)

    def apply(
        self, model: HiddenPotts, rng: np.random.Generator
    ) -> tuple[HiddenPotts, Array, BiasField | None]:
        """Give the model without its bias, its (K, n_sites) probabilities, and that bias."""
        field = None
        params = _with_rare_outliers(model, self.params)
        model = model.with_parts(has_outliers=OUTLIER_SHARE in params)
        if model.bias:
            sharp = model.with_parts(is_blurred=False)
            field = new_bias(sharp, sharp.used(params), self.interaction, rng)
            model = field.corrected(model)
        if model.has_outliers and not self.like.has_outliers:
            model = model.with_parts(has_outliers=has_far_values(model, params, fixed=params))
        logs, _ = model.log_likelihoods(params := model.used(params))
        coordinates = Strength(model.graph, model.n_classes, self.interaction)
        estimate = Estimate(params, coordinates.read(self.interaction))
        step = METHODS[self.method].label_step(
            model, coordinates, most_probable((logs + model.field).T), rng
        )
        step.burn_in(estimate)
        return model, by_site(model.graph, step.probabilities(estimate)), field


def _with_rare_outliers(model: HiddenPotts, params: Params) -> Params:
    """Add an outlier component to estimates that have none, if the emission takes one."""
    if (
        OUTLIER_SHARE in params
        or model.bias
        or not (wider := model.allowing_outliers()).has_outliers
    ):
        return params
    assert isinstance(wider.family, Contaminated)
    return params | wider.family.first_outliers(np.full(model.graph.n_sites, -1))


def needs_every_site(method: str, emission: Any, bias: str | None) -> str | None:
    """Name anything that keeps a job from being done in tiles."""
    obstacles = {
        f"method={method!r}": method in ("exact", "vem"),
        "emission='categorical'": emission == "categorical",
        "a bias field": bias is not None,
    }
    return next((name for name, applies in obstacles.items() if applies), None)


def _common_graph(union: Graph) -> Graph:
    """Give the graph that a union lends to a new image."""
    first = union.parts[0]
    if len({each.resized((3,) * len(each.shape)).fingerprint for each in union.parts}) > 1:
        raise ValueError(
            "The fit's images have different masks or edges, so new data need their own graph=."
        )
    return first
