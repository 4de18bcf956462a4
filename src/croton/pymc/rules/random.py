"""Random variables. Each is drawn by NumPy's samplers, in the order in which its own `rng_fn` would use them."""

from __future__ import annotations

from collections.abc import Sequence

from pytensor.graph.basic import Apply
from pytensor.tensor.random.op import RandomVariable

from croton.graph.leaves import shape_of
from croton.ops import views
from croton.ops.draws import SAMPLERS
from croton.ops.stretch import Stretch
from croton.pymc.adjoints import is_smooth
from croton.pymc.foreign import Held, Translation, is_numeric, static_shape, tensors
from croton.pymc.rules.elementwise import folded
from croton.pymc.rules.random_recipes import RECIPES, Recipe, Stream
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor.conversion import Tensor
from croton.tensor.static import scalars_in, sizes_from


def _recipe_for(op: RandomVariable) -> Recipe:
    """It goes by the class that says how to draw, so a subclass that draws in its own way has none."""
    methods = {"rng_fn", "rng_fn_scipy"}
    if not methods.isdisjoint(vars(op)):
        raise Unsupported
    owner = next(kind for kind in type(op).__mro__ if not methods.isdisjoint(vars(kind)))
    if owner is RandomVariable and op.name in SAMPLERS:
        if op.ndim_supp == 0 and list(op.ndims_params) == [0] * len(SAMPLERS[op.name].parameters):
            return lambda stream, *parameters: stream.draw(op.name, *parameters)
    elif (recipe := RECIPES.get(f"{owner.__module__}.{owner.__name__}")) and op.signature == getattr(
        owner, "signature", 0
    ):
        return recipe
    raise Unsupported


def _batch_shape(node: Apply, size: Translation, parameters: Sequence[Tensor]) -> list[Tensor]:
    ndim = node.outputs[1].type.ndim - node.op.ndim_supp
    known = static_shape(node.outputs[1])[:ndim]
    if None not in known:
        sizes = []
    elif is_numeric(node.inputs[1]) and not isinstance(size, Held):
        sizes = [folded(n) for n in sizes_from(scalars_in(size) or size, ndim)]
    else:
        models = [next((x for x in parameters if not x.broadcastable[k]), parameters[0]) for k in range(ndim)]
        sizes = [shape_of(x)[k] for k, x in enumerate(models)]
    return [views.as_index(sizes[k] if n is None else n) for k, n in enumerate(known)]


@rule(RandomVariable, takes_objects=True)
def _draw(t: Translator, node: Apply, state: Translation, size: Translation, *given: Translation) -> list[Tensor]:
    op, theirs = node.op, node.inputs[2:]
    if not t.draws_natively or isinstance(state, Held) or not all(map(is_numeric, (*theirs, node.outputs[1]))):
        raise Unsupported
    recipe, parameters, ndim = _recipe_for(op), tensors(given), node.outputs[1].type.ndim - op.ndim_supp
    if any(x.ndim != ndim + core for x, core in zip(parameters, op.ndims_params, strict=True)):
        raise Unsupported
    shape = _batch_shape(node, size, parameters)
    # As in NumPy, a parameter that turns out to have length 1 fills a given size.
    for k, variable in enumerate(theirs if is_numeric(node.inputs[1]) else ()):
        for axis, length in enumerate(static_shape(variable)[:ndim]):
            if length is None and not parameters[k].broadcastable[axis]:
                parameters[k] = Stretch(axis, ValueError)(parameters[k], shape[axis])
    stream = Stream(op, state, shape)
    numbers = recipe(stream, *parameters)
    # Where the size is 1, a longer parameter must fail, and not stretch one draw.
    numbers = views.broadcast(numbers, [*shape, *shape_of(numbers)[ndim:]])
    if any(map(is_smooth, theirs)) and is_smooth(node.outputs[1]):
        t.foreign.append(node)
    return [stream.state, numbers]
