"""Forms that reach the matrix algebra: matrices with a structure, and the work that can use it."""

from fuzzing.draft import need
from fuzzing.forms import form

# {d} has length n and lies between 1 and 3. {a} is n x n with small elements.
_REGULAR = [
    "T.diag({d})", "T.identity_like({a}) * {d}", "T.diag({d}) * -2 + T.identity_like({a}) / 2", "T.diag({d}) + {a}",
    "T.tril({a}) + T.diag({d})", "T.triu({a}, 1) - T.diag({d})", "(T.tril({a}, -1) + T.identity_like({a})).T * {d}",
    "T.fill_diagonal(T.triu({a}), 2)", "T.tril({a}, 1) + T.diag({d})", "{a} + {a}.T - T.diag({d})",
    "T.slinalg.cholesky({a} @ {a}.T + T.diag({d}))", "T.nlinalg.matrix_inverse(T.tril({a}) + T.diag({d}))",
]  # fmt: skip
_DEFINITE = [
    "T.diag({d})", "{a} @ {a}.T + T.diag({d})", "({a}.T * {d}) @ {a} + T.identity_like({a})",
    "(T.tril({a}) - T.diag({d})) @ (T.tril({a}) - T.diag({d})).T",
    "T.nlinalg.matrix_inverse({a}.T @ {a} + T.diag({d}))",
    "T.exp(-T.sqr({d}[:, None] - {d})) + T.identity_like({a})", "T.outer({d}, {d}) / 9 + T.diag({d})",
]  # fmt: skip
# {m} is regular and {p} positive definite. {b} has as many rows, and {v} as many elements.
_USES = [
    "T.slinalg.solve({m}, {p}) @ {v}", "{v} @ T.slinalg.solve_triangular({p}, {b}, {bit})",
    "T.slinalg.cholesky({p}) @ {b}",
    "{m} @ {b}", "{b}.T @ {m} @ {b}", "{v} @ {m} @ {p}", "{m} @ {p}.T @ {b}", "T.slinalg.solve({m}, {b})",
    "T.slinalg.solve({m}.T, {v}) * T.nlinalg.slogdet({m})[1]", "T.nlinalg.matrix_inverse({m}) @ {v}",
    "{b}.T @ T.nlinalg.matrix_inverse({p}) @ {b}", "T.nlinalg.matrix_inverse({m})", "T.tanh(T.nlinalg.det({m}))",
    "T.log(T.nlinalg.det({p})) + {v} @ T.slinalg.solve({p}, {v})", "T.slinalg.cholesky({p})", "T.diag({m} @ {p})",
    "T.slinalg.solve({p}, {b}, assume_a='pos')", "T.log(T.diag(T.slinalg.Cholesky(on_error='nan')({p})))",
    "T.trace({b} @ {b}.T @ {m})", "({b} * {v}[:, None]).T @ {v}", "({m} * {v}) @ {v}", "({m} @ {b}).sum({bit})",
    "({b} @ {b}.T + T.diag({v})) @ {v}", "T.outer({v}, {v}) @ {m} @ {b}", "T.diag(T.diag({v}) + {b} @ {b}.T * 2)",
    "T.slinalg.solve_triangular({m}, {b}, {bit}, lower=True)", "T.slinalg.solve(T.stack([{m}, {p}]), {b})",
]  # fmt: skip


def _bounded(d, axes, dtype):
    """With no NaN, which a dense routine spreads through zeros that the passes may skip."""
    x = d.shaped(axes, dtype)
    return d.let(f"T.tanh(T.switch(T.isnan({x}), 0, {x}))")


def _pair(d, dtype):
    """A regular matrix and a positive definite one of the same order."""
    n = d.rng.choice(d.lengths)
    need(max(n) < 40)
    square, vector = _bounded(d, (n, n), dtype), _bounded(d, (n,), dtype)
    parts = {"a": d.let(f"{square} / {2 * max(*n, 1)}"), "d": d.let(f"2 + {vector}")}
    return [d.let(d.rng.choice(kinds).format(**parts)) for kinds in (_REGULAR, _DEFINITE)]


@form(0.3)
def structured_matrix(d):
    dtype = d.float_dtype()
    m, p = _pair(d, dtype)
    if d.chance(0.25):
        others = _pair(d, dtype)
        need(max(m.axes[0]) * max(others[0].axes[0]) < 50)
        m, p = (d.let(f"T.slinalg.kron({x}, {y})") for x, y in zip((m, p), others))
    k = d.rng.choice(d.lengths)
    need(max(k) < 40)
    b, v = _bounded(d, (m.axes[0], k), dtype), _bounded(d, (m.axes[0],), dtype)
    return d.let(d.rng.choice(_USES).format(m=m, p=p, b=b, v=v, bit=d.one_of(0, 1)), may_fail=0.3)
