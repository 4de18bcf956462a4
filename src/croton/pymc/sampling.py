"""`pm.sample`, with nutpie calling our native code."""

from __future__ import annotations

import inspect
import logging
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pymc as pm
import pytensor
from pymc.backends import arviz as conversion
from pymc.exceptions import SamplingError
from pymc.util import RandomState, get_random_generator
from threadpoolctl import threadpool_limits

from croton.backends.cpu.runtime.link import usable_cores
from croton.pymc.density import InitialValues, starting_points
from croton.pymc.linker import MODE
from croton.pymc.nutpie_model import NutpieModel, Unsuitable
from croton.pymc.results import data_groups, label_draws, labelled, posterior_names, set_group, transformed_names
from croton.pymc.starts import check_starts

if TYPE_CHECKING:
    from arviz import InferenceData
    from xarray import DataTree

_log = logging.getLogger("pymc")
# Arguments that only PyMC's own samplers honour, with the values that ask for nothing.
_PYMC_ONLY = {"step": None, "trace": None, "callback": None, "init": "auto", "return_inferencedata": True}
# Arguments about processes, PyMC's own NUTS or its progress bar, which mean nothing to nutpie.
_NO_EFFECT = ("mp_ctx", "n_init", "jitter_max_retries", "keep_warning_stat", "progressbar_theme")


def sample(draws: int = 1000, *, model: pm.Model | None = None, **options: Any) -> InferenceData | DataTree:
    """Draw from a model's posterior. The arguments and the result are those of `pm.sample`.

    The sampler is nutpie, whose chains run in parallel without the GIL. What nutpie cannot do, such as discrete
    variables or a `step`, goes to PyMC's own samplers, compiled by Croton; the log says so.
    """
    model = pm.modelcontext(model)
    if not model.free_RVs:
        raise SamplingError("The model has no free variables, so there is nothing to sample.")
    if options.get("backend") is not None or options.get("compile_kwargs"):
        raise ValueError(
            "croton.pymc.sample always compiles with Croton. For backend or compile_kwargs, use pm.sample."
        )
    sampler = options.pop("nuts_sampler", None)
    if sampler not in (None, "nutpie", "pymc"):
        raise ValueError(f"croton.pymc.sample has the samplers 'nutpie' and 'pymc', not {sampler!r}.")
    with model, pytensor.config.change_flags(mode=MODE):
        try:
            if sampler != "pymc":
                _check_suitable(model, options)
                ignored = (*_PYMC_ONLY, *_NO_EFFECT, "backend", "compile_kwargs")
                return _with_nutpie(model, draws, **{name: options[name] for name in options if name not in ignored})
        except Unsuitable as reason:
            if sampler == "nutpie":
                raise ValueError(f"nutpie cannot sample this, since {reason}.") from reason
            if not options.get("quiet"):
                _log.info(f"Croton is using PyMC's own samplers, not nutpie, since {reason}.")
        if options.get("step") is None:
            _check_gradients(model, options.get("initvals"), options.get("init", "auto"))
        return pm.sample(draws, nuts_sampler="pymc", **options)


def _check_gradients(
    model: pm.Model, initvals: InitialValues | Sequence[InitialValues | None] | None, init: str
) -> None:
    """PyMC checks only the density at a start. Where the gradient is not finite, its NUTS stands still."""
    jitter = not model.discrete_value_vars and init not in ("adapt_diag", "adapt_full")
    for own in initvals if isinstance(initvals, Sequence) else [initvals]:
        try:
            check_starts(model, starting_points(model, own, jitter))
        except SamplingError as error:
            if not model.discrete_value_vars:
                raise
            _log.warning(str(error))  # a change in a discrete variable may mend it


def _check_suitable(model: pm.Model, options: Mapping[str, object]) -> None:
    if model.discrete_value_vars:
        raise Unsuitable(f"{model.discrete_value_vars[0].name} is discrete")
    for name, neutral in _PYMC_ONLY.items():
        if options.get(name, neutral) is not neutral and options[name] != neutral:
            raise Unsuitable(f"it does not take {name}")
    if not isinstance(options.get("initvals") or {}, Mapping):
        raise Unsuitable("it does not take initvals for each chain")


def _with_nutpie(
    model: pm.Model,
    draws: int,
    *,
    tune: int | None = None,
    chains: int | None = None,
    cores: int | None = None,
    random_seed: RandomState = None,
    progressbar: bool | str = True,
    quiet: bool = False,
    var_names: Sequence[str] | None = None,
    initvals: InitialValues | None = None,
    discard_tuned_samples: bool = True,
    compute_convergence_checks: bool = False,
    idata_kwargs: Mapping[str, bool | Sequence[str]] | None = None,
    blas_cores: int | Literal["auto"] | None = "auto",
    nuts: Mapping[str, object] | None = None,
    nuts_sampler_kwargs: Mapping[str, object] | None = None,
    **settings: Any,
) -> InferenceData | DataTree:
    import nutpie

    settings, extras = {**(nuts_sampler_kwargs or {}), **(nuts or {}), **settings}, dict(idata_kwargs or {})
    if "max_treedepth" in settings:
        settings["maxdepth"] = settings.pop("max_treedepth")
    if not 0 < settings.get("target_accept", 0.8) < 1:
        raise ValueError(f"target_accept must be between 0 and 1, not {settings['target_accept']}.")
    if unknown := extras.keys() - {"include_transformed", "log_likelihood"}:
        raise ValueError(f"idata_kwargs may hold include_transformed and log_likelihood, but not {sorted(unknown)}.")
    names = posterior_names(model, var_names, bool(extras.get("include_transformed")))
    needed = [x.name for x in model.free_RVs if extras.get("log_likelihood") and x.name not in names]
    if extras.get("include_transformed"):
        settings["store_unconstrained"] = True
    # Newer versions of nutpie then give the transformed variables a group.
    has_group = "store_unconstrained" in inspect.signature(nutpie.sample).parameters
    apart = transformed_names(model) if has_group and settings.get("store_unconstrained") else []
    cores = cores or min(4, usable_cores())
    chains, tune = chains or max(2, cores), 1000 if tune is None else max(tune, 1)
    seed = int(get_random_generator(random_seed).integers(2**30))

    start = starting_points(model, initvals, jitter=True)
    recorded = list(dict.fromkeys([*names, *needed, *apart])) or [model.value_vars[0].name]
    ours = NutpieModel(model, start, seed, recorded, is_labelled=settings.get("zarr_store") is not None)
    compiled, data = ours.compiled(), data_groups(model, ours.variables(ours.first_draw))
    if not quiet:
        _log.info(f"NUTS[nutpie, Croton]: {model.free_RVs}")
    began, running = time.perf_counter(), min(cores, chains)
    # The chains already fill the cores, so BLAS gets only what is left over.
    blas_threads = None if blas_cores is None else max((cores if blas_cores == "auto" else blas_cores) // running, 1)
    with threadpool_limits(blas_threads, "blas"):
        result = nutpie.sample(
            compiled, draws=draws, tune=tune, chains=chains, cores=running, seed=seed,
            save_warmup=not discard_tuned_samples, progress_bar=bool(progressbar) and not quiet, **settings,
        )  # fmt: skip
    seconds = time.perf_counter() - began
    label_draws(result, model, ours.variables, [*names, *needed], apart)
    if hasattr(conversion, "patch_nutpie_idata") and "inference_library_settings" in result.sample_stats.attrs:
        conversion.patch_nutpie_idata(result, model, sampling_time=seconds)
    result.posterior.attrs.update(sampling_time=seconds, tuning_steps=tune)
    for name, group in data.items():
        set_group(result, name, group)
    if wanted := extras.get("log_likelihood"):
        pm.compute_log_likelihood(result, var_names=None if wanted is True else wanted, progressbar=False)
    for name in ("posterior", "warmup_posterior"):
        if needed and name in result:
            kept = {key: result[name][key].values for key in names}
            set_group(result, name, labelled(model, kept).assign_attrs(result[name].attrs))
    if not quiet:
        _report_problems(result, model, compute_convergence_checks)
    return result


def _report_problems(result: InferenceData | DataTree, model: pm.Model, thorough: bool) -> None:
    if thorough:
        from pymc.stats.convergence import log_warnings, run_convergence_checks

        log_warnings(run_convergence_checks(result, model))
    elif divergences := int(np.sum(result.sample_stats["diverging"])):
        _log.warning(f"{divergences} draws after tuning diverged. Raise target_accept, or reparameterise the model.")
