"""Label new data under each draw of a posterior's parameters."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph

from pymc_potts.bayes.compat import copy_without_initvals
from pymc_potts.bayes.distribution import PottsRV
from pymc_potts.bayes.own_effects import effects_of_images
from pymc_potts.bayes.reader.reading import Reading, default_point
from pymc_potts.bayes.reader.roles import exchange_variables, is_imputed, is_potts, read_priors
from pymc_potts.bayes.sampling import with_labels
from pymc_potts.bayes.schedule import Progress, Schedule
from pymc_potts.bayes.spec import HAS_DATA, Hints
from pymc_potts.bayes.state import State
from pymc_potts.bayes.symbolic import Point, evaluate, reads
from pymc_potts.checks import Seed, Tensor, check_choice
from pymc_potts.data.label_file import LabelFile
from pymc_potts.em.label_steps import anneal
from pymc_potts.kernels.chain import Chain
from pymc_potts.progress import log, progress

_GIVEN = " as given"
_FLAT = 1e100  # a deviation; PyMC fails to differentiate a pm.Flat that nothing reads
_TUNE = 200  # draws, if anything but the labels is sampled
_LEVEL_REACH = 3.0  # times the prior scale of the bias field's other terms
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
    given = (
        posterior[_shared_names(posterior, model, potts, var_names)]
        .transpose("chain", "draw", ...)
        .load()
    )
    cut = _given(model, given)
    sampled = [v for v in cut.value_vars if not v.name.endswith(_GIVEN)]
    if others := [cut.values_to_rvs[v].name for v in sampled if not is_potts(cut.values_to_rvs[v])]:
        log.info("Sampling %s from the new data too.", ", ".join(others))
    exchanged = set(exchange_variables(read_priors(cut)))
    if exchanged.intersection(sampled) and exchanged.difference(sampled):
        raise NotImplementedError(
            "The new image has effects of its own in a Potts prior whose other parameters are "
            "given. Sample the old and new images together, in a Graph.union."
        )
    with cut:
        schedule = Schedule(Reading(cut, sampled, None, {}, {}))
    n_chains, n_draws = given.sizes["chain"], given.sizes["draw"]
    files, stats = {rv.name: LabelFile(rv.type.shape, n_draws, label_folder) for rv in potts}, []
    n_steps = int(
        np.clip(
            _SITES_PER_DRAW / sum(each.graph.n_sites for each in schedule.reading.sampled),
            1 + bool(others),
            8,
        )
    )
    arrays = {
        f"{name}{_GIVEN}": each.values.astype(cut[f"{name}{_GIVEN}"].dtype)
        for name, each in given.items()
    }
    first = dict(schedule.reading.default_point)
    for hints in filter(None, (rv.owner.op.spec.hints for rv in potts)):
        starts = hints.values | _bias_level(model, given, hints)
        first |= {name: value for name, value in starts.items() if name in first}
    with progress("Sampling labels") as report:
        for chain, rng in enumerate(np.random.default_rng(random_seed).spawn(n_chains)):
            point = first | {k: np.asarray(v[chain, 0]) for k, v in arrays.items()}
            point, state = _settled(schedule, point, rng)
            for draw in range(n_draws):
                point |= {name: np.asarray(values[chain, draw]) for name, values in arrays.items()}
                for _ in range(n_steps):
                    point, state, found = schedule.draw(point, state, False, rng)
                for name, file in files.items():
                    file.append(chain, point[name])
                stats.append(
                    {
                        k: v
                        for k, v in found.items()
                        if k.startswith(tuple(f"{name}_" for name in files))
                    }
                )
                report(f"chain {chain + 1}, draw {draw + 1} of {n_draws}")
    coords = {dim: given[dim] for dim in ("chain", "draw")}
    types = {
        name: dtype for move in schedule.moves for name, (dtype, _) in move.stat_types().items()
    }
    table = {
        k: (tuple(coords), np.array([each[k] for each in stats], types[k]).reshape(n_chains, -1))
        for k in stats[0]
    }
    groups = {"posterior": given, "sample_stats": xr.Dataset(table, coords)}
    if HAS_DATA in model:
        groups["constant_data"] = xr.Dataset({HAS_DATA: ("site", model[HAS_DATA].get_value())})
    return with_labels(xr.DataTree.from_dict(groups), model, files)


def _settled(schedule: Schedule, point: Point, rng: np.random.Generator) -> tuple[Point, Progress]:
    """Bring the labels, and anything else that is sampled, to their posterior at the first draw."""
    reading = schedule.reading
    n_tune = (
        _TUNE
        if reading.smooth or reading.exchanged or any(each.general for each in reading.sampled)
        else 0
    )
    for each in reading.sampled:
        chains = {other.name: other.chain(point, rng) for other in reading.potts}
        target = each.target(State.detached(point, chains, rng))
        anneal(chain := Chain.disordered(target, rng), target, _BURN_IN)
        labels = chain.labels().reshape(each.graph.shape).astype(np.int64)
        state = State.detached(point | {each.name: labels}, {}, rng)
        if each.satisfies_coupled_terms(state):
            point = state.point
    tuned = Progress(n_tune)
    for _ in range(n_tune):
        point, tuned, _ = schedule.draw(point, tuned, True, rng)
    return point, tuned


def _shared_names(
    posterior: xr.Dataset, model: pm.Model, potts: list[Tensor], var_names: Sequence[str] | None
) -> list[str]:
    """Choose the variables that the new data share with the old: all but its sites' or images'."""
    spec = potts[0].owner.op.spec
    if "category" in posterior.coords and list(posterior["category"].values) != list(
        model.coords.get("category", ())
    ):
        raise ValueError(
            "The posterior and the model have different categories. Build the model with "
            "categories=idata.posterior['category']."
        )
    candidates = [rv for rv in model.free_RVs if not (is_potts(rv) or is_imputed(model, rv))]
    effects = set() if spec.hints or var_names else {model[x] for x in effects_of_images(model)}
    candidates += [each for each in model.deterministics if not reads(each, set(potts))]
    candidates = [
        each
        for each in candidates
        if each.name in posterior
        and not (spec.hints and each.name.startswith("bias"))
        and not reads(each, effects)
    ]
    values = (
        evaluate(model.replace_rvs_by_values(candidates), default_point(model))
        if candidates
        else []
    )
    shapes = {each.name: value.shape for each, value in zip(candidates, values, strict=True)}
    if var_names is None:
        sites = [rv.owner.op.spec.graph for rv in potts]
        sites = [
            shape
            for each in sites
            for shape in (each.shape, (each.n_sites,))
            if shape != (spec.n_classes,)
        ]
        var_names = [
            name
            for name, shape in shapes.items()
            if not any(shape[: len(each)] == each for each in sites)
        ]
    for name in var_names:
        check_choice(name, "parameter of both the posterior and the model", shapes)
        if (old := posterior[name].transpose("chain", "draw", ...).shape[2:]) != shapes[name]:
            raise ValueError(
                f"{name} has shape {old} in the posterior, but {shapes[name]} in the model."
            )
    if spec.hints and spec.hints.has_beta and "beta" in posterior:
        var_names = [*var_names, *({"beta", "costs"}.intersection(posterior) - set(var_names))]
    if not var_names:
        raise ValueError(
            "The posterior has none of the model's parameters. They are matched by name."
        )
    return list(var_names)


def _given(model: pm.Model, given: xr.Dataset) -> pm.Model:
    """Copy a model, with an input in place of each shared variable."""
    with copy_without_initvals(model) as copy:
        inputs = {
            str(name): pm.Normal(f"{name}{_GIVEN}", 0, _FLAT, shape=each.shape[2:])
            for name, each in given.items()
        }
    ready_made = [
        rv
        for rv in filter(is_potts, copy.free_RVs)
        if (hints := rv.owner.op.spec.hints) and hints.has_beta
    ]
    if ready_made and "beta" in inputs:  # each ready-made model chose its own kind of interaction
        graph, new = fgraph_from_model(copy)
        old = new[ready_made[0]].owner.inputs[0]
        rng, _, _, field, costs = old.owner.inputs
        spec = old.owner.op.spec
        if "costs" in inputs:
            costs = new[inputs["costs"]]
        elif "costs" in copy:
            own = spec.hints.costs
            costs = pt.constant(1 - np.eye(spec.n_classes) if own is None else own)
        op = PottsRV(replace(spec, normalizer="auto"), inputs["beta"].ndim > 0)
        graph.replace(
            old,
            op(new[inputs["beta"]], field, costs, rng=rng, return_next_rng=True)[1],
            import_missing=True,
        )
        copy = model_from_fgraph(graph)
    held = {
        name: copy[f"{name}{_GIVEN}"].astype(copy[name].dtype) for name in inputs if name in copy
    }
    if "bias_factors" in copy:  # a new image has a level of its own
        held["bias_factors"] = np.append(_LEVEL_REACH, copy["bias_factors"].get_value()[1:])
    for hints in filter(None, (rv.owner.op.spec.hints for rv in filter(is_potts, model.free_RVs))):
        if hints.tables_under:  # they came from the new image's own fit, whose classes may differ
            means = {str(name): each.values.mean(axis=(0, 1)) for name, each in given.items()}
            held |= hints.tables_under(means)
    return pm.do(copy, held)


def _bias_level(model: pm.Model, given: xr.Dataset, hints: Hints) -> Point:
    """Start a new image's level at the gap between its own fit's means and the posterior's."""
    name = next((each for each in ("mu", "rate") if each in given), None)
    if "bias_standard" not in hints.values or name is None or hints.means is None:
        return {}
    own, old = hints.means.mean(axis=0), given[name].values.mean(axis=(0, 1, 2))
    gap = own - old if hints.bias == "additive" else np.log(np.abs(own / old))
    start = hints.values["bias_standard"].copy()
    start[..., 0] = gap / (_LEVEL_REACH * model["bias_scale"].get_value())
    return {"bias_standard": start}
