"""Compares results with the truth, allowing for its conditioning, and says whose fault a difference is."""

import functools
import hashlib
import math
import os
import pickle
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple

import mpmath as mp
import numpy as np
import pymc as pm
import pytensor

from .cases import CASES
from .routes import RefusedError, results

DIGITS, STEP = 60, mp.mpf(2) ** -70
VALUE_ERROR, SLOPE_ERROR = 1e-9, 1e-6  # relative
VALUE_FLOOR, SLOPE_FLOOR = 1e-10, 1e-9  # absolute; for a slope, per relative change of its variable
ROUNDINGS = 8 * np.finfo(float).eps  # of each input


class Verdict(NamedTuple):
    checks: int
    ours: list  # a line for each wrong number
    pymcs: list  # and for each that PyMC's own formula accounts for


def _scale(x):
    return abs(x) or 1


def _moved(at, *steps):
    at = [mp.mpf(x) for x in at]
    with mp.extraprec(200):
        for index, sign in steps:
            at[index] += sign * STEP * _scale(at[index])
    return at


def _slope(x, below, middle, above):
    """NaN at a kink, or where the function is not finite on both sides."""
    left, right = ((b - a) / STEP for a, b in ((below, middle), (middle, above)))
    smooth = mp.isfinite(left + right) and abs(left - right) <= 1e-4 * abs(left) + SLOPE_FLOOR
    return float((left + right) / 2 / _scale(x)) if smooth else math.nan


def _true(point, *steps):
    try:
        value = point.truth(*_moved(point.at, *steps))
    except ZeroDivisionError:
        return mp.nan
    return value if mp.im(value) == 0 else mp.nan


def _digits(value):
    return DIGITS + (int(math.log10(1 + abs(value))) if math.isfinite(value) else 0)


def _expected(point):
    """The value, its slope for each input, and how far rounding the inputs would move the value."""
    with mp.workdps(DIGITS):
        value = float(_true(point))
    if not math.isfinite(value):
        return [value, *[math.nan] * len(point.at)], 0
    with mp.workdps(_digits(value)):
        middle = _true(point)
        sides = [(_true(point, (j, -1)), _true(point, (j, 1))) for j in range(len(point.at))]
        slopes = [_slope(x, below, middle, above) for x, (below, above) in zip(point.at, sides)]
        moves = [min((abs(y - middle) for y in pair if mp.isfinite(y)), default=0) for pair in sides]
        return [value, *slopes], float(sum(move for x, move in zip(point.at, moves) if x) / STEP * ROUNDINGS)


def _slope_allowance(point, value, j):
    """How far rounding the inputs would move a slope."""
    with mp.workdps(_digits(value)):
        rise = _true(point, (j, 1)) - _true(point)
        bends = [_true(point, (i, -1), (j, 1)) - _true(point, (i, -1)) - rise for i, x in enumerate(point.at) if x]
        return float(sum(abs(x) for x in bends if mp.isfinite(x)) / STEP**2 * ROUNDINGS / _scale(point.at[j]))


def _close(got, want, tolerance):
    return got == want or (math.isfinite(want) and abs(got - want) <= tolerance)


@functools.cache
def _cache_folder():
    sources = [Path(__file__).with_name(f"{x}.py") for x in ("special", "univariate", "joint", "exact", "cases")]
    digest = hashlib.sha256(b"".join(x.read_bytes() for x in [*sources, Path(__file__)])).hexdigest()[:16]
    folder = Path(tempfile.gettempdir(), f"croton-truths-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    (folder := folder / f"{pm.__version__}-{digest}").mkdir(exist_ok=True)
    return folder


class Judge:
    """Holds one case and its truths. They take longer to find than to check, so they are kept between runs."""

    def __init__(self, name, form):
        self.build, self.file = CASES[name, form], _cache_folder() / f"{name}-{form}"
        # A truncated slope is a difference of two, each with its own relative error.
        self.slope_floor = SLOPE_ERROR if form.startswith("truncated") else SLOPE_FLOOR
        self.known = pickle.loads(self.file.read_bytes()) if self.file.exists() else {}

    @functools.cached_property
    def case(self):
        return self.build()

    def _once(self, key, function, *arguments):
        if key not in self.known:
            self.known[key] = function(*arguments)
        return self.known[key]

    def _formula(self, column):
        """PyMC's value (column 0) or slope at every point, or None if its graph has an Op that `exact` lacks."""
        points = self.case.points

        def moved(*steps):
            return self._once(steps, self.case.formula, [_moved(x.at, *steps) for x in points])

        try:
            if column == 0:
                return [float(x) for x in moved()]
            sides = moved((column - 1, -1)), moved(), moved((column - 1, 1))
        except NotImplementedError:
            return None
        return [_slope(x.at[column - 1], *ys) for x, *ys in zip(points, *sides)]

    def _compare(self, table):
        case, checks, ours, pymcs = self.case, 0, [], []
        for i, (point, row) in enumerate(zip(case.points, table.tolist(), strict=True)):
            wanted, allowance = self._once(i, _expected, point)
            value_tolerance = VALUE_ERROR * abs(wanted[0]) + VALUE_FLOOR + allowance
            # No sampler rests exactly on an edge or a kink, as data may.
            on_kink = case.names[-1:] == ["x"] and math.isnan(wanted[-1])
            for column, (got, want) in enumerate(zip(row, wanted)):
                if math.isnan(want) or (column and (on_kink or math.isinf(want))):
                    continue
                checks += 1
                tolerance = value_tolerance
                if column:
                    tolerance = SLOPE_ERROR * abs(want) + self.slope_floor / _scale(point.at[column - 1])
                    if math.isfinite(got) and not _close(got, want, tolerance):
                        tolerance += self._once((i, column), _slope_allowance, point, wanted[0], column - 1)
                if _close(got, want, tolerance):
                    continue
                what = f"d/d{case.names[column - 1]}" if column else "value"
                line = f"{point.label} {what} want {want:.12g} got {got:.12g}"
                if formula := self._once(("formula", column), self._formula, column):
                    theirs = formula[i]
                    if (not math.isfinite(theirs) and theirs != want) or _close(got, theirs, tolerance):
                        pymcs.append(f"{line} formula {theirs:.12g}")
                        continue
                    line += "" if _close(theirs, want, tolerance) else f" formula {theirs:.12g}"
                ours.append(line)
        return Verdict(checks, ours, pymcs)

    def verdict(self, route):
        with warnings.catch_warnings(), pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
            warnings.simplefilter("ignore")
            case = self.case
            try:
                with np.errstate(all="ignore"):
                    table = results(case, route)
            except RefusedError as error:
                return Verdict(0, [], [_one_line(error)])
            except Exception as error:
                return Verdict(0, [_one_line(error)], [])
            with mp.workdps(DIGITS):
                verdict = self._compare(table)
        draft = self.file.with_suffix(f".{os.getpid()}")
        draft.write_bytes(pickle.dumps(self.known))
        draft.replace(self.file)
        return verdict


def _one_line(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
