"""What a fit has learnt. It holds no data, and is all that saving, tiles and new data need."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.containers.frame import Frame
from pymc_potts.containers.reading import is_list, read
from pymc_potts.data.channels import resized_for
from pymc_potts.data.fills import blank_undeclared_fills, guess_note
from pymc_potts.data.inputs import DataForm, Inputs
from pymc_potts.data.observations import Data
from pymc_potts.data.reading import read_data, with_known_labels
from pymc_potts.data.recording import find_recording
from pymc_potts.data.tiles import Tiles, Tiling, read_tiles
from pymc_potts.em.model import HiddenPotts, read_field
from pymc_potts.em.start import WEIGHTS
from pymc_potts.families.parameters import Dims, Params
from pymc_potts.families.spec import EmissionSpec
from pymc_potts.graph import Graph
from pymc_potts.prior.interaction import Interaction, check_beta_shape


@dataclass(frozen=True, eq=False)
class Estimates:
    """The estimates, and the form of the model and of the data that they came from."""

    spec: EmissionSpec
    method: str
    params: Params  # of the classes themselves
    dims: Dims  # of those
    # The parameters of mixed sites and outliers. Those of outliers are kept even if the data had
    # none, since new data may.
    added_params: Params
    weights: Array | None  # of the classes of an ordinary mixture
    beta: Any
    costs: Array
    field: Array
    graph: Graph
    form: DataForm
    frame: Frame
    seed: int  # of whatever is computed later
    notes: tuple[str, ...]  # anything doubtful about them, which the user has been told
    knows_graph: bool = True  # which a file of the first release may not

    @property
    def n_classes(self) -> int:
        """The number of classes."""
        return len(self.costs)

    @property
    def interaction(self) -> Interaction:
        """β and the costs together."""
        return Interaction.of(self.beta, self.costs)

    @property
    def all_params(self) -> Params:
        """The emission's parameters, with those of the mixed sites and the outliers."""
        return self.params | self.added_params

    @property
    def reported(self) -> tuple[Params, Dims]:
        """The parameters that users see, which include any class weights, with their axes."""
        if self.weights is None:
            return self.params, self.dims
        return self.params | {WEIGHTS: self.weights}, {**self.dims, WEIGHTS: ("class",)}

    def model_of(self, inputs: Inputs, is_tile: bool = False) -> HiddenPotts:
        """Read new data, and check them against the old."""
        inputs = self.form.completed(inputs)
        if inputs.graph is None:
            inputs = inputs._replace(graph=self._graph_for(inputs.y, inputs.channel_axis))
        data = read_data(inputs, self.form, may_be_empty=is_tile)
        data = with_known_labels(data, inputs.labels, self.n_classes)
        self.form.check_matches(data)
        check_beta_shape(data.graph, np.shape(self.beta), "The fit's beta")
        if self.spec.traits.reads_intervals:
            # A tile may lie within one flat region, which would look like a clipped bound.
            values = data.values[:, :0] if is_tile else data.values
            recording = find_recording(values, self.spec.n_distributions(self.n_classes))
            earlier = self.form.recording
            data = data.recorded(earlier.extended(recording) if earlier else recording)
        field = self._field_for(data) if inputs.field is None else inputs.field
        spec = replace(self.spec, has_outliers=False, unlabelled_weight=1.0)
        return HiddenPotts(data, self.n_classes, spec, read_field(data, field, self.n_classes))

    def _field_for(self, data: Data) -> Array:
        """Lend the fit's field to new data, which must then have the same sites."""
        if len(self.field) > 1:
            if data.graph is not self.graph:
                raise ValueError("The fit had a per-site field, so a new graph needs one too.")
            shapes = [part.full_shape for part in self.graph.parts or [self.graph]]
            self.frame.check_same_places(data.frame, shapes, "the data of the fit's field")
        return self.field.squeeze()

    def _graph_for(self, y: Any, channel_axis: Any) -> Graph:
        """Give the fit's graph, or its neighbourhood on the shape of each new image."""
        graph = self.graph
        if not self.knows_graph and np.any(self.beta):
            raise ValueError(
                "The file does not record its graph, which may be no lattice. Pass graph=."
            )
        if not (graph.parts and is_list(y)):
            is_joined = bool(graph.parts) and read(y, "y").shape[:1] == graph.shape
            return graph if is_joined else resized_for(self._common_graph(), y, channel_axis)
        old_parts = graph.parts if len(y) == len(graph.parts) else (self._common_graph(),) * len(y)
        parts = tuple(
            resized_for(part, image, channel_axis) for part, image in zip(old_parts, y, strict=True)
        )
        return graph if parts == graph.parts else Graph.union(parts)

    def _common_graph(self) -> Graph:
        """Give the graph that is lent to one new image."""
        parts = self.graph.parts
        if len({part.resized((3,) * len(part.shape)).fingerprint for part in parts}) > 1:
            raise ValueError(
                "The fit's images have different masks or edges, so new data need their own graph=."
            )
        return parts[0] if parts else self.graph

    def tiles_of(self, inputs: Inputs) -> Tiles | None:
        """Tile new lazy data, unless they should be read whole."""
        inputs = self.form.completed(inputs)._replace(graph=inputs.graph or self._common_graph())
        tiles = read_tiles(inputs, self.form, obstacle_to_tiles(self.method, self.spec))
        if tiles and inputs.field is None and len(self.field) > 1:
            raise ValueError("The fit had a per-site field, so new data in chunks need one too.")
        return tiles

    def for_tiles(self, tiling: Tiling) -> "Estimates":
        """Drop what grows with the old sites, so that the rest can be sent to workers."""
        graph = tiling.neighbourhood
        field = self.field if len(self.field) == 1 else self.field[:1].repeat(graph.n_sites, axis=0)
        return replace(self, graph=graph, field=field, frame=Frame())

    def model_of_tile(self, tile: Array, tiling: Tiling, guesses_more: bool = True) -> HiddenPotts:
        """Read one tile, or a patch of one. Fill values are guessed from the old data's range.

        A fill value that the fit did not meet is a measurement, unless it ``guesses_more``.
        """
        inputs, usual_range = tiling.inputs(tile, tiling.graph(tile)), self.form.usual_range
        if not tiling.fills and usual_range is not None:
            y = inputs.y.astype(float, order="C")
            guessed = blank_undeclared_fills(y.reshape(-1, len(usual_range)).T, usual_range)
            told = " ".join(self.notes)
            new_notes = [note for note in map(guess_note, guessed) if note not in told]
            if guesses_more or not new_notes:
                inputs = inputs._replace(y=y)
                for note in new_notes:
                    warnings.warn(note, stacklevel=2)
        return self.model_of(inputs._replace(nodata=[*tiling.fills, np.nan]), is_tile=True)


def obstacle_to_tiles(method: str, spec: EmissionSpec) -> str | None:
    """Name anything that keeps a job from being done in tiles."""
    return f"method={method!r}" if method in ("exact", "vem") else spec.traits.needs_every_site
