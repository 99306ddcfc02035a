"""Where sites lie in space, as far as their source said."""

from typing import Any, NamedTuple

import numpy as np

from pymc_potts.checks import Array


class Places(NamedTuple):
    """Each part may be unknown."""

    points: Array | None = None  # (n_sites, coordinates)
    groups: tuple[Array, ...] = ()  # the points of each slide
    affine: Array | None = None  # from a lattice's indices to millimetres


def affine_of(container: Any) -> Array | None:
    """Give the affine of a nibabel image. Anything else has none."""
    return container.affine if hasattr(type(container), "dataobj") else None


def voxels(container: Any) -> Any:
    """Give the scaled values of a nibabel image, without any empty time axis."""
    if not hasattr(type(container), "dataobj"):
        return container
    values = np.asanyarray(container.dataobj)
    return values.squeeze(tuple(axis for axis in range(3, values.ndim) if values.shape[axis] == 1))


def check_affine(container: Any, wanted: Array | None, name: str, other: str) -> None:
    """Refuse an image whose voxels lie elsewhere, by over a hundredth of their size."""
    own = affine_of(container)
    if own is None or wanted is None:
        return
    corner = np.append((*container.shape, 1, 1)[:3], 1)
    if (np.abs(own - wanted) @ corner).max() > 0.01 * np.linalg.norm(wanted[:3, :3], axis=0).min():
        raise ValueError(
            f"The affine of {name} differs from that of {other}, so their voxels are in different "
            "places. Resample one onto the other, as nilearn.image.resample_to_img does."
        )
