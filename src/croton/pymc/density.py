"""A model's log-density and gradient, its starting points, and the values recorded for a draw."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pytensor
from pymc.initial_point import convert_str_to_rv_dict, make_initial_point_expression
from pymc.pytensorf import find_rng_nodes, rewrite_pregrad

from croton.gradient import grad
from croton.graph.origins import Origin, attributed_to
from croton.graph.types import Array, TensorType
from croton.ops import scalar
from croton.ops.elementwise import cast, function_of
from croton.ops.reductions import reduce
from croton.pymc.adjoints import behind_nodes
from croton.pymc.foreign import type_for
from croton.pymc.linker import compile_graph
from croton.pymc.rules.elementwise import is_number
from croton.pymc.summands import without_tests
from croton.pymc.translate import Translator, user_line, with_sizes
from croton.tensor.conversion import Tensor


def _untraced() -> Any:
    """PyTensor records a stack for each variable. Those that PyMC makes for us should have their random variable's."""
    return pytensor.config.change_flags(traceback__limit=0)


def starting_points(model: Any, initvals: Mapping[Any, Any] | None, jitter: bool) -> Callable[[Any], list[Array]]:
    """A function from a seed to a value for each of the model's value variables. It runs too seldom to compile."""
    with _untraced():
        expressions = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies={**model.rvs_to_initial_values, **convert_str_to_rv_dict(model, initvals or {})},
            jitter_rvs={model.values_to_rvs[x] for x in model.continuous_value_vars if jitter},
            return_transformed=True,
        )
        generators = find_rng_nodes(expressions)
        evaluate = compile_graph(generators, expressions, mode="REFERENCE", device="cpu")
    return lambda seed: evaluate(*np.random.default_rng(seed).spawn(len(generators)))


class FileOf(str):
    """A file's name that also says which random variable the work is for. Origins carry it through every stage."""

    variable: str


def _for_variable(name: str) -> Callable[[Origin], Origin]:
    @functools.cache
    def relabel(origin: Origin) -> Origin:
        file = FileOf(origin.file)
        file.variable = name
        return origin._replace(file=file)

    return relabel


class Density:
    """A model as our graph: a function of float64 `inputs` with the shapes of `point`. Its data are constants."""

    def __init__(self, model: Any, point: Sequence[Array]) -> None:
        self.model, self.shapes = model, [np.shape(x) for x in point]
        self.inputs, values = [], {}
        for variable, shape in zip(model.value_vars, self.shapes, strict=True):
            own = type_for(variable)
            self.inputs.append(TensorType("float64", own.broadcastable)(variable.name))
            values[variable] = cast(with_sizes(self.inputs[-1], shape), own.dtype)
        self._translator = Translator(values, "-inf" if model.check_bounds else "ignore")

    def _for(self, owner: Any, variable: Any) -> Tensor:
        """A translation, whose work counts for one of the model's variables where no earlier one needed it."""
        translator = self._translator
        translator.default_origin = user_line(owner) or translator.default_origin
        translator.relabel = _for_variable(owner.name)
        return cast(translator.translate([variable])[0], "float64")

    def value_and_gradient(self) -> list[Tensor]:
        """The log-density, then its gradient for each continuous variable, which is arbitrary where that is -inf."""
        model, total = self.model, None
        with _untraced():
            terms = model.logp(sum=False)
            for owner, term in zip(model.free_RVs + model.observed_RVs + model.potentials, terms, strict=True):
                ours = self._for(owner, term)
                with attributed_to(self._translator.relabel(self._translator.default_origin)):
                    ours = reduce(scalar.add, ours, range(ours.ndim))
                    total = ours if total is None else scalar.add(total, ours)
            continuous = model.continuous_value_vars
            wanted = [x for x, variable in zip(self.inputs, model.value_vars) if variable in continuous]
            try:
                if not behind_nodes(terms, set(self._translator.foreign)).isdisjoint(continuous):
                    raise NotImplementedError
                with attributed_to(self._translator.default_origin):
                    slopes = grad(without_tests(total, _inside_support), wanted, disconnected_inputs="ignore")
            except NotImplementedError:  # an Op whose derivative only PyTensor knows
                theirs = pytensor.grad(rewrite_pregrad(model.logp()), continuous, disconnected_inputs="ignore")
                slopes = self._translator.inner(model.value_vars, self._translator.translate(model.value_vars), theirs)
        return [total, *(cast(slope, "float64") for slope in slopes)]

    def recorded(self, var_names: Sequence[str] | None) -> dict[str, Tensor]:
        """What a draw holds: the value variables, and the variables and deterministics that are computed from them."""
        model, found = self.model, {x.name: own for x, own in zip(self.model.value_vars, self.inputs)}
        owners = [x for x in model.unobserved_RVs if x.name not in found and (var_names is None or x.name in var_names)]
        with _untraced():
            variables = model.replace_rvs_by_values(owners) if owners else []
            return found | {owner.name: self._for(owner, x) for owner, x in zip(owners, variables)}


def _inside_support(x: Tensor) -> Tensor | None:
    """The other side of a choice that has -inf for one. Where a term is -inf, so is the whole log-density."""
    outside = [is_number(side, -math.inf) for side in x.inputs[1:]] if function_of(x) is scalar.where else []
    return x.inputs[2 if outside[0] else 1] if any(outside) else None
