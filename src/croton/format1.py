"""The names that pickles of format 1 hold, and where those that have moved are now.

Release 0.1.0 pickled every class and function by its module, and `pickle.load` imports that module itself. Format 2
still does so for one that a user's own object holds, as in `layer.activation = tensor.tanh`. So whoever moves or
renames something in `NAMES` adds a line to `MOVED`, and leaves nothing behind in the old module.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING

from croton.graph.types import TensorType

if TYPE_CHECKING:
    from importlib.abc import Loader
else:
    Loader = object  # its module takes 10 ms to import

NAMES = {
    "croton.autodiff.verify": "GradientError verify_grad",
    "croton.cloning": "clone",
    "croton.compile": "low_level_callable opencl_queue",
    "croton.compile.checking.debug": "DebugModeError",
    "croton.compile.checking.nan_guard": "NotFiniteError",
    "croton.compile.function": "Function function",
    "croton.compile.signature": "In Out Signature UnusedInputError",
    "croton.config": "Config",
    "croton.drawing": "pydotprint",
    "croton.extending.callback": "Callback",
    "croton.extending.derivatives": "NullType NullTypeGradError _Null grad_not_implemented grad_undefined",
    "croton.extending.elementwise": "Elemwise ScalarOp",
    "croton.extending.op": "FunctionOp Op as_op",
    "croton.extending.subgraph": "OpFromGraph _OwnGradient _Routed",
    "croton.gradient": (
        "DisconnectedInputError DisconnectedType Lop Rop _Disconnected disconnected_grad grad grad_clip grad_scale "
        "hessian jacobian zero_grad"
    ),
    "croton.graph.errors": "MissingInputError",
    "croton.graph.leaves": "Size",
    "croton.graph.origins": "Origin",
    "croton.graph.storage": "Storage",
    "croton.graph.types": "TensorType unpickled_type",
    "croton.graph.variables": "Apply Constant SharedVariable Variable",
    "croton.ifelse": "ifelse",
    "croton.ops.branch": "IfElse",
    "croton.ops.checks": "After GradientMark GradientScale Require",
    "croton.ops.convolution": "Convolution",
    "croton.ops.decompositions": "Eig Eigh PseudoInverseOf QR SVD",
    "croton.ops.elementwise": "Map _row",
    "croton.ops.gather": "Gather Scatter",
    "croton.ops.linalg": "Cholesky Determinant Inverse Solve TriangularSolve",
    "croton.ops.loop": "Carry Counter Element Loop",
    "croton.ops.random": "MRGUniform NumPyDraw",
    "croton.ops.reductions": "CumulativeSum Dot Reduce",
    "croton.ops.slices": "Slice SliceUpdate",
    "croton.ops.sorting": "ArgSort SearchSorted Unique",
    "croton.ops.transpose": "Transpose",
    "croton.ops.views": "Broadcast Concatenate Iota Reshape",
    "croton.ops.windows": "Fold Unfold",
    "croton.printing": "Print debugprint pp",
    "croton.profiling.loading": "load",
    "croton.profiling.merging": "merge",
    "croton.profiling.record": (
        "Bandwidth Body Buffer Conversion Event Kind Line Observation Operation Peaks Printed Profile ProfileError "
        "Step Timing Trial Where"
    ),
    "croton.profiling.recording": "record",
    "croton.profiling.reports.terminal": "write_report",
    "croton.profiling.stats": "ProfileStats",
    "croton.pymc.density": "FileOf",
    "croton.pymc.linker": "CrotonLinker MarkChecks WithChecks",
    "croton.scan": "OrderedUpdates foldl foldr map reduce scan scan_checkpoints until",
    "croton.tensor.constructors": "tensor",
    "croton.tensor.conversion": "AsTensorError as_tensor_variable constant",
    "croton.tensor.creation": "_Grid alloc arange eye fill identity_like ones ones_like tri zeros zeros_like",
    "croton.tensor.diagonals": "diag diagonal fill_diagonal fill_diagonal_offset trace tril triu",
    "croton.tensor.elementwise": (
        "add allclose arccos arccosh arcsin arcsinh arctan arctan2 arctanh cast ceil ceil_intdiv clip cos cosh "
        "deg2rad divmod eq erf erfc erfcinv erfcx erfinv exp exp2 expm1 floor gamma gammaln ge gt inv invert iround "
        "isclose isfinite isinf isnan largest le log log10 log1mexp log1p log2 lt maximum minimum mod mul neg neq pow "
        "psi rad2deg round sigmoid sin sinh smallest softplus sqr sqrt sub switch tan tanh tensor_copy tri_gamma "
        "trunc xor"
    ),
    "croton.tensor.extra_ops": "bartlett bincount diff ravel_multi_index to_one_hot unravel_index",
    "croton.tensor.indexing": "choose compress flatnonzero inverse_permutation nonzero nonzero_values take",
    "croton.tensor.joining": "concatenate horizontal_stack join repeat roll split stack stacklists tile vertical_stack",
    "croton.tensor.misuse": "SymbolicError",
    "croton.tensor.nlinalg": (
        "det eig eigh matrix_dot matrix_inverse matrix_power norm pinv qr slogdet svd tensorinv tensorsolve"
    ),
    "croton.tensor.nnet.abstract_conv": (
        "AbstractConv2d AbstractConv2d_gradInputs AbstractConv2d_gradWeights AbstractConv3d AbstractConv3d_gradInputs "
        "AbstractConv3d_gradWeights _grad_wrt_inputs _grad_wrt_weights _separable bilinear_upsampling causal_conv1d "
        "conv2d conv2d_transpose conv3d get_conv_output_shape"
    ),
    "croton.tensor.nnet.activations": "elu hard_sigmoid logsoftmax relu selu softmax softsign",
    "croton.tensor.nnet.bn": "batch_normalization batch_normalization_test batch_normalization_train",
    "croton.tensor.nnet.classes": "confusion_matrix h_softmax",
    "croton.tensor.nnet.losses": "binary_crossentropy categorical_crossentropy sigmoid_binary_crossentropy",
    "croton.tensor.opt": "Assert",
    "croton.tensor.products": "batched_dot batched_tensordot cov dot matmul outer tensordot",
    "croton.tensor.random.mrg": "MRG_RandomStreams",
    "croton.tensor.random.numpy_streams": "RandomStateSharedVariable RandomStreams",
    "croton.tensor.reductions": (
        "all any argmax argmin cumprod cumsum logsumexp max max_and_argmax mean min norm prod ptp std sum var"
    ),
    "croton.tensor.shapes": (
        "addbroadcast flatten patternbroadcast reshape shape shape_padaxis shape_padleft shape_padright specify_shape "
        "squeeze swapaxes transpose unbroadcast"
    ),
    "croton.tensor.sharedvar": "SharedObject TensorSharedVariable shared",
    "croton.tensor.signal.conv": "conv2d",
    "croton.tensor.signal.pool": "max_pool_2d_same_size pool_2d pool_3d",
    "croton.tensor.slinalg": "Cholesky Solve cho_solve cholesky eigvalsh expm kron solve solve_triangular",
    "croton.tensor.sorting": "argsort searchsorted sort unique",
    "croton.tensor.special": "chi2sf gammal gammau",
    "croton.tensor.static": "NotScalarConstantError get_scalar_constant_value get_vector_length",
    "croton.tensor.updating": "inc_subtensor set_subtensor",
    "croton.tensor.variable": "TensorConstant TensorVariable",
    "croton.theano.absent": "Unsupported never",
    "croton.theano.elementwise": "_by_name",
    "croton.theano.flags": "LegacyConfig change_flags",
    "croton.theano.graph": (
        "FunctionGraph MethodNotDefined ShapeError TestValueError ViewOp ancestors get_debug_values get_test_value "
        "inputs io_toposort variables walk"
    ),
    "croton.theano.modes": "DebugMode In Mode NanGuardMode Param get_default_mode get_mode",
    "croton.theano.nnet": "conv2d images2neibs",
    "croton.theano.old_names": "restore_old_names",
    "croton.theano.op_classes": (
        "AllocDiag Det DimShuffle Eig Eigh Expm ExtractDiag LogSoftmax MatrixInverse MatrixPinv QRFull Rebroadcast "
        "SVD Softmax Unique"
    ),
    "croton.theano.scalar": (
        "BinaryScalarOp Scalar UnaryScalarOp int_out same_out specific_out upcast upcast_out upgrade_to_float "
        "upgrade_to_float64"
    ),
    "croton.theano.tensor": (
        "advanced_inc_subtensor1 advanced_set_subtensor1 advanced_subtensor1 argtopk bincount "
        "crossentropy_softmax_1hot crossentropy_softmax_1hot_with_bias ones_like real softmax_with_bias topk "
        "topk_and_argtopk undefined_grad xlogx xlogy0 zeros_like"
    ),
}

# An old module that still exists must be one that `import croton` loads.
MOVED = {
    "croton.autodiff.verify.GradientError": "croton.gradient.GradientError",
    "croton.autodiff.verify.verify_grad": "croton.gradient.verify_grad",
    "croton.compile.checking.debug.DebugModeError": "croton.debug.debug_mode.DebugModeError",
    "croton.compile.checking.nan_guard.NotFiniteError": "croton.debug.nan_guard.NotFiniteError",
    "croton.extending.subgraph._OwnGradient": "croton.extending.custom.OwnDerivatives",
    "croton.extending.subgraph._Routed": "croton.extending.custom.Routed",
    "croton.gradient._Disconnected": "croton.tensor.derivatives._Disconnected",
    "croton.graph.types.unpickled_type": "croton.format1.tensor_type",
    "croton.ops.elementwise._row": "croton.ops.elementwise.function_named",
}


def tensor_type(format_number: int, dtype: str, broadcastable: Sequence[bool], name: str | None) -> TensorType:
    return TensorType(dtype, broadcastable, name)


def _moved(module: str, name: str) -> object:
    if f"{module}.{name}" not in MOVED:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    home, _, new_name = MOVED[f"{module}.{name}"].rpartition(".")
    return getattr(import_module(home), new_name)


def _forward(module: ModuleType) -> None:
    vars(module)["__getattr__"] = functools.partial(_moved, module.__name__)


class _GoneModules(Loader):
    """The last finder, so it is asked only for modules that are not there."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        is_old = name.startswith("croton.") and any(old.startswith(f"{name}.") for old in MOVED)
        return ModuleSpec(name, self, is_package=True) if is_old else None

    def create_module(self, spec: ModuleSpec) -> None:
        """An ordinary module will do."""

    def exec_module(self, module: ModuleType) -> None:
        _forward(module)


def forward_old_names() -> None:
    sys.meta_path.append(_GoneModules())
    for old in MOVED:
        if module := sys.modules.get(old.rpartition(".")[0]):
            _forward(module)
