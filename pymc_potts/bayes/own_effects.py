"""Which of a model's variables belong to single images of a cohort."""

import numpy as np
import pymc as pm
from pymc.model.transform.conditioning import remove_value_transforms

from pymc_potts.aliases import Array, Tensor
from pymc_potts.bayes.compat import copy_without_initvals
from pymc_potts.bayes.reader.factors import simplified
from pymc_potts.bayes.reader.reading import default_point
from pymc_potts.bayes.reader.roles import Prior, is_potts, read_priors
from pymc_potts.bayes.reader.tags import FREE, Coupled, site_tags
from pymc_potts.bayes.symbolic import Point, evaluate, reads


def effects_of_images(model: pm.Model) -> set[str]:
    """Name the free variables that have an axis along which each entry moves only one image.

    A shape cannot tell, since there may be as many images as classes. So each entry is nudged.
    """
    graphs = [rv.owner.op.spec.graph for rv in filter(is_potts, model.free_RVs)]
    if not any(graph.image_numbers.any() for graph in graphs):
        return set()
    model = remove_value_transforms(copy_without_initvals(model))
    priors = [prior for prior in read_priors(model) if prior.rv in model.free_RVs]
    return {name for prior in priors for name in _effects(model, prior)}


def _effects(model: pm.Model, prior: Prior) -> list[str]:
    images, rng = prior.spec.graph.image_numbers, np.random.default_rng(0)
    point = {name: _nudged(value, rng) for name, value in default_point(model).items()}
    point[prior.name] = rng.integers(prior.spec.n_classes, size=point[prior.name].shape)
    terms, sites = _terms_by_site(model, prior, point)
    before = evaluate(terms, point)

    def moves_one_image(name: str, axis: int) -> bool:
        value = point[name].copy()
        first = np.moveaxis(value, axis, 0)
        first[0] = _nudged(first[0], rng)
        moved = np.zeros(images.max() + 1, bool)
        for old, new, term_sites in zip(
            before, evaluate(terms, point | {name: value}), sites, strict=True
        ):
            moved[images[term_sites[(term_sites != FREE) & (old != new) & np.isfinite(old)]]] = True
        return bool(moved.sum() == 1)

    return [
        name
        for name, value in point.items()
        for axis in np.flatnonzero(np.array(value.shape) == images.max() + 1).tolist()
        if images.any() and value.dtype.kind == "f" and moves_one_image(name, axis)
    ]


def _nudged(value: Array, rng: np.random.Generator) -> Array:
    """Move real values a little, keeping their signs, so that no factor is exactly 0."""
    if value.dtype.kind != "f":
        return value
    noise = rng.uniform(0.005, 0.01, value.shape)
    return np.asarray(np.where(value == 0, noise, value * (1 - noise)), value.dtype)


def _terms_by_site(model: pm.Model, prior: Prior, point: Point) -> tuple[list[Tensor], list[Array]]:
    """Give the field and the densities that read the labels, with the site of each element."""
    n_sites, field = prior.spec.graph.n_sites, prior.parameters.field
    readers = [rv for rv in model.basic_RVs + model.potentials if rv is not prior.rv]
    readers = [rv for rv in readers if reads(rv, {prior.rv})]
    terms = simplified(model.logp(readers, sum=False), prior.value, []) if readers else []
    tags = site_tags(terms, prior.value, point)
    sites = []
    for value, tag in zip(evaluate([*terms, field], point), [*tags, Coupled("")], strict=True):
        if not isinstance(tag, Coupled):
            sites.append(tag)
        elif value.shape[:1] == (n_sites,):
            sites.append(np.indices(value.shape)[0])
        else:
            sites.append(np.full(value.shape, FREE))
    return [*terms, field], sites
