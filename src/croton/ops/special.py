"""The rows of the table of scalar functions for the higher special functions: incomplete, Bessel, hypergeometric."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from croton.graph.types import Array
from croton.ops.elementwise import ScalarFunction as Row
from croton.ops.scalar import (
    add,
    div,
    eq,
    erf,
    exp,
    gammaln,
    log,
    log1p,
    mul,
    neg,
    scipy_form,
    sign,
    square,
    sub,
    where,
)


def _zeta(s: Array, x: Array) -> Any:
    """SciPy adds the terms below zero one by one. They are those of two positive arguments, mirrored."""
    positive, x = functools.partial(scipy_form("zeta"), s), x.astype("float64")
    whole, far = np.floor(x), np.abs(x)
    mirrored = positive(x - whole) + (-1.0) ** s * (positive(whole + 1 - x) - positive(1 + far))
    return np.where(x < 0, mirrored, positive(far))


def _no_partial(name: str, argument: str = "first") -> Callable[..., Any]:
    def refuse(*_: Any) -> Any:
        raise NotImplementedError(f"Croton has no derivative of {name} with respect to its {argument} argument.")

    return refuse


# Hurwitz's zeta function, which gives every derivative of psi.
zeta: Row = Row(
    "zeta",
    "floating",
    _zeta,
    (_no_partial("zeta"), lambda g, y, s, x: neg(mul(g, mul(s, zeta(add(s, 1), x))))),
    400,
)


def _from_scipy(name: str, *partials: Callable[..., Any] | None) -> Row:
    """A function that every form takes from SciPy. None marks an order or a shape, which has no derivative here."""
    filled = [rule or _no_partial(name, place) for rule, place in zip(partials, ("first", "second", "third", "fourth"))]
    FROM_SCIPY.append(name)
    return Row(name, "floating", scipy_form(name), tuple(filled), 500)


def _log_power(x: Any, exponent: Any, logarithm: Row = log) -> Any:
    """log(x ** exponent), which is 0 for an exponent of 0 even at x = 0."""
    return where(eq(exponent, 0), 0, mul(exponent, logarithm(x)))


def _gamma_density(k: Any, x: Any) -> Any:
    return exp(sub(sub(_log_power(x, sub(k, 1)), x), gammaln(k)))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    powers = add(_log_power(x, sub(a, 1)), _log_power(neg(x), sub(b, 1), log1p))
    return exp(add(powers, sub(gammaln(add(a, b)), add(gammaln(a), gammaln(b)))))


def _neighbours(bessel: Row, combine: Row, order: Any, x: Any) -> Any:
    """Half the sum or difference of the orders on either side, which is a Bessel function's slope."""
    return mul(combine(bessel(sub(order, 1), x), bessel(add(order, 1), x)), 0.5)


def _owens_t_by_h(g: Any, y: Any, h: Any, a: Any) -> Any:
    return mul(g, mul(mul(exp(mul(square(h), -0.5)), erf(mul(mul(a, h), math.sqrt(0.5)))), -1 / math.sqrt(8 * math.pi)))


def _owens_t_by_a(g: Any, y: Any, h: Any, a: Any) -> Any:
    spread = add(square(a), 1)
    return mul(g, div(exp(mul(mul(square(h), spread), -0.5)), mul(spread, 2 * math.pi)))


def _hyp2f1_by_z(g: Any, y: Any, a: Any, b: Any, c: Any, z: Any) -> Any:
    return mul(g, mul(div(mul(a, b), c), hyp2f1(add(a, 1), add(b, 1), add(c, 1), z)))


FROM_SCIPY: list[str] = []
gammainc = _from_scipy("gammainc", None, lambda g, y, k, x: mul(g, _gamma_density(k, x)))
gammaincc = _from_scipy("gammaincc", None, lambda g, y, k, x: neg(mul(g, _gamma_density(k, x))))
gammaincinv = _from_scipy("gammaincinv", None, lambda g, y, k, p: div(g, _gamma_density(k, y)))
gammainccinv = _from_scipy("gammainccinv", None, lambda g, y, k, p: neg(div(g, _gamma_density(k, y))))
betainc = _from_scipy("betainc", None, None, lambda g, y, a, b, x: mul(g, _beta_density(a, b, x)))
betaincinv = _from_scipy("betaincinv", None, None, lambda g, y, a, b, p: div(g, _beta_density(a, b, y)))
jv: Row = _from_scipy("jv", None, lambda g, y, v, x: mul(g, _neighbours(jv, sub, v, x)))
iv: Row = _from_scipy("iv", None, lambda g, y, v, x: mul(g, _neighbours(iv, add, v, x)))
ive: Row = _from_scipy("ive", None, lambda g, y, v, x: mul(g, sub(_neighbours(ive, add, v, x), mul(sign(x), y))))
kve: Row = _from_scipy("kve", None, lambda g, y, v, x: mul(g, sub(y, _neighbours(kve, add, v, x))))
j1 = _from_scipy("j1", lambda g, y, x: mul(g, _neighbours(jv, sub, 1, x)))
j0 = _from_scipy("j0", lambda g, y, x: neg(mul(g, j1(x))))
i1 = _from_scipy("i1", lambda g, y, x: mul(g, _neighbours(iv, add, 1, x)))
i0 = _from_scipy("i0", lambda g, y, x: mul(g, i1(x)))
i1e = _from_scipy("i1e", lambda g, y, x: mul(g, sub(_neighbours(ive, add, 1, x), mul(sign(x), y))))
i0e = _from_scipy("i0e", lambda g, y, x: mul(g, sub(i1e(x), mul(sign(x), y))))
owens_t = _from_scipy("owens_t", _owens_t_by_h, _owens_t_by_a)
hyp2f1: Row = _from_scipy("hyp2f1", None, None, None, _hyp2f1_by_z)
ndtri_exp = _from_scipy(
    "ndtri_exp", lambda g, y, x: mul(g, mul(exp(add(x, mul(square(y), 0.5))), math.sqrt(2 * math.pi)))
)
