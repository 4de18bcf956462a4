"""The Ops of PyTensor's and PyMC's that have no rule are these, which docs/pymc.md sums up. Draws are tested apart."""

import contextlib
import pkgutil
import re
import warnings
from importlib import import_module

import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pymc
import pytensor
from pytensor.graph.op import Op
from pytensor.scalar.basic import ScalarOp

import croton.pymc  # noqa: F401
from croton.pymc import translate

LEFT = {
    "Python by nature": "FromFunctionOp Print PdbBreakpoint _PolyaGammaLogDistFunc",
    "Python in Croton too": "RFFTOp IRFFTOp Unique",
    "complex numbers": "Complex Imag Fourier Eig",
    "matrices": "Schur QZ TRSYL Lstsq",
    "solvers": "MinimizeScalarOp",
    "typed lists": "Append Count Extend GetItem Index Insert Length MakeList Remove Reverse",
    "sparse": "SparseBlockDiagonal ConstructSparseFromList Usmm",
    "PyTensor's own gradients": "CSMGrad GetItemListGrad GetItem2ListsGrad StructuredDotGradCSC StructuredDotGradCSR",
    "PyTensor's own rewrites": "LUFactorTridiagonal SolveLUFactorTridiagonal",
    "read by another Op's rule": "MakeSlice MulWithoutZeros",
    "only base classes": "_NoPythonOp ScalarInnerGraphOp SolveBase",
}
COMPARISONS = ("Equal", "NotEqual", "LessThan", "LessEqual", "GreaterThan", "GreaterEqual")
ONLY_IN = {
    "2": "Angle ComplexFromPolar Default EighGrad EigvalshGrad AddSSData StructuredAddSV "
    + " ".join(f"{name}SS {name}SD" for name in COMPARISONS),
    "3": "Sqrtm LazyIfElse AddSparseSparseData StructuredAddSparseDenseVector "
    + " ".join(f"{name}SparseSparse {name}SparseDense" for name in COMPARISONS),
}
# Other back ends and tools, draws, and the marks that PyMC removes before it compiles.
ELSEWHERE = re.compile(
    r"pytensor\.(link|bin|d3viz|misc|ipython|sparse\.rewriting|tensor\.random|graph\.fg)"
    r"|pymc\.(testing|backends|sampling|logprob|model\.|variational\.minibatch_rv)"
)


def descendants(kind):
    return {found for child in kind.__subclasses__() for found in (child, *descendants(child))}


def test_the_list_of_ops_that_run_in_python_is_true():
    with warnings.catch_warnings(action="ignore"):
        for package in (pytensor, pymc):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                with contextlib.suppress(ImportError):
                    ELSEWHERE.match(module.name) or import_module(module.name)
    translate._rule_for_class.cache_clear()
    theirs = [kind for kind in descendants(Op) if kind.__module__.startswith(("pytensor.", "pymc."))]
    theirs = [
        kind for kind in theirs if getattr(import_module(kind.__module__), kind.__name__, kind) is kind
    ]  # no fakes
    found = {
        kind.__name__
        for kind in theirs
        if not ELSEWHERE.match(kind.__module__)
        and not kind.__name__.startswith("__")
        and not issubclass(kind, pytensor.tensor.random.op.RandomVariable)
        and (kind.impl is not ScalarOp.impl if issubclass(kind, ScalarOp) else kind.perform is not Op.perform)
        and translate._rule_for_class(kind) is None
    }
    assert found == set(" ".join([*LEFT.values(), ONLY_IN[pytensor.__version__[0]]]).split())
