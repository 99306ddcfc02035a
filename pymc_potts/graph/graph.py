"""The public graph type."""

import hashlib
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Self

import numpy as np

from pymc_potts.aliases import Array
from pymc_potts.checks import MAX_EDGE_TYPES, MAX_EDGES, MAX_SITES, check_limit
from pymc_potts.containers.axes import Axis
from pymc_potts.containers.frame import Frame
from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import adapter_for, is_list, read
from pymc_potts.graph.colouring import coloured_layout
from pymc_potts.graph.lattice import Edges, Lattice, Places, as_grid_shape, as_mask, stacked
from pymc_potts.graph.layout import Layout, whole_groups
from pymc_potts.graph.product import product_edges, product_lattice


class Graph:
    """The sites of a Potts model, and the weighted edges between them.

    Build one with :meth:`lattice`, :meth:`from_adjacency`, :meth:`from_edges`,
    :meth:`from_points`, :meth:`union` or :meth:`product`. A graph does not change once built.

    Attributes
    ----------
    shape : tuple of int
        The shape of a Potts variable on this graph. It is ``(n_sites,)`` unless the graph is a
        lattice with no mask, or a product.
    full_shape : tuple of int
        The shape of the whole lattice, masked sites included.
    n_sites : int
        The number of sites.
    mask : ndarray of bool or None
        True on the sites of a masked lattice.
    parts : tuple of Graph
        The graphs that a union joins; empty for any other graph.
    """

    def __init__(
        self,
        full_shape: tuple[int, ...],
        source: Lattice | Edges,
        mask: Array | None = None,
        axes: tuple[Axis, ...] = (),
        places: Places = Places(),  # noqa: B008
        parts: tuple["Graph", ...] = (),
    ) -> None:
        self.full_shape = full_shape
        self.mask = mask
        self.shape = full_shape if mask is None else (int(np.count_nonzero(mask)),)
        self.n_sites = math.prod(self.shape)
        self._source = source
        # Labelled data are aligned with these ids or coordinates, which came with the source.
        self.axes = axes
        self.places = places
        self.parts = parts

    @classmethod
    def lattice(
        cls,
        shape: Any,
        *,
        connectivity: int = 1,
        mask: Any = None,
        periodic: Any = False,
        spacing: Any = None,
    ) -> Self:
        """Build a regular grid in one to three dimensions.

        Parameters
        ----------
        shape : int or tuple of int
            The size of each axis.
        connectivity : int
            How many coordinates of two neighbours may differ, as in ``scipy.ndimage``: 1 and 2
            give 4 and 8 neighbours in 2-D; 1, 2 and 3 give 6, 18 and 26 in 3-D.
        mask : array_like, optional
            True on the sites to keep, and False or NaN elsewhere. Sites are then numbered in the
            order of ``y[mask]``.
        periodic : bool or tuple of bool
            Whether each axis wraps round. An axis of 1 or 2 sites gains no edge.
        spacing : float or tuple of float, optional
            The distance between sites along each axis. An edge then weighs 1 / its length.
        """
        shape = as_grid_shape(shape)
        axes: tuple[Axis, ...] = ()
        places = Places()
        if mask is not None:
            labelled = read(mask, "mask")
            axes, places = labelled.axes, Places(affine=labelled.affine)
            mask = _read_only(as_mask(labelled, shape))
        source = Lattice.checked(shape, mask, connectivity, periodic, spacing)
        return cls(shape, source, mask, axes, places)

    @classmethod
    def from_adjacency(cls, a: Any) -> Self:
        """Build a graph from symmetric weights. The diagonal is ignored.

        Parameters
        ----------
        a : matrix, networkx graph or libpysal weights
            Sites follow the order of the rows. networkx nodes named 0 … n−1 keep their numbers,
            and any others are numbered in the order of ``a.nodes``. Data with an index are aligned
            with the ids of the nodes, weights or rows.
        """
        from pymc_potts.graph.edges import from_matrix

        n_sites, edges, axes = from_matrix(a)
        return cls((n_sites,), edges, axes=axes)

    @classmethod
    def from_edges(
        cls, edges: Any, *, n_sites: int | None = None, weights: Any = None, types: Any = None
    ) -> Self:
        """Build a graph from pairs of sites.

        Parameters
        ----------
        edges : array_like of shape (E, 2)
            An edge counts once, however often and in whichever direction it is listed. An edge
            from a site to itself is ignored.
        n_sites : int, optional
            By default, one more than the largest index.
        weights : array_like of shape (E,), optional
            By default, 1.
        types : array_like of shape (E,), optional
            Whole numbers from 0 to 63. A vector ``beta`` has an entry for each. By default, 0.
        """
        from pymc_potts.graph.edges import from_pairs

        n_sites, source = from_pairs(edges, n_sites, weights, types)
        return cls((n_sites,), source)

    @classmethod
    def from_points(
        cls,
        xy: Any,
        *,
        n_neighbors: int | None = None,
        radius: float | None = None,
        groups: Any = None,
    ) -> Self:
        """Join points in space, by default with a Delaunay triangulation.

        Parameters
        ----------
        xy : array_like of shape (n_sites, n_coordinates)
            The position of each site.
        n_neighbors : int, optional
            Join two points if either is among the other's nearest ``n_neighbors``.
        radius : float, optional
            Join points at most this far apart. With ``n_neighbors``, both must hold.
        groups : array_like of shape (n_sites,), optional
            The slide or scene of each point. No edge joins two groups.
        """
        from pymc_potts.graph.edges import from_coordinates

        xy = read(xy, "xy")
        axes = xy.axes[:1]
        if groups is not None:
            groups = read(groups, "groups").aligned(axes, "groups", "xy").values
        n_sites, edges, places = from_coordinates(xy, n_neighbors, radius, groups)
        return cls((n_sites,), edges, axes=axes, places=places)

    @classmethod
    def union(cls, graphs: Iterable["Graph"]) -> Self:
        """Join images of any sizes, with no edge between them, so that they share classes and β.

        Data, fields and results are then lists, with an entry for each image. A Potts variable has
        every site on one axis; see :meth:`concatenate` and :meth:`unmask`.

        Parameters
        ----------
        graphs : iterable of Graph
            The graph of each image. One may be listed many times.
        """
        images = [] if isinstance(graphs, Graph) else [as_graph(graph) for graph in graphs]
        if not images:
            raise ValueError("Graph.union takes a list of one or more graphs.")
        parts = tuple(part for image in images for part in image.parts or [image])
        n_sites = sum(part.n_sites for part in parts)
        check_limit(n_sites, MAX_SITES, "sites")
        source = stacked([part.grid for part in parts]) or _disjoint_edges(parts)
        return cls((n_sites,), source, parts=parts)

    @classmethod
    def product(cls, a: "Graph", b: "Graph") -> Self:
        """Pair each site of one graph with each site of another, such as dates with places.

        Two pairs are neighbours if they share one site and their other sites are neighbours. The
        shape is ``a.shape + b.shape``, and the edge types are those of ``a``, then those of ``b``.

        Parameters
        ----------
        a, b : Graph
            A masked lattice or a union gives one axis, which lists its sites.
        """
        a, b = as_graph(a), as_graph(b)
        return cls(a.shape + b.shape, _product_source(a, b), axes=_product_axes(a, b))

    def concatenate(self, values: Any, name: str = "values") -> Any:
        """Join a union's list of per-site arrays into one, with a row for each site.

        Anything but such a list is returned as it is.
        """
        if not self.is_list_of_parts(values):
            return values
        self.check_n_parts(values, name)
        rows = []
        for number, (part, image) in enumerate(zip(self.parts, values, strict=True)):
            label = f"{name}[{number}]"
            array = part.aligned(image, label)
            is_full_size = array.shape[: len(part.full_shape)] == part.full_shape
            n_site_axes = len(part.full_shape) if is_full_size else 1
            rows.append(part.at_sites(array, label, max(array.ndim - n_site_axes, 0)))
        trailing_shapes = [image_rows.shape[1:] for image_rows in rows]
        if len(set(trailing_shapes)) > 1:
            raise ValueError(f"The images of {name} differ in their last axes: {trailing_shapes}.")
        return np.concatenate(rows)

    def is_list_of_parts(self, values: Any) -> bool:
        """Say whether this is a union, and some input lists images and not numbers."""
        return bool(self.parts) and is_list(values) and not all(map(np.isscalar, values))

    def check_n_parts(self, images: Any, name: str) -> None:
        """Require a list to have an image for each part of a union."""
        if len(images) != len(self.parts):
            raise ValueError(
                f"{name} lists {len(images)} images, but the graph joins {len(self.parts)}."
            )

    def in_site_order(self, labelled: Labelled, name: str) -> Labelled:
        """Align an input's axes with the sites' ids or coordinates, and check its affine."""
        labelled.check_affine(self.places.affine, name, "the graph's mask")
        return labelled.aligned(self.axes, name, "the graph", to_graph=True)

    def aligned(self, values: Any, name: str, frame: Frame | None = None) -> Array:
        """Read any per-site input as floats in the sites' order, with NaN where it is missing.

        If the data's ``frame`` labels the sites, the input is aligned with that.
        """
        frame = frame or Frame()
        if frame.parts and self.is_list_of_parts(values):
            self.check_n_parts(values, name)
            values = [
                part.aligned(image, name) for part, image in zip(frame.parts, values, strict=True)
            ]
        labelled = frame.aligned(self.concatenate(values, name), name)
        return (labelled if frame.axes else self.in_site_order(labelled, name)).floats(name)

    @cached_property
    def starts(self) -> Array:
        """The first site of each part of a union, and then the number of sites."""
        return np.cumsum([0, *(part.n_sites for part in self.parts)])

    @property
    def image_numbers(self) -> Array:
        """The part of a union, or the group of points, that each site belongs to."""
        if self.parts:
            numbers = [part.image_numbers for part in self.parts]
            offsets = np.cumsum([0, *(part_numbers.max() + 1 for part_numbers in numbers)])
            return np.concatenate(list(map(np.add, numbers, offsets)))
        result = np.zeros(self.n_sites, int)
        for number, sites in enumerate(self.places.groups):
            result[sites] = number
        return result

    @property
    def grid(self) -> Lattice | None:
        """The geometry of a lattice, or None for any other graph."""
        return self._source if isinstance(self._source, Lattice) else None

    @cached_property
    def _edge_list(self) -> tuple[Array, ...]:
        """The values of :attr:`edge_ends`, :attr:`weights` and :attr:`edge_types`."""
        check_limit(self.n_edges, MAX_EDGES, "edges")
        source = self._source
        edges, weights, types, *_ = source.edges() if isinstance(source, Lattice) else source
        ends = np.zeros((2, whole_groups(len(edges))), np.int32)
        ends[:, : len(edges)] = edges.T
        return _read_only(ends), _read_only(weights), _read_only(types)

    @property
    def edge_ends(self) -> Array:
        """The edges as two rows, padded to a multiple of ``LANES`` with loops at site 0."""
        return self._edge_list[0]

    @property
    def edges(self) -> Array:
        """The (E, 2) pairs of neighbouring sites, each once, with the smaller index first."""
        return self.edge_ends[:, : self.n_edges].T

    @property
    def weights(self) -> Array:
        """The weight of each edge."""
        return self._edge_list[1]

    @property
    def edge_types(self) -> Array:
        """The type of each edge. A lattice has one for each axis in order, then each diagonal."""
        return self._edge_list[2]

    @cached_property
    def n_edge_types(self) -> int:
        """The length of a vector ``beta``."""
        if self.parts:
            return max(part.n_edge_types for part in self.parts)
        n_present = 0 if self.grid else int(self.edge_types.max(initial=0)) + 1
        return max(self._source.n_types, n_present)

    @property
    def n_edges(self) -> int:
        """The number of edges."""
        source = self._source
        return (
            int(source.edges_per_step.sum()) if isinstance(source, Lattice) else len(source.pairs)
        )

    @cached_property
    def total_weight(self) -> float:
        """The sum of the edge weights, which is the largest value of S(z)."""
        grid = self.grid
        return float(grid.edges_per_step @ grid.step_weights if grid else self.weights.sum())

    @cached_property
    def common_weight(self) -> float | None:
        """The weight of every edge, if they all have the same."""
        weights = self.grid.step_weights if self.grid else self.weights
        return float(weights[0]) if weights.size and (weights == weights[0]).all() else None

    @cached_property
    def max_degree(self) -> float:
        """An upper bound on the total weight of one site's edges."""
        if self.grid:
            return float(2 * self.grid.step_weights.sum())
        return float(np.bincount(self.edges.ravel(), self.weights.repeat(2), minlength=1).max())

    def adjacency(self) -> Any:
        """Return the symmetric weights as a SciPy CSR array."""
        return self.edge_matrix(self.weights)

    def edge_matrix(self, values: Array) -> Any:
        """Put a nonzero value for each edge into a symmetric CSR array."""
        from scipy import sparse

        upper = sparse.csr_array((values, self.edges.T), shape=(self.n_sites,) * 2)
        return (upper + upper.T).tocsr()

    @cached_property
    def layout(self) -> Layout:
        """The arrangement of the sites in memory that the kernels use."""
        grid_layout = self.grid.layout() if self.grid else None
        return grid_layout or coloured_layout(self.adjacency())

    @cached_property
    def _link_types(self) -> Array:
        """The edge type of each link of the layout."""
        # The types are laid out as if they were weights, plus 1 since a sparse matrix drops zeros.
        shifted = coloured_layout(self.edge_matrix(self.edge_types + 1.0)).link_weight
        return shifted.clip(1).astype(np.uint8) - 1

    def layout_with(self, factors: Array) -> Layout:
        """Give the layout with each type's weights multiplied by a factor."""
        layout, grid = self.layout, self.grid
        if grid and layout.offsets.size:
            weights = np.tile(grid.step_weights * factors[grid.step_types], 2)
            return layout._replace(offset_weights=weights.astype(np.float32))
        by_link = factors.astype(np.float32)[self._link_types if len(factors) > 1 else 0]
        return layout._replace(link_weight=layout.link_weight * by_link)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the sites, edges and weights, but not of the types."""
        grid = self.grid
        if grid is None:
            return digest(self.n_sites, self.edges, self.weights)
        return digest(grid.occupied, grid.periodic, grid.steps, grid.step_weights)

    def unmask(self, values: Any, fill: Any = None) -> Any:
        """Put per-site values back on the whole lattice or, for a union, into a list of images.

        Parameters
        ----------
        values : array_like
            Its first axis, or failing that any one axis, has a value for each site.
        fill : scalar, optional
            The value outside the mask: by default −1 for integers, False for booleans, or NaN.
        """
        values = np.asarray(values)
        if not self.parts and self.mask is None and values.shape[: len(self.shape)] == self.shape:
            return values
        if self.n_sites not in values.shape:
            raise ValueError(
                f"values has shape {values.shape}, with no axis of {self.n_sites} sites."
            )
        axis = values.shape.index(self.n_sites)
        if self.parts:
            pieces = np.split(np.moveaxis(values, axis, 0), self.starts[1:-1])
            images = []
            for part, piece in zip(self.parts, pieces, strict=True):
                image = part.unmask(piece, fill)
                site_axes = np.arange(image.ndim - values.ndim + 1)
                images.append(np.moveaxis(image, site_axes.tolist(), (axis + site_axes).tolist()))
            return images
        shape = (*values.shape[:axis], *self.full_shape, *values.shape[axis + 1 :])
        if self.mask is None:
            return values.reshape(shape)
        if fill is None:
            fill = {"b": False, "i": np.int8(-1), "u": np.int8(-1)}.get(values.dtype.kind, np.nan)
        result = np.full(shape, fill, np.result_type(values, fill))
        result[(slice(None),) * axis + (self.mask,)] = values
        return result

    def resized(self, shape: tuple[int, ...]) -> "Graph":
        """Build a lattice with the same neighbourhood and another shape.

        A masked lattice, a union or any other graph is returned as it is.
        """
        grid = self.grid
        if grid is None or self.parts or self.mask is not None or shape == self.shape:
            return self
        if grid.occupied.shape == self.shape and len(self.shape) == len(shape):
            return Graph(shape, grid.resized(shape))
        return self

    def check_site_shape(self, sites: tuple[int, ...], name: str, shape: tuple[int, ...]) -> None:
        """Require an input's leading axes, ``sites``, to be ``full_shape`` or ``(n_sites,)``."""
        if sites not in (self.full_shape, (self.n_sites,)):
            expected = " or ".join(map(str, dict.fromkeys([self.full_shape, self.shape])))
            raise ValueError(
                f"{name} has shape {shape}, but the graph's sites have shape {expected}."
            )

    def at_sites(self, values: Array, name: str, n_trailing: int = 0) -> Array:
        """Reshape input to one row for each site, dropping any cells outside the mask."""
        leading = values.shape[: values.ndim - n_trailing]
        trailing = values.shape[len(leading) :]
        if self.mask is not None and leading == self.full_shape:
            return values[self.mask]
        self.check_site_shape(leading, name, values.shape)
        return values.reshape(self.n_sites, *trailing)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the constructor's arguments, since the cached arrays can be rebuilt."""
        arguments = self.full_shape, self._source, self.mask, self.axes, self.places, self.parts
        return type(self), arguments

    def __repr__(self) -> str:
        """Show the shape and the numbers of sites and edges."""
        return f"Graph(shape={self.shape}, n_sites={self.n_sites}, n_edges={self.n_edges})"


def _disjoint_edges(parts: tuple[Graph, ...]) -> Edges:
    """List the edges of all the parts, numbering the sites of one part after another."""
    starts = np.cumsum([0, *(part.n_sites for part in parts)], dtype=np.int32)
    return Edges(
        np.concatenate([part.edges + start for part, start in zip(parts, starts, strict=False)]),
        np.concatenate([part.weights for part in parts]),
        np.concatenate([part.edge_types for part in parts]),
    )


def _product_source(a: Graph, b: Graph) -> Lattice | Edges:
    """Describe a product as a lattice where it is one, and otherwise list its edges."""
    check_limit(a.n_sites * b.n_sites, MAX_SITES, "sites")
    check_limit(a.n_edge_types + b.n_edge_types, MAX_EDGE_TYPES, "edge types")
    # A union's grid holds several images, and that of a single site has an axis of length 1.
    first, second = (None if graph.parts or graph.n_sites == 1 else graph.grid for graph in (a, b))
    if first and second and first.occupied.ndim + second.occupied.ndim <= 3:
        return product_lattice(first, second)
    a_edges, b_edges = (
        Edges(graph.edges, graph.weights, graph.edge_types, graph.n_edge_types) for graph in (a, b)
    )
    return product_edges(a_edges, b_edges, (a.n_sites, b.n_sites))


def _product_axes(first: Graph, second: Graph) -> tuple[Axis, ...]:
    """Keep the ids of either graph's sites, so that labelled data are aligned with them."""
    indexes = []
    for graph in first, second:
        # The axes of a masked lattice label the whole grid, and not its sites.
        has_ids = graph.axes and graph.mask is None
        indexes += [axis.index for axis in graph.axes] if has_ids else [None] * len(graph.shape)
    if all(index is None for index in indexes):
        return ()
    return tuple(Axis(None, index) for index in indexes)


def as_graph(graph: Any) -> Graph:
    """Check that the user passed a graph, which may be networkx's or libpysal's."""
    if adapter_for(type(graph)).is_graph:
        return Graph.from_adjacency(graph)
    if not isinstance(graph, Graph):
        raise TypeError(
            f"graph must be a pymc_potts.Graph, got {type(graph).__name__}; build one with "
            "Graph.lattice, Graph.from_adjacency, Graph.from_edges or Graph.from_points."
        )
    return graph


def digest(*parts: Any) -> str:
    """Hash numbers, strings and arrays in the same way in every process."""
    hasher = hashlib.sha256()
    for part in parts:
        array = np.ascontiguousarray(part)
        hasher.update(f"{array.dtype}{array.shape}".encode())
        hasher.update(array.ravel().view(np.uint8).data)
    return hasher.hexdigest()[:32]


def _read_only(array: Array) -> Array:
    array.flags.writeable = False
    return array
