"""nibabel's images, and the way back to NIfTI."""

from typing import Any

import numpy as np

from pymc_potts.containers.labelled import Labelled
from pymc_potts.containers.reading import Adapter, adapter_for


class NibabelAdapter(Adapter, name="nibabel"):
    """Reads the scaled voxels. Results are plain arrays, which :func:`to_nifti` converts."""

    def recognises(self, kind: type) -> bool:
        return hasattr(kind, "dataobj")

    def read(self, container: Any, name: str) -> Labelled:
        stored = container.dataobj
        values = np.asanyarray(stored)
        empty_axes = tuple(axis for axis in range(3, values.ndim) if values.shape[axis] == 1)
        # In a file of scaled integers, a fill value was rounded to their step too.
        step = abs(float(getattr(stored, "slope", 0))) if stored.dtype.kind in "iu" else 0
        return Labelled(
            values.squeeze(empty_axes), affine=container.affine, fill_tolerance=step / 2
        )


def to_nifti(values: Any, like: Any) -> Any:
    """Give a result the geometry of the image that it came from.

    Parameters
    ----------
    values : array_like or EMFit
        Full-size labels, or maps with any classes on the last axis. A fit gives its labels.
    like : nibabel image
        The input, whose affine and header are kept.

    Returns
    -------
    nibabel.Nifti1Image
        Of int16 labels, with −1 outside any mask, or of float32 maps.
    """
    import nibabel

    if not isinstance(adapter_for(type(like)), NibabelAdapter):
        raise TypeError(f"like must be a nibabel image, got {type(like).__name__}.")
    array, shape = np.asarray(getattr(values, "labels", values)), like.shape[:3]
    if array.shape[: len(shape)] != shape or array.ndim > len(shape) + 1:
        raise ValueError(
            f"values has shape {array.shape}, but the image has {shape}. For a posterior on a "
            "masked lattice, pass graph.unmask(values)."
        )
    is_small = array.dtype.kind in "biu" and np.abs(array).max() < 2**15
    array = array.reshape(*(*shape, 1, 1)[:3], -1) if array.ndim > len(shape) else array
    is_nifti_2 = isinstance(like.header, nibabel.Nifti2Header)
    kind = nibabel.Nifti2Image if is_nifti_2 else nibabel.Nifti1Image
    array = array.astype(np.int16 if is_small else np.float32)
    image = kind(array, like.affine, like.header)
    image.set_data_dtype(array.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0  # the scan's window would hide the labels
    return image
