"""Regular grids: their edges, and a layout with every neighbour at a constant offset."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import MAX_SITES, as_count, as_floats, check_limit
from pymc_potts.containers.reading import is_tensor, read
from pymc_potts.graph.layout import Layout, arrange, whole_groups
from pymc_potts.jit import interruptible, kernel

# Below this share of occupied cells, listing the links is cheaper than sweeping the grid.
_SPARSEST_GRID = 0.05
# Lattices are stacked only if padding them to one width multiplies their cells by this at most.
_MOST_STACKING_GROWTH = 4


class Places(NamedTuple):
    """Where the sites lie in space, as far as their source said."""

    points: Array | None = None  # (n_sites, coordinates)
    groups: tuple[Array, ...] = ()  # the points of each slide
    affine: Array | None = None  # from a lattice's indices to millimetres


class Edges(NamedTuple):
    """Each edge once, with the smaller site first."""

    pairs: Array  # (E, 2)
    weights: Array
    types: Array  # uint8
    n_types: int = 1  # at least, since a part of a graph may lack some


@dataclass(frozen=True, eq=False)
class Lattice:
    """A grid, cropped to its mask and without axes of length 1."""

    occupied: Array
    periodic: tuple[bool, ...]
    steps: Array  # one row for each direction, all pointing to later sites
    step_weights: Array
    step_types: Array
    n_types: int  # includes the directions that have no edge because an axis has length 1

    @classmethod
    def checked(
        cls,
        shape: tuple[int, ...],
        mask: Array | None,
        connectivity: Any,
        periodic: Any,
        spacing: Any,
    ) -> Self:
        """Build a lattice from a checked shape and mask, and the user's other arguments."""
        connectivity = as_count(connectivity, "connectivity", 1, len(shape))
        # A side of 1 or 2 sites has no further neighbour to wrap round to.
        wraps = (_per_axis(periodic, "periodic", len(shape)) != 0) & (np.array(shape) > 2)
        occupied = np.ones(shape, bool) if mask is None else cropped(mask, wraps)
        axes = [axis for axis, size in enumerate(occupied.shape) if size > 1] or [0]
        directions = _directions(len(shape), connectivity)
        types = np.flatnonzero(~np.delete(directions, axes, axis=1).any(axis=1))
        types = types[np.lexsort(directions[types].T[::-1])]  # in the order of the sites
        steps = directions[np.ix_(types, axes)]
        weights = np.ones(len(steps))
        if spacing is not None:
            refuse_random_weights(spacing)
            distances = _per_axis(spacing, "spacing", len(shape))
            if not (np.isfinite(distances) & (distances > 0)).all():
                raise ValueError(f"spacing must be positive and finite, got {spacing!r}.")
            weights = 1 / np.linalg.norm(steps * distances[axes], axis=1)
        occupied = np.ascontiguousarray(occupied).reshape([occupied.shape[axis] for axis in axes])
        return cls(occupied, tuple(wraps[axes].tolist()), steps, weights, types, len(directions))

    def resized(self, shape: tuple[int, ...]) -> Self:
        """Build a full grid of another shape, with the same neighbourhood."""
        periodic = tuple(
            wraps and size > 2 for wraps, size in zip(self.periodic, shape, strict=True)
        )
        return replace(self, occupied=np.ones(as_grid_shape(shape), bool), periodic=periodic)

    def boxes(self, centres: Array, size: int, lags: Array | None = None) -> Array:
        """Cut a box of about ``size`` cells round each centre, and stack the boxes.

        The result holds site numbers, with a row of -1 after each box. With ``lags``, a box takes
        every ``lags[axis]``-th cell along each axis.
        """
        numbers, shape = self._site_numbers(), np.array(self.occupied.shape)
        lags = np.ones(shape.size, int) if lags is None else lags
        longest, sides = shape // lags, np.ones(shape.size, int)
        # The shortest axis comes first, so that the others can make up for a box that is thin.
        for count, axis in enumerate(np.argsort(longest)):
            even_side = round((size / sides.prod()) ** (1 / (shape.size - count)))
            sides[axis] = min(longest[axis], even_side)
        cells = np.transpose(np.unravel_index(np.flatnonzero(self.occupied)[centres], shape))
        corners = cells % lags + lags * (cells // lags - sides // 2).clip(0, longest - sides)
        return _stack_boxes(
            [numbers[_slices(corner, corner + lags * sides, lags)] for corner in corners]
        )

    def interleaved(self, lags: Array) -> Array:
        """Split the grid into sublattices of every ``lags[axis]``-th cell, and stack them.

        The result has the form that :meth:`boxes` gives, and holds every site once.
        """
        padding = [(0, n_cells) for n_cells in -np.array(self.occupied.shape) % lags]
        numbers = np.pad(self._site_numbers(), padding, constant_values=-1)
        return _stack_boxes(
            [numbers[_slices(corner, numbers.shape, lags)] for corner in np.ndindex(*lags)]
        )

    def pairs(self, axis: int, lag: int) -> Array:
        """List the pairs of sites that are ``lag`` cells apart along an axis, with shape (2, n)."""
        numbers = np.moveaxis(self._site_numbers(), axis, 0)
        pairs = np.stack([numbers[:-lag].ravel(), numbers[lag:].ravel()])
        return pairs[:, pairs.min(axis=0) >= 0]

    def _padded(self, values: Array, fill: Any) -> Array:
        """Add one cell to each side: the opposite side if periodic, or else ``fill``."""
        result = np.pad(values, 1, constant_values=fill)
        for axis in np.flatnonzero(self.periodic):
            sides = np.moveaxis(result, axis, 0)
            sides[0], sides[-1] = sides[-2], sides[1]
        return result

    def _shifted(self, values: Array, fill: Any) -> Iterator[Array]:
        """Yield the neighbour's value at every cell, for each step."""
        padded = self._padded(values, fill)
        for step in self.steps:
            yield padded[_slices(1 + step, 1 + step + values.shape)]

    def _site_numbers(self) -> Array:
        """Give the site number of each cell, with -1 where it is not occupied."""
        numbers = np.full(self.occupied.shape, -1, np.int32)
        numbers[self.occupied] = np.arange(np.count_nonzero(self.occupied), dtype=np.int32)
        return numbers

    @cached_property
    def edges_per_step(self) -> Array:
        """The number of edges in each direction."""
        shifted = self._shifted(self.occupied, False)
        return np.array([np.count_nonzero(self.occupied & other) for other in shifted])

    def edges(self) -> Edges:
        """List the edges."""
        numbers = self._site_numbers()
        others = np.stack([other[self.occupied] for other in self._shifted(numbers, -1)], axis=1)
        edges, directions = _list_edges(others, self.edges_per_step.sum())
        uniform = (self.step_weights == 1).all()
        weights = np.broadcast_to(1.0, len(edges)) if uniform else self.step_weights[directions]
        return Edges(edges, weights, self.step_types.astype(np.uint8)[directions])

    def layout(self) -> Layout | None:
        """Pad the grid so that a site's colour is its flat index modulo the number of colours.

        Returns None for a sparse mask, and where wrapping round joins two sites of one colour.
        """
        shape, ndim = self.occupied.shape, self.occupied.ndim
        diagonal = np.count_nonzero(self.steps, axis=1).max() > 1
        n_colours = 2**ndim if diagonal else 2
        strides = self._colouring_strides(n_colours, diagonal)
        extents = np.multiply(shape, strides)
        wrapping_breaks_colours = (extents[list(self.periodic)] % n_colours).any()
        if wrapping_breaks_colours or self.occupied.mean() < _SPARSEST_GRID:
            return None

        # Each colour has empty slots at both ends, so that no neighbour's offset leads outside.
        margin = whole_groups(sum(strides) // n_colours + 1)
        per_colour = whole_groups(extents[0] // n_colours + 1) + 2 * margin
        colour_bits = n_colours.bit_length() - 1

        def slot_of(flat: Array) -> Array:
            # The mask and the shift are a fast divmod by n_colours, which is a power of 2.
            return (flat & (n_colours - 1)) * per_colour + (flat >> colour_bits) + margin

        def flat_indices(pad: int) -> Array:
            ranges = (np.arange(-pad, size + pad, dtype=np.int32) for size in shape)
            return sum(map(np.multiply, np.ix_(*ranges), strides))  # type: ignore[return-value]

        slots = slot_of(flat_indices(0)[self.occupied])
        colours = np.arange(n_colours)[:, None]
        moves = np.concatenate([self.steps, -self.steps]) @ strides
        weights = np.empty(0) if (self.step_weights == 1).all() else np.tile(self.step_weights, 2)
        layout = arrange(slots, colours.ravel() * per_colour, n_colours * per_colour)._replace(
            offsets=slot_of(colours + moves) - slot_of(colours),
            offset_weights=weights.astype(np.float32),
        )
        if not any(self.periodic):
            return layout

        # The cells just outside a periodic side are ghosts of the sites on the opposite side.
        copied = self._padded(self._site_numbers(), -1)
        copied[(slice(1, -1),) * ndim] = -1
        sources = layout.slots[copied[copied >= 0]]
        ghosts = slot_of(flat_indices(1)[copied >= 0]).astype(np.int32)
        order = np.argsort(sources)
        return layout._replace(ghost_source=sources[order], ghost_slot=ghosts[order])

    def _colouring_strides(self, n_colours: int, diagonal: bool) -> list[int]:
        """Find the smallest padded strides under which neighbours differ in colour.

        Odd strides separate neighbours along the axes. Diagonal neighbours need strides of 1, 2
        and 4 modulo the number of colours.
        """
        shape, ndim = self.occupied.shape, self.occupied.ndim
        strides = [1]
        for axis in range(ndim - 1, 0, -1):
            n_padding = 2 if self.periodic[axis] else 1
            least = strides[0] * (shape[axis] + n_padding)
            residue = 2 ** (ndim - axis) if diagonal else 1
            strides.insert(0, least + (residue - least) % n_colours)
        return strides


def _slices(*bounds: Any) -> tuple[slice, ...]:
    """Index a box, given the starts, the stops and optionally the steps along all the axes."""
    return tuple(map(slice, *bounds))


def _stack_boxes(boxes: list[Array]) -> Array:
    """Join boxes of site numbers along their first axis, with a row of -1 after each."""
    gap = np.full((1, *boxes[0].shape[1:]), -1, np.int32)
    return np.concatenate([part for box in boxes for part in (box, gap)])


def _same_neighbourhood(first: Lattice, second: Lattice) -> bool:
    return (
        np.array_equal(first.steps, second.steps)
        and np.array_equal(first.step_weights, second.step_weights)
        and np.array_equal(first.step_types, second.step_types)
    )


def stacked(grids: list[Lattice | None]) -> Lattice | None:
    """Join lattices into one along their first axis, with an empty row after each.

    Returns None unless all are lattices with one neighbourhood and no periodic axis, and padding
    them to one width wastes little.
    """
    first, masks = grids[0], []
    if first is None:
        return None
    for grid in grids:
        if grid is None or any(grid.periodic) or not _same_neighbourhood(grid, first):
            return None
        masks.append(grid.occupied)
    widths = np.max([mask.shape[1:] for mask in masks], axis=0).astype(int)
    n_padded_cells = sum(len(mask) for mask in masks) * widths.prod()
    if n_padded_cells > _MOST_STACKING_GROWTH * sum(mask.size for mask in masks):
        return None
    padded = [
        np.pad(mask, [(0, 1), *((0, gap) for gap in widths - mask.shape[1:])]) for mask in masks
    ]
    return replace(first, occupied=np.concatenate(padded))


def _directions(ndim: int, connectivity: int) -> Array:
    """List the steps to later sites by edge type: the axes in order, and then the diagonals."""
    forward = [move for move in itertools.product((1, 0, -1), repeat=ndim) if move > (0,) * ndim]
    near = [move for move in forward if np.count_nonzero(move) <= connectivity]
    return np.array(sorted(near, key=np.count_nonzero))


def as_grid_shape(shape: Any) -> tuple[int, ...]:
    """Check the shape of a lattice."""
    sizes = tuple(
        as_count(size, "Each side of a lattice") for size in np.atleast_1d(shape).tolist()
    )
    sizes = sizes[:3] if set(sizes[3:]) == {1} else sizes  # a scan may have one time point
    if not 1 <= len(sizes) <= 3:
        raise ValueError(f"A lattice has 1 to 3 axes, got shape {sizes}.")
    check_limit(math.prod(sizes), MAX_SITES, "sites")
    return sizes


def refuse_random_weights(weights: Any) -> None:
    """Refuse edge weights that are random variables, and say what to do instead."""
    if any(map(is_tensor, weights if isinstance(weights, list | tuple) else [weights])):
        raise TypeError(
            "Edge weights cannot be random variables, since a graph is fixed. Give its edges "
            "types, as a lattice's directions have or with Graph.from_edges(..., types=), and "
            "pass Potts a random beta with an entry for each type."
        )


def as_mask(mask: Any, shape: tuple[int, ...]) -> Array:
    """Copy a mask as booleans that are True on the sites to keep."""
    values = np.ma.filled(np.asanyarray(read(mask, "mask").values), 0)
    values = values.reshape(shape) if values.shape == (*shape, 1) and len(shape) == 3 else values
    if values.shape != shape:
        raise ValueError(f"mask has shape {values.shape}, but the lattice has shape {shape}.")
    if values.dtype != bool:
        values = np.nan_to_num(as_floats(values, "mask"), nan=0)
        nonzero = values[values != 0]
        if (nonzero != nonzero[:1]).any():
            raise ValueError(
                "mask must hold 0 or NaN and one other value, but has several values; "
                "pass a comparison such as mask > 0."
            )
    if not values.any():
        raise ValueError("mask keeps no site; it must be True on the sites to keep.")
    return values.astype(bool, order="C")


def _per_axis(value: Any, name: str, ndim: int) -> Array:
    values = as_floats(value, name)
    if values.shape not in ((), (ndim,)):
        raise ValueError(f"{name} must be one value or one for each of {ndim} axes, got {value!r}.")
    return np.broadcast_to(values, ndim)


def cropped(mask: Array, wraps: Array) -> Array:
    """Cut a mask down to its bounding box, along the axes that do not wrap round."""
    box = []
    for axis in range(mask.ndim):
        used = np.flatnonzero(mask.any(axis=tuple(set(range(mask.ndim)) - {axis})))
        box.append(slice(None) if wraps[axis] else slice(used[0], used[-1] + 1))
    return mask[tuple(box)]


@interruptible()
@kernel
def _list_edges(neighbours: Array, n_edges: int) -> tuple[Array, Array]:
    """List the edges and their directions, from each site's neighbour (or -1) at each step."""
    edges = np.empty((n_edges, 2), np.int32)
    directions = np.empty(n_edges, np.uint8)
    edge = 0
    for site in range(neighbours.shape[0]):
        for direction in range(neighbours.shape[1]):
            other = neighbours[site, direction]
            if other >= 0:
                edges[edge, 0], edges[edge, 1] = min(site, other), max(site, other)
                directions[edge] = direction
                edge += 1
    return edges, directions
