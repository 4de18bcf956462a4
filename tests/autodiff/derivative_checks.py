"""Building blocks for the gradient tests, which run on the reference evaluator."""

import numpy as np

from croton.gradient import grad, verify_grad
from croton.graph.evaluate import evaluate
from croton.graph.leaves import Size, constant
from croton.graph.traverse import toposort
from croton.graph.types import TensorType
from croton.ops import scalar
from croton.ops.loop import LoopParts, new_scope
from croton.ops.reductions import reduce
from croton.ops.views import as_index


def variable(ndim=0, dtype="float64", name=None):
    return TensorType(dtype, (False,) * ndim)(name)


def total(x):
    return reduce(scalar.add, x, range(x.ndim))


def run(outputs, values):
    given = {x: np.asarray(value, x.dtype) for x, value in values.items()}
    return evaluate(outputs, given) if isinstance(outputs, list) else evaluate([outputs], given)[0]


def random_arrays(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.uniform(0.3, 1.3, shape) for shape in shapes]


def uneven_sum(x):
    """A scalar whose gradient differs from element to element, and depends on each."""
    return total(scalar.sin(scalar.add(x, 0.3)))


def differentiated(function):
    """A scalar function of the same arguments that depends on all of the function's first derivatives."""

    def of_gradients(*inputs):
        slopes = grad(uneven_sum(function(*inputs)), list(inputs), disconnected_inputs="ignore")
        assert [g.broadcastable for g in slopes] == [x.broadcastable for x in inputs]
        result = constant(0.0)
        for slope in slopes:
            result = scalar.add(result, uneven_sum(slope))
        return result

    return of_gradients


def check_orders(function, points, orders=2):
    """Compare the first derivatives with finite differences, then the second, and so on."""
    for _ in range(orders):
        verify_grad(function, points, n_tests=1, abs_tol=1e-6, rel_tol=1e-6)
        function = differentiated(function)


def loop(step, trips, initials=(), sequences=(), invariants=(), **options):
    """`step(counter, *carries, *elements)` gives (nexts, outs), and perhaps a test to stop at."""
    scope = new_scope()
    carries = [scope.carry(slot, x) for slot, x in enumerate(initials)]
    nexts, outs, *stop = step(scope.counter(), *carries, *map(scope.element, sequences))
    return LoopParts(scope, as_index(trips), carries, nexts, outs, invariants, *stop, **options).apply()


def op_names(outputs):
    """The Ops that are needed for more than a shape."""
    order = toposort(outputs, lambda x: () if type(x.op) is Size else x.inputs)
    return [str(x.op) for x in order if x.op is not None]
