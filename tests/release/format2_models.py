"""What `write_format2.py` pickles, besides the release's models. Each function runs once, when it is added to `MODELS`.

A new primitive, scalar function or stored class needs a new function here. Use `model` if a user's graph can hold it,
and otherwise return a list of instances, as `made_while_compiling` does.
"""

import numpy as np
import scipy.sparse
from release.models import MATRIX, VECTOR, model

import croton
import croton.tensor as T
from croton import sparse
from croton.extending import DisconnectedType, NullType
from croton.graph.leaves import Input, Literal
from croton.graph.storage import Storage
from croton.graph.variables import Constant, SharedVariable, Variable
from croton.ops.agreement import Same
from croton.ops.draws import Draw
from croton.ops.elementwise import TABLE
from croton.ops.external import OnHost
from croton.ops.reductions import CumulativeSum, Dot, ParallelCumulativeSum


def as_written():
    """Gradients that remember their sweeps, shortcuts, pinned axes, and values that broadcast when they run."""
    m, v, other = T.dmatrix("m"), T.dvector("v"), T.dvector("other")
    slope = croton.grad(T.log(1 - T.exp(-other * v)).sum() + T.log(T.exp(v) + T.exp(other)).sum(), v)
    a, b, c = T.dvectors("a", "b", "c")
    rules = ["default", DisconnectedType()(), NullType("none")()]
    layer = croton.OpFromGraph([a, b, c], [a * b + c], grad_overrides=rules)
    smooth = {
        "cloned gradient": croton.clone(slope, {other: v * 2}),
        "determinant's gradient": croton.grad(T.nlinalg.det(m), m) / 10,
        "stretched": T.set_subtensor(m[0], v[:1]),
        "shortcut": v * m.shape[0] + m.sum(T.constant(1)),
        "rules": layer(v, VECTOR, VECTOR),
    }
    parts = model({m: MATRIX, v: VECTOR}, smooth, {"compared": v > 0.5})
    return parts | {"others": [croton.Out(v, borrow=True), smooth, a > b, DisconnectedType()]}


def special_logarithms():
    x, two = T.dvector("x"), T.constant(2.0, dtype="float64")
    families = ("log_betainc", "log_gammainc", "log_iv", "log_kv", "hyp2f1_by", "beta_density", "gamma_density")
    rough = {
        name: function(*[two + k for k in range(len(function.partials) - 1)], x)
        for name, function in TABLE.items()
        if name.startswith(families)
    }
    return model({x: VECTOR}, {"x": x * 2}, rough)


def made_while_compiling():
    bare = [Variable(T.dvector), Constant(T.dvector, VECTOR), SharedVariable(T.dvector, Storage(VECTOR))]
    ops = [Input(0, T.dvector, (4,)), Literal(np.ones(2), (False,)), Same()]
    return [*bare, *ops, OnHost(Dot()), ParallelCumulativeSum(CumulativeSum(0), 0)]


def tangents():
    v, other = T.dvector("v"), T.dvector("other")
    tangent = croton.Rop(T.log(1 + T.exp(other * v)), v, VECTOR)
    return model({v: VECTOR}, {"cloned tangent": croton.clone(tangent, {other: v * 2})})


def cholesky_adjoint():
    m = T.dmatrix("m")
    factor = T.slinalg.cholesky(m.dot(m.T) + T.identity_like(m))
    return model({m: MATRIX}, {"factor's gradient": croton.grad(T.sin(factor).sum(), m)})


def fourier():
    m = T.dmatrix("m")
    spectrum = T.fft.rfft(m, "ortho")
    return model({m: MATRIX}, {"spectrum": spectrum, "signal": T.fft.irfft(spectrum**2, is_odd=True)})


def sparse_graphs():
    m, v = T.dmatrix("m"), T.dvector("v")
    x = sparse.csr_from_dense(m)
    return model({m: MATRIX, v: VECTOR}, {"product": sparse.dot(sparse.sqr(x) + x.T, m), "v": v * 2})


def sparse_variables():
    x, total, value = sparse.csr_dmatrix("x"), T.dscalar("total"), scipy.sparse.csr_matrix(MATRIX)
    outputs = [x + sparse.constant(value), x * croton.shared(value, "w")]
    return [croton.function([x, croton.In(total, value=0, update=total + x.sum())], outputs, "REFERENCE")]


def sparse_values():
    value = scipy.sparse.csc_array(MATRIX)
    return [sparse.constant(value, "c"), croton.shared(value, "w")]


def solvers():
    v, t = T.dvector("v"), T.constant([0.0, 0.5, 1.0], dtype="float64")
    rows = croton.integrate.odeint(lambda y, t: -v * y * t, T.ones_like(v), t, rtol=1e-12, atol=1e-12)
    roots = croton.vmap(lambda c: croton.optimize.root(lambda x: x**3 + x - c, 0.0))(v)
    a = T.dvector("a")
    square = croton.OpFromGraph([a], [a * a], rop_overrides=croton.OpFromGraph([a, v], [2 * a * v]))
    outputs = {"rows": rows, "rows' gradient": croton.grad(rows.sum(), v), "roots": roots, "square": square(v)}
    return model({v: VECTOR}, outputs | {"Jacobian": T.jacobian(T.sin(v).cumsum(), v)})


def draws():
    return [Draw("normal", (False, True))]


MODELS = [as_written, special_logarithms, made_while_compiling, tangents, cholesky_adjoint, fourier]
MODELS += [sparse_graphs, sparse_variables, sparse_values, solvers, draws]
