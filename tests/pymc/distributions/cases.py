"""Each distribution in each form, as one PyMC model and the points at which to try it."""

import functools
import inspect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor.tensor as pt

from .exact import evaluate
from .joint import JOINTS
from .univariate import FAMILIES, INF

DEPTHS = (3, 17, 45, 900, 4000)  # how far the log-density has fallen at the points in a tail
UNCONSTRAINED = (-800, -45, -20, 0.3, 20, 45, 800)


class Point(NamedTuple):
    label: str
    at: tuple  # the model's variables, then any data whose rounding would move the truth
    truth: Callable


@dataclass
class Case:
    model: pm.Model
    terms: pt.TensorVariable
    names: list  # of the variables, which come first in each point
    points: list
    shapes: list | None = None  # of the variables, if a call takes one point; if not, they have an element for each

    @property
    def vectorised(self):
        return self.shapes is None

    def calls(self, rows, dtype=float):
        """The arguments of the calls that cover these values of the variables."""
        table = np.array([row[: len(self.names)] for row in rows], dtype)
        if self.vectorised:
            return [list(table.T.copy())]
        ends = np.cumsum([math.prod(shape) for shape in self.shapes])
        return [[x.reshape(shape) for x, shape in zip(np.split(row, ends), self.shapes)] for row in table]

    def evaluated(self, arguments, branches=()):
        return evaluate([self.terms], dict(zip(self.model.value_vars, arguments)) | dict(branches))

    @functools.cached_property
    def _branches(self):
        calls = self.calls([[*map(mp.mpf, x.at)] for x in self.points], object)
        return [
            [(x, y) for x, y in self.evaluated(call).items() if getattr(y, "dtype", None) == "bool"] for call in calls
        ]

    def formula(self, rows):
        """PyMC's formula near the points, on the branches that it takes at them, which are what its gradient sees."""
        return np.hstack([self.evaluated(*x)[self.terms] for x in zip(self.calls(rows, object), self._branches)])


def _tail(family, centre, p, edge):
    """Points from the bulk toward one end of the support, as far as floats go."""
    side, bounded, top = math.copysign(1, edge - centre), math.isfinite(edge), family.logp(mp.mpf(centre), *p)

    def place(t):
        x = edge - (edge - centre) * math.exp(-t) if bounded else centre + side * 1e-6 * math.expm1(t)
        return round(x) if family.discrete else x

    def depth(t):
        x = place(t)
        if x == edge or abs(x) > (1e9 if family.discrete else 1e200) or t > 460 + 20 * (not bounded):
            return INF
        return top - family.logp(mp.mpf(x), *p) + t * (bounded and not family.discrete)

    near = 0
    for wanted in DEPTHS:
        while depth(far := near + max(0.5, near / 20)) < wanted:
            near = far
        for _ in range(12):
            near, far = (middle, far) if depth(middle := (near + far) / 2) < wanted else (near, middle)
        x = place(near)
        short = float(f"{x:.5g}")
        yield x if family.discrete or abs(short - x) > 1e-2 * min(abs(x - centre), abs(x - edge)) else short


@functools.cache
def _grids(family):
    """For each set: the parameters, the centre, points inside the support, its two ends, and points on or past them."""
    found = []
    for centre, *p in family.sets:
        ends = family.support(*p)
        with mp.workdps(30):
            tails = [x for edge in ends if edge != centre for x in _tail(family, centre, [*map(mp.mpf, p)], edge)]
        edges = {x + step for x, out in zip(ends, (-1, 1)) if math.isfinite(x) for step in (0, out)}
        inside = {centre, *tails} | (edges & set(ends) if family.discrete else set())
        found.append((p, centre, sorted(inside), ends, sorted(edges - inside)))
    return found


def _mass(family, lower, upper, p):
    below, from_lower = family.cdf_and_sf(mp.mpf(lower) - family.discrete, *p)
    to_upper, above = family.cdf_and_sf(mp.mpf(upper), *p)
    return to_upper - below if to_upper < from_lower else from_lower - above


def _unconstrained(family, u, *p):
    lower, upper = family.support(*p)
    with mp.extradps(int(abs(u) / 2)):
        if mp.isinf(lower) or mp.isinf(upper):
            return family.logp(upper - mp.exp(u) if mp.isinf(lower) else lower + mp.exp(u), *p) + u
        width, share = mp.mpf(upper) - lower, 1 / (1 + mp.exp(-u))
        return family.logp(lower + width * share, *p) + mp.log(width * share * (1 - share))


def _truth(family, form, value, lower, upper):
    """A function of the value and the parameters. Which branch holds is settled here, by the data."""
    if form == "transformed":
        return functools.partial(_unconstrained, family)
    if form == "truncated-logcdf":
        return lambda x, *p: mp.log(_mass(family, lower, min(x, upper), p) / _mass(family, lower, upper, p))
    if not lower <= value <= upper:
        return lambda *_: -mp.inf
    if form.startswith("truncated"):
        return lambda x, *p: family.logp(x, *p) - mp.log(_mass(family, lower, upper, p))
    if form == "logcdf" or value == lower:
        return lambda x, *p: mp.log(family.cdf_and_sf(x, *p)[0])
    if form == "logccdf" or value == upper:
        return lambda x, *p: mp.log(family.cdf_and_sf(x - (family.discrete and value == upper), *p)[1])
    return family.logp


def _data(family, form, p, centre, inside, ends, edges):
    """(value, lower bound, upper bound) for each point of one set of parameters."""
    if form == "transformed":
        return [(u, -INF, INF) for u in UNCONSTRAINED]
    if (family.name, form) == ("TruncatedNormal", "logcdf"):
        inside = [x for x in inside if abs(x) > 1e-25]  # `exact` cannot tell erf(mu + x) from erf(mu) for less
    if form in ("logp", "logp-free", "logcdf"):
        return [(x, -INF, INF) for x in inside + edges]
    # Deeper than this, `exact` could not tell whose fault a wrong complement is.
    inside = [x for x in inside if not -INF < family.logp(mp.mpf(x), *map(mp.mpf, p)) < -7000]
    if form == "logccdf":
        return [(x, -INF, INF) for x in inside + edges]
    kind, side = form.split("-")
    if side in ("both", "logcdf"):
        pairs = list(itertools.pairwise(inside))
        open_ended = [(centre, a, b) for a in {ends[0], -INF} for b in {ends[1], INF}]
        open_ended += [(centre, a, inside[-1]) for a in {ends[0], -INF}]
        open_ended += [(centre, inside[0], b) for b in {ends[1], INF}]
        if kind == "censored":
            return [(x, a, b) for a, b in pairs for x in (a, b)] + open_ended + [(inside[-1] + 1, -INF, centre)]
        within = [((a + b) // 2 if family.discrete else (a + b) / 2, a, b) for a, b in pairs]
        return within + open_ended
    end, unbounded, past = (ends[0], -INF, -1) if side == "lower" else (ends[1], INF, 1)
    found = [(x, x) for x in inside] + [(centre, end), (centre, unbounded), (centre + past, centre)]
    if kind == "censored":
        found += [(x, unbounded) for x in inside + edges]
    return [(x, bound, INF) if side == "lower" else (x, -INF, bound) for x, bound in found]


def _variable(family, form, name, parameters, value, lower, upper):
    """Add the form to the model, and return the variable whose log-density it is."""
    kind, _, side = form.partition("-")
    keywords = family.keywords(*parameters.values()) if family.keywords else parameters
    distribution = getattr(pm, family.name.split(":")[0])
    if form == "logp":
        return distribution(name, **keywords, observed=value)
    if form == "transformed":
        return distribution(name, **keywords, shape=len(value))
    if form == "logp-free":
        return distribution(name, **keywords, shape=len(value), default_transform=None)
    base = distribution.dist(**keywords, shape=np.shape(lower))
    if kind.startswith("log"):
        return pm.Potential(name, getattr(pm, kind)(base, value))
    bounds = {"lower": None if side == "upper" else lower, "upper": None if side == "lower" else upper}
    if side == "logcdf":
        return pm.Potential(name, pm.logcdf(pm.Truncated.dist(base, **bounds), value))
    return getattr(pm, kind.title())(name, base, **bounds, observed=value)


def _univariate(family, form):
    rows = [(grid[0], *data) for grid in _grids(family) for data in dict.fromkeys(_data(family, form, *grid))]
    separately = family.scalar_cdf and form != "logp"
    if separately:
        rows = rows[1 :: len(rows) // 4]
    declared = family.parameters.split()
    fixed = [name.endswith("!") for name in declared]
    names = [name for name in declared if not name.endswith("!")]
    free = form in ("logp-free", "logcdf", "logccdf", "truncated-logcdf", "transformed") and not family.discrete

    def point(p, x, lower, upper):
        truth = _truth(family, form, x, lower, upper)

        def of_variables(*at):
            varied = iter(at)
            parameters = [mp.mpf(y) if is_data else next(varied) for y, is_data in zip(p, fixed)]
            return truth(next(varied, mp.mpf(x)), *parameters)

        bounds = f" in [{lower},{upper}]" * form.startswith(("censored", "truncated"))
        at = [y for y, is_data in zip(p, fixed) if not is_data] + [x] * (not family.discrete)
        return Point(f"({','.join(map(str, p))}) x={x}{bounds}", tuple(at), of_variables)

    with pm.Model() as model:
        columns = zip(declared, fixed, zip(*[row[0] for row in rows]))
        parameters = {
            name.rstrip("!"): np.array(column) if is_data else pm.Flat(name, shape=len(rows))
            for name, is_data, column in columns
        }
        data = [np.array(column, None if family.discrete else float) for column in list(zip(*rows))[1:]]
        if free and form.endswith("cdf"):
            data[0] = pm.Flat("x", shape=len(rows))
        if separately:
            parts = [({k: v[i] for k, v in parameters.items()}, *[x[i] for x in data]) for i in range(len(rows))]
        else:
            parts = [(parameters, *data)]
        variables = [_variable(family, form, f"y{i}", *part) for i, part in enumerate(parts)]
    terms = model.logp(variables, sum=False)
    terms = pt.stack(terms) if separately else terms[0]
    return Case(model, terms, names + ["x"] * free, [point(*row) for row in rows])


def _joint(joint, form):
    names = list(inspect.signature(joint.make).parameters)
    distribution, observed = getattr(pm, joint.name.split(":")[0]), np.array(joint.observed)
    with pm.Model() as model:
        keywords = joint.make(*map(pm.Flat, names))
        if form == "logp":
            distribution("y", **keywords, observed=observed)
            values = [()]
        elif form == "logp-free":
            distribution("y", **keywords, shape=observed.shape, default_transform=None)
            values = [observed.ravel().tolist()]
        else:
            distribution("y", **keywords)
            values = [[u, 0.7, -u / 2][: joint.free] for u in UNCONSTRAINED]
    shapes = [()] * len(names) + {"logp": [], "logp-free": [observed.shape], "transformed": [(joint.free,)]}[form]
    case = Case(model, model.logp(), names + [f"x{i}" for i in range(len(values[0]))], [], shapes)

    def truth(*at):
        if joint.truth:
            return joint.truth(*at, *(map(mp.mpf, observed.ravel().tolist()) if form == "logp" else ()))
        return case.evaluated(*case.calls([at], object))[case.terms].item()

    case.points.extend(Point(f"{p} x={x or 'observed'}", (*p, *x), truth) for p in joint.points for x in values)
    return case


def _forms(family):
    yield "logp"
    if not family.discrete:
        yield "logp-free"
        untransformed = family.name.startswith(("Hurdle", "VonMises", "LogitNormal"))
        if any(map(math.isfinite, family.support(*family.sets[0][1:]))) and not untransformed:
            yield "transformed"
    if family.tails:
        yield from ("logcdf", "logccdf")
        if family.name not in ("TruncatedNormal", "DiracDelta"):
            yield from (f"{kind}-{side}" for kind in ("censored", "truncated") for side in ("lower", "upper", "both"))
            yield "truncated-logcdf"


def _joint_forms(joint):
    if joint.observed is not None:
        yield "logp"
        if np.array(joint.observed).dtype == float and not joint.free and joint.name != "Wishart":
            yield "logp-free"
    if joint.free:
        yield "transformed"


CASES = {(x.name, form): functools.partial(_univariate, x, form) for x in FAMILIES for form in _forms(x)}
CASES |= {(x.name, form): functools.partial(_joint, x, form) for x in JOINTS for form in _joint_forms(x)}
