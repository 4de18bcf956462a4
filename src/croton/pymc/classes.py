"""The classes of PyTensor's that cannot simply be imported, and which rule a subclass inherits."""

from __future__ import annotations

import sys
from collections.abc import Container

import pymc  # noqa: F401  # it loads the modules that are named here, and so no deprecated one is imported
import pytensor
import pytensor.sparse

# Each path at which the installed version should have a class.
EXPECTED: list[str] = []


class Absent:
    """It stands for a class that this version lacks. Nothing is an instance of it."""


def loaded_class(path: str) -> type:
    """The class at a dotted path. If its module has not been imported, no graph can hold an instance."""
    module, _, name = path.rpartition(".")
    found: type = vars(sys.modules[module]).get(name, Absent) if module in sys.modules else Absent
    return found


def _by_version(*, v2: str | None = None, v3: str | None = None) -> type:
    """A class by its path in PyTensor 2 (PyMC 5) and 3 (PyMC 6). Both are tried, as some moved in a minor release."""
    if own := (v2 if pytensor.__version__.startswith("2.") else v3):
        EXPECTED.append(f"pytensor.{own}")
    found = [loaded_class(f"pytensor.{path}") for path in (v3, v2) if path]
    return next((kind for kind in found if kind is not Absent), Absent)


IfElse = _by_version(v2="ifelse.IfElse", v3="conditional.op.IfElse")
SpecifyAssumptions = _by_version(v3="assumptions.specify.SpecifyAssumptions")

Deg2Rad = _by_version(v2="scalar.basic.Deg2Rad")
Rad2Deg = _by_version(v2="scalar.basic.Rad2Deg")
Iv = _by_version(v2="scalar.math.Iv")
NdtriExp = _by_version(v3="scalar.math.NdtriExp")
GammaL = _by_version(v2="scalar.math.GammaL")
GammaU = _by_version(v2="scalar.math.GammaU")
XlogX = _by_version(v2="tensor.xlogx.XlogX")
XlogY0 = _by_version(v2="tensor.xlogx.XlogY0")
XLogY = _by_version(v3="tensor.special.XLogY")
XLog1PY = _by_version(v3="tensor.special.XLog1PY")
LogAddExp = _by_version(v3="tensor.special.LogAddExp")
LogSumExp = _by_version(v3="tensor.special.LogSumExp")
SoftmaxGrad = _by_version(v2="tensor.special.SoftmaxGrad")

AdvancedSubtensor1 = _by_version(v2="tensor.subtensor.AdvancedSubtensor1")
AdvancedIncSubtensor1 = _by_version(v2="tensor.subtensor.AdvancedIncSubtensor1")

BlockDiagonal = _by_version(v2="tensor.slinalg.BlockDiagonal", v3="tensor.linalg.constructors.BlockDiagonal")
Cholesky = _by_version(v2="tensor.slinalg.Cholesky", v3="tensor.linalg.decomposition.cholesky.Cholesky")
CholeskySolve = _by_version(v2="tensor.slinalg.CholeskySolve", v3="tensor.linalg.solvers.psd.CholeskySolve")
Det = _by_version(v2="tensor.nlinalg.Det", v3="tensor.linalg.summary.Det")
Eigh = _by_version(v2="tensor.nlinalg.Eigh", v3="tensor.linalg.decomposition.eigen.Eigh")
Expm = _by_version(v2="tensor.slinalg.Expm", v3="tensor.linalg.products.Expm")
MatrixInverse = _by_version(v2="tensor.nlinalg.MatrixInverse", v3="tensor.linalg.inverse.MatrixInverse")
SLogDet = _by_version(v2="tensor.nlinalg.SLogDet", v3="tensor.linalg.summary.SLogDet")
Solve = _by_version(v2="tensor.slinalg.Solve", v3="tensor.linalg.solvers.general.Solve")
SolveTriangular = _by_version(
    v2="tensor.slinalg.SolveTriangular", v3="tensor.linalg.solvers.triangular.SolveTriangular"
)
SVD = _by_version(v2="tensor.nlinalg.SVD", v3="tensor.linalg.decomposition.svd.SVD")
Eigvalsh = _by_version(v2="tensor.slinalg.Eigvalsh", v3="tensor.linalg.decomposition.eigen.Eigvalsh")
LU = _by_version(v2="tensor.slinalg.LU", v3="tensor.linalg.decomposition.lu.LU")
LUFactor = _by_version(v2="tensor.slinalg.LUFactor", v3="tensor.linalg.decomposition.lu.LUFactor")
PivotToPermutations = _by_version(
    v2="tensor.slinalg.PivotToPermutations", v3="tensor.linalg.decomposition.lu.PivotToPermutations"
)
QR = _by_version(v2="tensor.slinalg.QR", v3="tensor.linalg.decomposition.qr.QR")
MatrixPinv = _by_version(v2="tensor.nlinalg.MatrixPinv", v3="tensor.linalg.inverse.MatrixPinv")
TensorInv = _by_version(v2="tensor.nlinalg.TensorInv", v3="tensor.linalg.inverse.TensorInv")
TensorSolve = _by_version(v2="tensor.nlinalg.TensorSolve", v3="tensor.linalg.solvers.lstsq.TensorSolve")
Dot22Scalar = _by_version(v2="tensor.blas.Dot22Scalar", v3="tensor.blas.gemm.Dot22Scalar")
Gemm = _by_version(v2="tensor.blas.Gemm", v3="tensor.blas.gemm.Gemm")
Gemv = _by_version(v2="tensor.blas.Gemv", v3="tensor.blas.gemv.Gemv")
Ger = _by_version(v2="tensor.blas.Ger")

AddSparseDense = _by_version(v2="sparse.math.AddSD", v3="sparse.math.AddSparseDense")
AddSparseSparse = _by_version(v2="sparse.math.AddSS", v3="sparse.math.AddSparseSparse")
MultiplySparseDense = _by_version(v2="sparse.math.SparseDenseMultiply", v3="sparse.math.MultiplySparseDense")
MultiplySparseSparse = _by_version(v2="sparse.math.SparseSparseMultiply", v3="sparse.math.MultiplySparseSparse")
MultiplySparseVector = _by_version(
    v2="sparse.math.SparseDenseVectorMultiply", v3="sparse.math.MultiplySparseDenseVector"
)

# Only PyMC 5 has these.
LogDet, PosDefMatrix = map(loaded_class, ("pymc.math.LogDet", "pymc.distributions.multivariate.PosDefMatrix"))

# PyTensor 2 warns when its named axes are imported, so these stay paths until a class is looked up.
X_OP, X_TENSOR_TYPE = "pytensor.xtensor.basic.XOp", "pytensor.xtensor.type.XTensorType"
EXPECTED += [X_OP, X_TENSOR_TYPE]


def nearest_among(kind: type, classes: Container[type]) -> type | None:
    """The nearest of an Op class's ancestors that is among `classes`, unless a nearer one computes something else."""
    for ancestor in kind.__mro__:
        if ancestor in classes:
            return ancestor
        if not {"perform", "impl"}.isdisjoint(vars(ancestor)):
            break
    return None
