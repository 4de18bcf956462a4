"""What a user does with a loaded pickle. The release ran this to make the stored results, and the tests run it again.

Calls change shared variables, so a new call belongs at the end of its function.
"""

import gzip
import pickle

import numpy as np

import croton
import croton.tensor as T


def load(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


def use_graph(model, mode):
    """Call its function; then differentiate, clone and compile its graph."""
    inputs, arguments, cost = model["inputs"], model["arguments"], model["cost"]
    results = dict(model["function"](*arguments))
    moved = croton.clone(cost, {inputs[0]: inputs[0] * np.array(0.9, inputs[0].dtype)})
    built = {"cost": cost, "cloned cost": moved}
    built |= {f"cloned cost by {x}": g for x, g in zip(model["wrt"], croton.grad(moved, model["wrt"]))}
    built |= {f"layer {k}": layer(inputs[0]) for k, layer in enumerate(model.get("layers", ()))}
    built |= {f"new draw {k}": source.uniform((2,)) for k, source in enumerate(model.get("streams", ()))}
    results |= croton.function(inputs, built, mode, on_unused_input="ignore")(*arguments)
    if "streams" in model:
        results |= {f"{name} again": value for name, value in model["function"](*arguments).items()}
    return results


def use_functions(parts, mode):
    """Call each by position and by name, with and without its default; then build on the shared variables."""
    x, total, results = np.array([1.0, -2.0, 4.0]), parts["total"], {}
    for name, f in parts["modes"].items():
        results[f"{name} by default"], results[f"{name} sum"] = f(x)
        results[f"{name} by name"], _ = f(step=2.0, x=x)
    results["total"] = total.get_value()
    total.set_value(x)
    results["copied"], _ = parts["modes"]["FAST_RUN"].copy()(x)
    results["picked"] = parts["pick"](x / 3, -1)
    results["built on"] = croton.function([], total[:2] * parts["row"] + T.ones((2, 2)), mode)()
    return results


def use(name, loaded, mode):
    return (use_functions if name == "functions" else use_graph)(loaded, mode)
