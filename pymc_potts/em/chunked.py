"""A fit whose maps are lazy."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from pymc_potts.checks import Array
from pymc_potts.data.axes import Axes
from pymc_potts.data.tiles import Tiles, as_lazy
from pymc_potts.em.lazy import lazy_observed, lazy_result
from pymc_potts.em.predict import Labeller
from pymc_potts.em.result import EMFit


@dataclass(frozen=True, eq=False, repr=False)
class ChunkedFit(EMFit):
    """A fit with lazy maps. With ``tiles``, its own sites are only the patches."""

    tiles: Tiles | None = None

    def _lazy(self, as_probabilities: bool) -> Any:
        if self.tiles:
            return lazy_result(self.labeller, self.tiles, self.seed, as_probabilities)
        return as_lazy(super().probabilities if as_probabilities else super().labels)

    @property
    def labels(self) -> Any:
        """Lazy labels."""
        return self._lazy(False)

    @property
    def probabilities(self) -> Any:
        """Lazy probabilities."""
        return self._lazy(True)

    @property
    def labeller(self) -> Labeller:
        """What it takes to label new data, which are laid out as the user's were."""
        labeller = super().labeller
        if not self.tiles:
            return labeller
        like = labeller.without_data(self.tiles.contents.neighbourhood).like
        data = replace(
            like.data,
            channel_axis=self.tiles.channel_axis,
            channel_names=self.tiles.names.get("y", ()),
            covariate_names=self.tiles.names.get("covariates", ()),
        )
        return labeller._replace(like=replace(like, data=data))

    def _refuse(self, what: str) -> None:
        if self.tiles:
            raise NotImplementedError(
                f"A raster that is fitted in chunks has no {what}. Fit a part of it that memory "
                "holds."
            )

    @cached_property
    def _evidence(self) -> tuple[float, float]:
        self._refuse("log-likelihood or BIC")
        return super()._evidence

    def _mixture(self) -> tuple[Any, Array]:
        self._refuse("map of fractions or components")
        return super()._mixture()

    @property
    def volumes(self) -> Any:
        """Lazy sums of the probabilities."""
        if not self.tiles or self.model.emission == "partial-volume":
            return super().volumes
        maps = self.stored_maps()
        (probabilities, _), (observed, _) = maps["probabilities"], maps["observed"]
        shares = probabilities * observed[..., None]
        return np.nansum(shares, axis=tuple(range(observed.ndim)), dtype=float)

    @property
    def result_axes(self) -> Axes:
        """The raster's."""
        return self.tiles.axes if self.tiles else super().result_axes

    def stored_maps(self) -> dict[str, tuple[Any, str | None]]:
        """Give the lazy maps."""
        if not self.tiles:
            return super().stored_maps()
        labels, probabilities = (
            each.data if hasattr(each, "dims") else each
            for each in (self.labels, self.probabilities)
        )
        labels = np.where(labels < self.n_classes, labels, -1).clip(-1)  # for a raster's no-data
        return {
            "labels": (labels, None),
            "probabilities": (probabilities, "class"),
            "observed": (lazy_observed(self.labeller, self.tiles), None),
        }


def with_lazy_maps(fit: EMFit, **changes: Any) -> EMFit:
    """Give the same fit, with lazy labels and probabilities."""
    return ChunkedFit(**{each.name: getattr(fit, each.name) for each in fields(EMFit)} | changes)
