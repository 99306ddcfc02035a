"""Label new data under each draw of a posterior's parameters."""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from pymc_potts.aliases import Seed, Tensor
from pymc_potts.bayes.compat import copy_without_initvals
from pymc_potts.bayes.own_effects import effects_of_images
from pymc_potts.bayes.reader.reading import Reading, default_point
from pymc_potts.bayes.reader.roles import exchange_variables, is_imputed, is_potts, read_priors
from pymc_potts.bayes.sampling import with_labels
from pymc_potts.bayes.schedule import Progress, Schedule
from pymc_potts.bayes.spec import ModelRecord
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, evaluate, reads
from pymc_potts.checks import check_choice
from pymc_potts.data.label_file import LabelFile
from pymc_potts.data.stored_names import has_data_name
from pymc_potts.em.label_steps import anneal
from pymc_potts.families.symbolic import NewImage
from pymc_potts.kernels.chain import Chain
from pymc_potts.progress import log, progress

_GIVEN = " as given"
_FLAT = 1e100  # a deviation; PyMC fails to differentiate a pm.Flat that nothing reads
_TUNE = 200  # draws, if anything but the labels is sampled
_BURN_IN = 100  # sweeps
_SITES_PER_DRAW = 30_000  # which smaller graphs spend on more updates


def labels_given(
    posterior: xr.Dataset,
    model: pm.Model,
    var_names: Sequence[str] | None,
    random_seed: Seed,
    label_folder: str | PathLike[str] | None,
) -> xr.DataTree:
    """Run a chain of the labels for each chain of the parameters, which change under it."""
    potts = list(filter(is_potts, model.free_RVs))
    if not potts:
        raise ValueError("The model has no Potts variable with hidden labels.")
    record = potts[0].owner.op.spec.record
    names = _shared_names(posterior, model, record, var_names)
    given = posterior[names].transpose("chain", "draw", ...).load()
    image = record.for_new_image(model, given) if record else NewImage({}, {})
    cut = _with_inputs(model, given, record, image.data)
    schedule, n_steps = _schedule_of(cut)

    first = dict(schedule.reading.default_point)
    starts = record.starts | image.starts if record else {}
    first |= {name: value for name, value in starts.items() if name in first}
    inputs = {f"{name}{_GIVEN}": draws.values for name, draws in given.items()}

    def inputs_at(chain: int, draw: int) -> Point:
        return {
            name: np.asarray(draws[chain, draw], cut[name].dtype) for name, draws in inputs.items()
        }

    n_chains, n_draws = given.sizes["chain"], given.sizes["draw"]
    files, stats = {rv.name: LabelFile(rv.type.shape, n_draws, label_folder) for rv in potts}, []
    with progress("Sampling labels") as report:
        for chain, rng in enumerate(np.random.default_rng(random_seed).spawn(n_chains)):
            point, state = _settled(schedule, first | inputs_at(chain, 0), rng)
            for draw in range(n_draws):
                point |= inputs_at(chain, draw)
                for _ in range(n_steps):
                    point, state, draw_stats = schedule.draw(point, state, False, rng)
                for name, file in files.items():
                    file.append(chain, point[name])
                stats.append(draw_stats)
                report(f"chain {chain + 1}, draw {draw + 1} of {n_draws}")

    groups = {"posterior": given, "sample_stats": _label_stats(schedule, stats, files, given)}
    if masks := [name for name in map(has_data_name, files) if name in model]:
        constants = {name: ("site", model[name].get_value()) for name in masks}
        groups["constant_data"] = xr.Dataset(constants)
    return with_labels(xr.DataTree.from_dict(groups), model, files)


def _schedule_of(cut: pm.Model) -> tuple[Schedule, int]:
    """Give the moves of everything that is not given, and how often to make them for each draw."""
    sampled = [value for value in cut.value_vars if not value.name.endswith(_GIVEN)]
    others = [rv.name for rv in map(cut.values_to_rvs.get, sampled) if not is_potts(rv)]
    if others:
        log.info("Sampling %s from the new data too.", ", ".join(others))
    exchanged = set(exchange_variables(read_priors(cut)))
    if exchanged.intersection(sampled) and exchanged.difference(sampled):
        raise NotImplementedError(
            "The new image has effects of its own in a Potts prior whose other parameters are "
            "given. Sample the old and new images together, in a Graph.union."
        )
    with cut:
        schedule = Schedule(Reading(cut, sampled, None, {}, {}))
    n_sites = sum(variable.graph.n_sites for variable in schedule.reading.sampled)
    return schedule, int(np.clip(_SITES_PER_DRAW / n_sites, 2 if others else 1, 8))


def _label_stats(
    schedule: Schedule, stats: list[dict[str, Any]], potts_names: Iterable[str], given: xr.Dataset
) -> xr.Dataset:
    """Tabulate those of each draw's statistics that describe the labels."""
    prefixes = tuple(f"{name}_" for name in potts_names)
    coords = {dim: given[dim] for dim in ("chain", "draw")}
    table = {}
    for move in schedule.moves:
        for name, (dtype, _) in move.stat_types().items():
            if name.startswith(prefixes) and name in stats[0]:
                values = np.array([draw_stats[name] for draw_stats in stats], dtype)
                table[name] = tuple(coords), values.reshape(given.sizes["chain"], -1)
    return xr.Dataset(table, coords)


def _settled(schedule: Schedule, point: Point, rng: np.random.Generator) -> tuple[Point, Progress]:
    """Bring the labels, and anything else that is sampled, to their posterior at the first draw."""
    reading = schedule.reading
    has_general = any(variable.general for variable in reading.sampled)
    n_tune = _TUNE if reading.smooth or reading.exchanged or has_general else 0
    for variable in reading.sampled:
        chains = {other.name: other.chain(point, rng) for other in reading.potts}
        target = variable.target(State.detached(point, chains, rng))
        anneal(chain := Chain.disordered(target, rng), target, _BURN_IN)
        labels = chain.labels().reshape(variable.graph.shape).astype(np.int64)
        state = State.detached(point | {variable.name: labels}, {}, rng)
        if variable.satisfies_coupled_terms(state):
            point = state.point
    tuned = Progress(n_tune)
    for _ in range(n_tune):
        point, tuned, _ = schedule.draw(point, tuned, True, rng)
    return point, tuned


def _shared_names(
    posterior: xr.Dataset,
    model: pm.Model,
    record: ModelRecord | None,
    var_names: Sequence[str] | None,
) -> list[str]:
    """Choose the variables that the new data share with the old: all but its sites' or images'."""
    if record:
        record.check_posterior(posterior)
        of_images = record.image_variables()
    else:
        of_images = () if var_names else tuple(effects_of_images(model))
    shapes = _common_shapes(posterior, model, {model[name] for name in of_images if name in model})
    if var_names is None:
        var_names = [name for name, shape in shapes.items() if not _is_by_site(shape, model)]
    for name in var_names:
        check_choice(name, "parameter of both the posterior and the model", shapes)
        if (old := posterior[name].transpose("chain", "draw", ...).shape[2:]) != shapes[name]:
            raise ValueError(
                f"{name} has shape {old} in the posterior, but {shapes[name]} in the model."
            )
    names = [*var_names, *(record.interaction_variables(posterior) if record else ())]
    if not names:
        raise ValueError(
            "The posterior has none of the model's parameters. They are matched by name."
        )
    return list(dict.fromkeys(names))


def _common_shapes(
    posterior: xr.Dataset, model: pm.Model, left_out: set[Tensor]
) -> dict[str, tuple[int, ...]]:
    """Give the model's shape of each variable of the posterior that reads no labels."""
    potts = set(filter(is_potts, model.free_RVs))
    variables = [rv for rv in model.free_RVs if not (is_potts(rv) or is_imputed(model, rv))]
    variables += [variable for variable in model.deterministics if not reads(variable, potts)]
    variables = [
        variable
        for variable in variables
        if variable.name in posterior and not reads(variable, left_out)
    ]
    if not variables:
        return {}
    values = evaluate(model.replace_rvs_by_values(variables), default_point(model))
    return {variable.name: value.shape for variable, value in zip(variables, values, strict=True)}


def _is_by_site(shape: tuple[int, ...], model: pm.Model) -> bool:
    """Say whether a shape starts with that of some labels, unless that could be their classes."""
    for rv in filter(is_potts, model.free_RVs):
        spec = rv.owner.op.spec
        for sites in {spec.graph.shape, (spec.graph.n_sites,)} - {(spec.n_classes,)}:
            if shape[: len(sites)] == sites:
                return True
    return False


def _with_inputs(
    model: pm.Model, given: xr.Dataset, record: ModelRecord | None, constants: Point
) -> pm.Model:
    """Copy a model, with an input in place of each shared variable, and with some new constants."""
    with copy_without_initvals(model) as copy:
        inputs = {
            str(name): pm.Normal(f"{name}{_GIVEN}", 0, _FLAT, shape=draws.shape[2:])
            for name, draws in given.items()
        }
    if record:
        copy = record.with_interaction(copy, inputs)
    held = {
        name: copy[f"{name}{_GIVEN}"].astype(copy[name].dtype) for name in inputs if name in copy
    }
    return pm.do(copy, held | constants)
