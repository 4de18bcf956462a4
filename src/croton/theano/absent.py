"""The parts of Theano that Croton lacks, and what to use in their place."""

from __future__ import annotations

from typing import NoReturn

_GPU = "Croton places work on a GPU itself: use the functions of theano.tensor, and set the flag device."
_SPARSE = "Build it from the functions of theano.sparse, or on the parts that csm_properties gives and CSR takes."
_REWRITES = "Croton's rewrites are not open to additions. Build the graph in the form that you want, or use clone."
_C_CODE = "Croton runs no C code. Subclass theano.Op and give it a perform method."
_COMPLEX = "Croton has no complex dtypes. Keep the real and imaginary parts in two tensors."
_NODE_CLASSES = "Croton's graphs are made of other Ops. Build them with the functions of theano.tensor."
_WRAP = "Wrap NumPy's or SciPy's function with theano.as_op."

# These modules import and have every name, which refuses when it is used.
_UNSUPPORTED = {
    "theano.gpuarray": _GPU,
    "theano.sandbox.cuda": _GPU,
    "theano.sandbox.gpuarray": _GPU,
}

# By the last part of a name.
_ADVICE = {
    name: advice
    for names, advice in {
        "local_optimizer optdb Optimizer PatternSub OpSub EquilibriumOptimizer TopoOptimizer toolbox FunctionMaker "
        "register_canonicalize register_specialize register_stabilize register_uncanonicalize": _REWRITES,
        "CLinker cmodule cutils CDataType blas_c blas_headers": _C_CODE,
        "complex angle cscalar cvector cmatrix ctensor3 ctensor4 zscalar zvector zmatrix ztensor3 ztensor4 "
        "fourier": _COMPLEX,
        "Subtensor IncSubtensor AdvancedSubtensor AdvancedSubtensor1 AdvancedIncSubtensor AdvancedIncSubtensor1 Alloc "
        "CAReduce Sum Join Reshape Shape Shape_i MakeVector ARange Flatten MaxAndArgmax "
        "Composite Dot Pool Scan": _NODE_CLASSES,
        "Type Generic PureType generic": "Graphs hold only tensors. Keep other objects as attributes of your Op.",
        "StructuredDot SamplingDot TrueDot DenseFromSparse SparseFromDense CSMProperties CSMGrad SpSum AddSS AddSD "
        "MulSS MulSD MulSV HStack VStack Usmm Remove0 GetItem2d GetItemList GetItemScalar usmm "
        "construct_sparse_from_list add_s_s_data structured_dot_grad": _SPARSE,
        "bsr_matrix bsr_dmatrix bsr_fmatrix": "Use csr_matrix. A BSR matrix that is passed for one is converted.",
        "typed_list": "Pad the items to one shape and stack them, or loop over them in Python.",
        "lstsq ctc": _WRAP,
        "d3viz": "Use theano.printing.pydotprint, or the HTML report of `croton profile`.",
        "misc": "Use pickle for pkl_utils: variables and functions pickle at any depth.",
        "raw_random": "Use theano.tensor.shared_randomstreams.RandomStreams.",
        "IfElse": "Use theano.ifelse.ifelse.",
        "ProfileMode": "Pass profile=True to function, or run the script with `croton profile`.",
        "MonitorMode": "Use the mode NanGuardMode, or theano.printing.Print.",
        "subgraph_grad": "Use grad with known_grads and consider_constant.",
        "test tests": "Run Croton's tests with pytest. theano.gradient.verify_grad checks a gradient.",
    }.items()
    for name in names.split()
}


def unsupported_part(path: str) -> str | None:
    """Why a path cannot be used, if it lies in a module that only imports."""
    return next((why for root, why in _UNSUPPORTED.items() if f"{path}.".startswith(f"{root}.")), None)


def advice_for(path: str) -> str | None:
    return _ADVICE.get(path.rpartition(".")[2])


class Unsupported:
    """A name that can be imported, subclassed and tested for with `isinstance`, but not called."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Unsupported:
        if name.startswith("_"):
            raise AttributeError(name)
        return Unsupported(f"{self._path}.{name}")

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise NotImplementedError(f"{self._path} is not supported. {unsupported_part(self._path)}")

    def __instancecheck__(self, instance: object) -> bool:
        return False

    def __mro_entries__(self, bases: tuple[object, ...]) -> tuple[type]:
        return (type(self._path.rpartition(".")[2], (), {"__new__": self}),)

    def __repr__(self) -> str:
        return f"<{self._path}, which Croton does not support>"


# How programs ask whether Theano's GPU modules work.
unavailable = False


class _Never:
    """A test for cuDNN. Theano's kept its reason in `msg`."""

    msg = _GPU

    def __call__(self, *_: object) -> bool:
        return False


never = _Never()
