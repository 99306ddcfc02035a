"""``pm.sample`` with bounded memory, and convergence checks that suit label fields."""

import math
import warnings
from collections.abc import Sequence
from os import PathLike
from typing import Any

import pymc as pm
import xarray as xr
from pymc.initial_point import make_initial_point_fns_per_chain
from pymc.pytensorf import resolve_backend_compile_kwargs
from pymc.stats.convergence import log_warnings, run_convergence_checks

from pymc_potts.aliases import Tensor
from pymc_potts.bayes.compat import (
    PLACEHOLDER,
    PlaceholderTrace,
    stock_choices,
)
from pymc_potts.bayes.reader.reading import default_point
from pymc_potts.bayes.reader.roles import is_claimed, is_potts
from pymc_potts.bayes.step import PottsGibbs, runs_in_parallel
from pymc_potts.bayes.symbolic import Point, as_plain, evaluate, reads
from pymc_potts.data.label_file import LabelFile
from pymc_potts.progress import log

# PyMC would compute these before the labels are attached.
_DENSITIES = {"log_likelihood": pm.compute_log_likelihood, "log_prior": pm.stats.compute_log_prior}


def sample(
    draws: int = 1000, *, label_folder: str | PathLike[str] | None = None, **kwargs: Any
) -> xr.DataTree:
    """Run ``pm.sample`` with memory that does not grow with draws × sites.

    Every draw of the labels goes to a temporary file, one byte for each, and is read when it is
    used. Convergence is checked on the parameters, S(z) and the class sizes, not on each site.
    A ``Deterministic`` with a value for each site is left out unless ``var_names`` lists it.

    Parameters
    ----------
    draws : int
        The number of draws of each chain.
    label_folder : path, optional
        Where to put the file. By default, the system's temporary folder.
    **kwargs
        Passed to ``pm.sample``.

    Returns
    -------
    xarray.DataTree
        As from ``pm.sample``, with labels of type int8.

    Warns
    -----
    UserWarning
        If the disk filled, or a density in ``idata_kwargs`` failed. The draws so far are returned.
    """
    model = pm.modelcontext(kwargs.get("model"))
    variables = list(filter(is_potts, model.free_RVs))
    kwargs = _with_our_step(model, kwargs)
    if not variables:
        return pm.sample(draws, **kwargs)
    if kwargs.get("trace") is not None or not kwargs.get("return_inferencedata", True):
        raise ValueError(
            "pp.sample returns a DataTree; use pm.sample for trace= or return_inferencedata=False."
        )
    files = {rv.name: LabelFile(rv.type.shape, draws, label_folder) for rv in variables}
    users_callback, problems = kwargs.get("callback"), []

    def store(draw: Any) -> None:
        for name, file in files.items():
            try:
                file.append(draw.chain, draw.point[name])
            except OSError as error:
                if not all(other.counts for other in files.values()):
                    raise
                problems.append(
                    "Sampling stopped early, as no more labels could be stored in label_folder: "
                    f"{error}"
                )
                raise KeyboardInterrupt from error  # PyMC then returns the draws so far.

    def record(trace: Any, draw: Any) -> None:
        if not draw.tuning:
            store(draw)
        if users_callback is not None:
            users_callback(trace=trace, draw=draw)

    names = kwargs.get("var_names") or _small_variables(model, variables)
    idata_kwargs = dict(kwargs.get("idata_kwargs") or {})
    wanted = {group: idata_kwargs.pop(group, False) for group in _DENSITIES}
    overrides: dict[str, Any] = {
        "var_names": [name for name in names if name not in files],
        "idata_kwargs": idata_kwargs,
    }
    if not overrides["var_names"]:
        overrides["trace"] = PlaceholderTrace(model)
    idata = pm.sample(
        draws, **kwargs | overrides | {"callback": record, "compute_convergence_checks": False}
    )
    idata = with_labels(idata, model, files)
    for group, compute in _DENSITIES.items():
        if wanted[group]:
            names = None if wanted[group] is True else wanted[group]
            try:
                compute(idata, var_names=names, model=model, progressbar=False)
            except Exception as error:  # No failure here should cost the user the draws.
                problems.append(f"The result has no {group}: {error}")
    for problem in dict.fromkeys(problems):
        warnings.warn(problem, stacklevel=2)
    if kwargs.get("compute_convergence_checks", True) and not kwargs.get("quiet"):
        _check_convergence(idata, model, list(files))
    return idata


def _with_our_step(model: pm.Model, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Add a ``PottsGibbs`` for the variables that it claims, to any steps that the user gave."""
    users_steps = kwargs.get("step")
    claimed = [
        variable
        for method, variables in stock_choices(model, users_steps).items()
        for variable in variables
        if is_claimed(model, model.values_to_rvs[variable], has_grad=method is pm.NUTS)
    ]
    if not claimed:
        return kwargs
    kwargs = dict(kwargs)
    nuts = dict(kwargs.pop("nuts", {}))
    if "target_accept" in kwargs:
        nuts["target_accept"] = kwargs.pop("target_accept")
    options = resolve_backend_compile_kwargs(kwargs.get("backend"), kwargs.get("compile_kwargs"))
    claimed.sort(key=model.value_vars.index)
    step = PottsGibbs(claimed, model=model, compile_kwargs=options, **nuts)
    if runs_in_parallel(kwargs):
        step.rehearse(_first_start(model, kwargs.get("initvals")), kwargs.get("tune"))
    if users_steps is None:
        users_steps = []
    elif not isinstance(users_steps, Sequence):
        users_steps = [users_steps]
    return kwargs | {"step": [*users_steps, step]}


def _first_start(model: pm.Model, initvals: Any) -> Point:
    """Give the point at which ``pm.sample`` starts its first chain."""
    overrides = initvals[0] if isinstance(initvals, Sequence) else initvals
    (start,) = make_initial_point_fns_per_chain(model=model, overrides=overrides, chains=1)
    return start(0)


def _small_variables(model: pm.Model, labels: list[Tensor]) -> list[str]:
    """Name the variables to store, which are all but the Deterministics that are maps."""
    records = filter(None, (rv.owner.op.spec.record for rv in labels))
    maps = {name for record in records for name in record.maps}
    derived = [
        variable
        for variable in model.deterministics
        if reads(variable, set(labels)) or variable.name in maps
    ]
    values = []
    if derived:
        expressions = model.replace_rvs_by_values(list(map(as_plain, derived)))
        values = evaluate(expressions, default_point(model))
    n_sites = min(math.prod(rv.type.shape) for rv in labels)
    large = [
        variable.name
        for variable, value in zip(derived, values, strict=True)
        if value.size >= max(n_sites, 1000)
    ]
    if large:
        log.info("Not storing %s; pm.compute_deterministics can add them afterwards.", large)
    return [variable.name for variable in model.unobserved_RVs if variable.name not in large]


def with_labels(idata: xr.DataTree, model: pm.Model, files: dict[str, LabelFile]) -> xr.DataTree:
    """Attach the labels of the chains that PyMC kept: after an interrupt, the longest ones."""
    stats = idata["sample_stats"].to_dataset()
    counts = list(files.values())[-1].counts
    shortest_first = sorted(counts, key=counts.__getitem__)
    chains = sorted(shortest_first[-stats.sizes["chain"] :])
    n_draws = min(stats.sizes["draw"], *(counts[chain] for chain in chains))
    posterior = idata["posterior"].to_dataset().drop_vars(PLACEHOLDER, errors="ignore")
    posterior = posterior.isel(draw=slice(n_draws))
    for name, file in files.items():
        shape = model[name].type.shape
        dims = model.named_vars_to_dims.get(name) or [
            f"{name}_dim_{axis}" for axis in range(len(shape))
        ]
        posterior[name] = xr.Variable(("chain", "draw", *dims), file.as_array(chains, n_draws))
        for dim, size in zip(dims, shape, strict=True):
            posterior.coords[dim] = list(model.coords.get(dim) or ()) or range(size)
    idata["sample_stats"], idata["posterior"] = stats.isel(draw=slice(n_draws)), posterior
    return idata


def _check_convergence(idata: xr.DataTree, model: pm.Model, labels: list[str]) -> None:
    """Run PyMC's checks, with the statistics that vary standing in for the labels."""
    posterior, stats = idata["posterior"].to_dataset(), idata["sample_stats"].to_dataset()
    checked = {
        rv.name: posterior[rv.name]
        for rv in model.free_RVs
        if rv.name in posterior and rv.name not in labels
    }
    prefixes = tuple(f"{name}_{kind}" for name in labels for kind in ("agreement", "size_"))
    for name, values in stats.items():
        if str(name).startswith(prefixes) and values.min() < values.max():
            checked[name] = values
    if checked:
        tree = xr.DataTree.from_dict({"posterior": xr.Dataset(checked), "sample_stats": stats})
        log_convergence_problems(tree)


def log_convergence_problems(tree: xr.DataTree) -> None:
    """Run PyMC's checks on every variable of a posterior. They take the names from a model."""
    with pm.Model(model=None) as names_only:
        for name in tree["posterior"].data_vars:
            pm.Flat(name)
    log_warnings(run_convergence_checks(tree, names_only))
