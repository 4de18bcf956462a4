"""The ways to compile a case. Each gives a function from the variables to the terms and then the gradients."""

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.mode import Mode

import croton
import croton.pymc
from croton.pymc.density import Density
from croton.pymc.foreign import one_call


class RefusedError(Exception):
    """PyMC cannot build the graph, so there is nothing to compile."""


def _compiled(case):
    model = case.model
    try:
        slopes = [model.dlogp()] if case.names else []
    except Exception as error:
        raise RefusedError(repr(error)) from error
    return pm.compile(model.value_vars, [case.terms, *slopes], on_unused_input="ignore")


def mode(case):
    croton.pymc.enable()
    return _compiled(case)


def peer(case):
    with pytensor.config.change_flags(mode=Mode("vm", "fast_run").excluding("fusion")):
        return _compiled(case)


def sample(case):
    """As `croton.pymc.sample` compiles it. That gives only the total, so the terms are recorded beside it."""
    if case.vectorised and "terms" not in case.model.named_vars:
        pm.Deterministic("terms", case.terms, model=case.model)
    density = Density(case.model, case.calls([x.at for x in case.points])[0])
    total, *slopes = density.value_and_gradient()
    terms = density.recorded(["terms"])["terms"] if case.vectorised else total
    native = croton.function(density.inputs, [terms, *slopes], on_unused_input="ignore")

    def call(*arguments):
        with one_call():
            return native(*arguments)

    return call


ROUTES = {"sample": sample, "mode": mode, "peer": peer}


def results(case, route):
    """A row for each point: the log-density, then its slope for each variable."""
    function = ROUTES[route](case)
    calls = [np.concatenate([np.ravel(y) for y in function(*x)]) for x in case.calls([x.at for x in case.points])]
    return calls[0].reshape(-1, len(case.points)).T if case.vectorised else np.array(calls)
