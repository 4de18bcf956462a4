"""A case as it is being written: each line is tried on the data of every call before it is kept."""

import contextlib
import math
import random
import re
import textwrap
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

import fuzzing
from croton.extending.derivatives import NullTypeGradError
from croton.graph.evaluate import evaluate
from croton.graph.types import DTYPES
from croton.graph.variables import Variable
from fuzzing.data import LAYOUTS

MOST_ELEMENTS = 250_000
NAME = re.compile(r"\b[a-z]\d+\b")
_SMALL = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 7)
_AROUND_VECTORS = (7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 67, 127, 129, 257)
_LARGE = ((70_001, 2, 1), (20_000, 3, 3), (300, 257, 2), (3, 33_000, 2), (65, 64, 33), (4_099, 17, 1), (1, 131_072, 1))
_ORDINARY = ["normal", "positive"]
_FILLS = [
    _ORDINARY, _ORDINARY, [*_ORDINARY, "nan"], [*_ORDINARY, "nan"], [*_ORDINARY, "special", "whole"],
    [*_ORDINARY, "special", "whole"], ["whole"], ["ties", "whole"], [*_ORDINARY, "tiny", "huge"], ["roots", "wide"],
]  # fmt: skip
_MISFITS = (TypeError, ValueError, IndexError, NotImplementedError)


class Unfit(Exception):
    """The form that was tried does not suit the operands that it drew."""


class Refused(Exception):
    """Croton would not build a valid line. The transcript, which ends with that line, is the case."""


def need(condition):
    if not condition:
        raise Unfit


@dataclass(eq=False)
class Term:
    """A named variable. Each of `axes` has a length for every call; in the calls of `failing` those are made up."""

    name: str
    variable: object
    axes: tuple
    failing: frozenset = frozenset()

    def __str__(self):
        return self.name

    dtype = property(lambda self: self.variable.dtype)
    ndim = property(lambda self: self.variable.ndim)
    pattern = property(lambda self: self.variable.broadcastable)
    kind = property(lambda self: np.dtype(self.dtype).kind)
    units = property(lambda self: tuple(axis for axis, unit in enumerate(self.pattern) if unit))
    size = property(lambda self: elements(self.axes))


def elements(axes):
    """The most elements in any call."""
    return max(map(math.prod, zip(*axes)), default=1)


class Draft:
    def __init__(self, seed, is_small=False):
        self.rng = rng = random.Random(seed)
        self.calls = 2 if is_small else rng.choice([2, 3, 3])
        self.is_small, self.is_large = is_small, rng.random() < 0.06 and not is_small
        self.most_nodes = 120 if is_small else 800  # in a cost that is to be differentiated
        self.is_smooth = rng.random() < 0.3  # float64 and ordinary numbers, so that finite differences apply
        self.dtypes = ["float64"] if self.is_smooth else rng.choice(
            [["float64"], ["float32"], ["float32", "float64"], ["float64", "float32", "int64", "bool"], DTYPES, DTYPES]
        )  # fmt: skip
        self.fills = rng.choice(_FILLS[: 1 if self.is_smooth else None])
        sizes = [[rng.choice(_SMALL if rng.random() < 0.7 else _AROUND_VECTORS) for _ in range(3)] for _ in self.each]
        sizes[0] = [max(size, 2) for size in sizes[0]]
        if self.is_large:
            sizes[rng.randrange(self.calls)] = rng.choice(_LARGE)
        fixed = rng.choice((1, 2, 3, 3, 4, 5, 8, 9, 16, 33))
        self.lengths = [*zip(*sizes), (fixed,) * self.calls][:: rng.choice([1, 1, 1, 3])]
        self.is_static = rng.random() < 0.2  # most sizes are known while compiling
        if self.is_static:
            self.lengths = [(size,) * self.calls for size in (fixed, *sizes[0][:2])]
        self.makers = ["argument"] * 4 + ["state"] * rng.choice([1, 1, 4])
        self.one = (1,) * self.calls
        self.names = dict(vars(fuzzing))
        self.values = [{} for _ in self.each]
        self.leaves, self.lines, self.terms, self.leaf_terms = {}, [], [], []
        self.depth, self.count, self.transcript = 0, 0, []

    each = property(lambda self: range(self.calls))

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *options):
        return self.rng.choice(options)

    def new_name(self, letter):
        self.count += 1
        return f"{letter}{self.count}"

    def float_dtype(self):
        return self.rng.choice([dtype for dtype in self.dtypes if dtype[0] == "f"])

    def run(self, statement, misfits=()):
        """Execute a statement. The transcript has them all in a row, those inside functions too."""
        self.transcript.append(statement)
        try:
            exec(statement, self.names)
        except misfits:
            self.transcript.pop()
            raise Unfit from None
        except Exception as error:
            raise Refused from error

    def define(self, letter, source, misfits=()):
        """Add a line that is not a term."""
        name = self.new_name(letter)
        self.run(f"{name} = {source}", misfits)
        self.lines.append(f"{name} = {source}")
        return name

    @contextlib.contextmanager
    def function(self, *parameters):
        """The lines added in the block become a function. The block sets its `result`."""
        outer, body = (self.lines, self.terms), SimpleNamespace()
        self.lines, self.terms, self.depth = [], list(self.terms), self.depth + 1
        try:
            yield body
            text = textwrap.indent("\n".join([*self.lines, f"return {body.result}"]), "    ")
        finally:
            (self.lines, self.terms), self.depth = outer, self.depth - 1
        body.name = self.new_name("f")
        self.lines.append(f"def {body.name}({', '.join(map(str, parameters))}):\n{text}")
        self.run(self.lines[-1])

    def names_behind(self, source, lines=None):
        """The names that an expression needs. The first name in a line is the one that it defines."""
        names = set(NAME.findall(source))
        for line in reversed(lines or self.lines):
            if NAME.search(line)[0] in names:
                names.update(NAME.findall(line))
        for name, (*_, options) in reversed(self.leaves.items()):
            if name in names and "alias" in options:
                names.add(str(options["alias"]))
        return names

    def random_axes(self, ndim):
        axes = tuple(self.rng.choice(self.lengths) for _ in range(ndim))
        need(elements(axes) <= MOST_ELEMENTS)
        return axes

    def leaf(self, axes, dtype=None, units=(), maker=None, bare=False, **options):
        """A new argument, shared variable or constant. Unless it must be `bare`, its sizes may be specified."""
        need(elements(axes) <= MOST_ELEMENTS)
        dtype, is_fixed = dtype or self.rng.choice(self.dtypes), all(len(set(axis)) == 1 for axis in axes)
        makers = self.makers + ["constant"] * (1 + 2 * bool(axes)) * (is_fixed and not options)
        maker = maker or self.rng.choice(makers)
        name = self.new_name({"argument": "x", "state": "s", "constant": "c"}[maker])
        shapes = [tuple(axis[call] for axis in axes) for call in self.each]
        options = {"seed": self.count, "fill": self.rng.choice(self.fills)} | options
        options |= {"units": units} if units else {}
        if maker != "constant" and axes and self.chance(0.5):
            options["layout"] = self.one_of(*LAYOUTS, "guarded-end", "guarded-end")
        twins = [x for x in self.leaf_terms if (x.axes, x.dtype) == (axes, dtype) and x.name[0] != "c"]
        if maker == "argument" and twins and "below" not in options and self.chance(0.15):
            options["alias"] = self.rng.choice(twins)
        self.leaves[name] = (maker, dtype, shapes, options)
        self.run(f"{name} = {leaf_source(*self.leaves[name])}")
        variable = self.names[name]
        for call in self.each if maker != "constant" else ():
            self.values[call][variable] = (variable.recipe.alias or variable).recipe.value(call)
        self.leaf_terms.append(Term(name, variable, axes))
        if self.is_static and maker == "argument" and is_fixed and axes and not bare and self.chance(0.8):
            return self.let(f"T.specify_shape({name}, {shapes[0]})")
        return self.leaf_terms[-1]

    def stand_in(self, source, failing=frozenset()):
        """A parameter of a loop's step, with the values of an expression (or zeros where that has none)."""
        name = self.new_name("p")
        self.run(f"{name} = (like := {source}).type()")
        like, variable = self.names["like"], self.names[name]
        for values in self.values:
            try:
                values[variable] = evaluate([like], values)[0]
            except Exception:
                values[variable] = np.zeros([1] * like.ndim, like.dtype)
        return Term(name, variable, tuple(zip(*(values[variable].shape for values in self.values))), failing)

    def let(self, source, may_fail=0.04, valid=False, like=None):
        """Add a line. It may raise in some of the calls, if chance or its operands allow.

        Croton must build a line that is known to be `valid`. One with the lengths of `like` need not be tried.
        """
        name = self.new_name("v")
        self.run(f"{name} = {source}", (NotImplementedError, NullTypeGradError) if valid else _MISFITS)
        need(isinstance(variable := self.names[name], Variable))
        need(variable.ndim <= 4)
        read = NAME.findall(source)
        allowed = set().union(*(x.failing for x in self.terms if x.name in read))
        shapes, failing = [], set(allowed if like else ())
        for call, values in enumerate(() if like else self.values):
            try:
                shapes.append(evaluate([getattr(variable, "twin", variable)], values)[0].shape)
            except (ValueError, IndexError, ZeroDivisionError, AssertionError):
                shapes.append((1,) * variable.ndim)
                failing.add(call)
        need(len(failing) < self.calls and (failing <= allowed or self.chance(may_fail)))
        term = Term(name, variable, like.axes if like else tuple(zip(*shapes)), frozenset(failing))
        need(term.size <= MOST_ELEMENTS)
        self.lines.append(f"{term} = {source}")
        self.terms.append(term)
        return term

    def pick(self, test=lambda x: True, ndim=None, fresh=0.1):
        """A term that passes a test: most often a recent one, and sometimes a new leaf."""
        found = [x for x in (*self.leaf_terms, *self.terms) if (ndim is None or x.ndim == ndim) and test(x)]
        if found and not self.chance(fresh):
            return self.rng.choice(found[-3:] if self.chance(0.65) else found)
        axes = self.random_axes(self.one_of(0, 1, 1, 1, 2, 2, 2, 3) if ndim is None else ndim)
        units = tuple(axis for axis in range(len(axes)) if self.chance(0.07))
        new = self.leaf(tuple(self.one if axis in units else size for axis, size in enumerate(axes)), units=units)
        need(test(new))
        return new

    def shaped(self, axes, dtype=None, fresh=0.15):
        """A term with just these lengths."""
        found = [x for x in (*self.leaf_terms, *self.terms) if x.axes == axes and dtype in (None, x.dtype)]
        if found and not self.chance(fresh):
            return self.rng.choice(found[-2:] if self.chance(0.6) else found)
        return self.leaf(axes, dtype)

    def partner(self, x, widening=True):
        """A term that broadcasts against `x`, or only up to it."""

        def fits(y):
            pairs = list(zip(x.axes[::-1], y.axes[::-1], x.pattern[::-1], y.pattern[::-1]))
            if not widening:
                return y.ndim <= x.ndim and all(a == b or unit for a, b, _, unit in pairs)
            longer = max(x.axes, y.axes, key=len)
            joint = [*longer[: len(longer) - len(pairs)], *(b if unit else a for a, b, unit, _ in pairs)]
            return all(a == b or p or q for a, b, p, q in pairs) and elements(joint) <= MOST_ELEMENTS

        found = [y for y in (*self.leaf_terms, *self.terms) if fits(y)]
        if found and self.chance(0.8):
            return self.rng.choice(found[-4:] if self.chance(0.5) else found)
        axes = x.axes[self.rng.randint(0, x.ndim) if self.chance(0.4) else 0 :]
        units = tuple(axis for axis in range(len(axes)) if self.chance(0.25))
        return self.leaf(tuple(self.one if axis in units else size for axis, size in enumerate(axes)), units=units)


def leaf_source(maker, dtype, shapes, options):
    named = "".join(
        f", {key}={value if key == 'alias' else repr(value)}" for key, value in options.items() if value != "normal"
    )
    return f"{maker}({dtype!r}, {shapes[0] if maker == 'constant' else shapes}{named})"
