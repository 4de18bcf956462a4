"""Each of Theano's modules, and where its names come from.

"tensor.nnet" is all that `croton.tensor.nnet` exports. "scan:until" is one name, and "scan:stop=until" renames it.
"""

from __future__ import annotations

_VARIABLES = "graph.variables:Apply Constant Variable"
_WALKING = (
    "theano.graph:ancestors inputs graph_inputs=inputs io_toposort variables vars_between=variables walk "
    "applys_between=io_toposort"
)
_OP = (
    "extending:Op PureOp=Op OpenMPOp=Op COp=Op ExternalCOp=Op",
    "theano.graph:get_test_value get_debug_values get_test_values=get_debug_values",
)
_FUNCTION_GRAPH = ("theano.graph:FunctionGraph", "compile:MissingInputError")
_GRAPH_ERRORS = ("theano.graph:MethodNotDefined TestValueError",)
_SHARED = ("tensor.sharedvar:SharedVariable shared",)
_FUNCTION = ("compile", "theano.modes:In Param function", "compile:SymbolicInput=In SymbolicOutput=Out")
_COMPILE_OPS = (
    "extending:as_op",
    "theano.graph:ViewOp view_op",
    "theano.op_classes:Rebroadcast",
    "tensor:shape specify_shape deep_copy_op=tensor_copy",
)
_PROFILE = "profiling.stats:ProfileStats"
_SCAN = ("scan", "cloning:clone")
_SCALAR = (
    "theano.scalar",
    "tensor:abs_ add and_ arccos arcsin arctan arctan2 cast ceil clip constant cos cosh eq exp expm1 floor ge gt inv "
    "le log log1p lt maximum minimum mul neg neq or_ pow sgn sin sinh sqr sqrt sub switch tan tanh true_div "
    "as_scalar=as_tensor_variable identity=tensor_copy",
)
_SCALAR_SCIPY = (
    "theano.scalar:Erf Erfc Erfcx Erfinv Gamma GammaLn Psi TriGamma",
    "tensor:erf erfc erfcinv erfcx erfinv gamma gammainc gammaincc gammaln i0 i1 iv j0 j1 jv psi tri_gamma",
)
_SUBTENSOR = "theano.tensor:advanced_inc_subtensor1 advanced_set_subtensor1 advanced_subtensor1"
_TENSOR = (
    "tensor",
    _SUBTENSOR,
    "tensor:Tensor=TensorType second=fill imag=zeros_like",
    "extending:Apply DisconnectedType Elemwise Op grad_not_implemented grad_undefined",
    "printing:pprint",
    "theano.graph:ShapeError",
    "tensor.sharedvar:_shared=shared",
    "theano.op_classes:AllocDiag DimShuffle ExtractDiag Rebroadcast",
    "theano.tensor:argtopk bincount choose cov get_scalar_constant_value mean ones_like power stacklists topk "
    "topk_and_argtopk zeros_like",
    "theano.tensor:real conj=real scalar_from_tensor=real tensor_from_scalar=real all_dtypes "
    "complex_dtypes continuous_dtypes discrete_dtypes float_dtypes int_dtypes integer_dtypes uint_dtypes tensor3s "
    "ftensor3s dtensor3s tensor4s ftensor4s dtensor4s",
)
_NNET = (
    "tensor.nnet",
    "tensor.nnet:ultra_fast_sigmoid=sigmoid softmax_op=softmax softmax_graph=softmax logsoftmax_op=logsoftmax "
    "crossentropy_categorical_1hot=categorical_crossentropy",
    "tensor.nnet.abstract_conv:conv2d_grad_wrt_inputs abstract_conv2d=conv2d",
    "theano.op_classes:LogSoftmax Softmax",
    "theano.tensor:relu softmax_with_bias crossentropy_softmax_1hot crossentropy_softmax_1hot_with_bias",
)
_NLINALG = (
    "tensor.nlinalg",
    "tensor:alloc_diag=diag",
    "theano.op_classes:AllocDiag Det Eig Eigh ExtractDiag MatrixInverse MatrixPinv QRFull SVD",
)
_SPARSE = (
    "sparse",
    "sparse:as_sparse=as_sparse_variable clean=remove0 add_s_s=add add_s_d=add mul_s_s=mul mul_s_d=mul mul_s_v=mul "
    "SparseTensorSharedVariable=SparseSharedVariable",
)
_NO_GPU = "theano.absent:cuda_available=unavailable cuda_enabled=unavailable pygpu_activated=unavailable"
_NO_CUDNN = ("theano.absent:dnn_available=never dnn_present=never",)

_UNDER_THEANO: dict[str, tuple[str, ...]] = {
    "compat": ("theano.compat",),
    "compat.python2x": ("theano.compat",),
    "compile": (*_FUNCTION, *_SHARED, *_COMPILE_OPS, "theano.modes", "extending:OpFromGraph", _PROFILE),
    "compile.builders": ("extending:OpFromGraph",),
    "compile.debugmode": ("theano.modes:DebugMode",),
    "compile.function": _FUNCTION,
    "compile.function.types": _FUNCTION,
    "compile.function_module": _FUNCTION,
    "compile.io": _FUNCTION,
    "compile.mode": ("theano.modes",),
    "compile.nanguardmode": ("theano.modes:NanGuardMode",),
    "compile.ops": _COMPILE_OPS,
    "compile.profiling": (_PROFILE,),
    "compile.sharedvalue": _SHARED,
    "configdefaults": ("theano.flags",),
    "configparser": ("theano.flags",),
    "gof": (_VARIABLES, *_OP, *_FUNCTION_GRAPH, *_GRAPH_ERRORS),
    "gof.fg": _FUNCTION_GRAPH,
    "gof.graph": (_VARIABLES, _WALKING),
    "gof.op": _OP,
    "gof.utils": _GRAPH_ERRORS,
    "gpuarray": (_NO_GPU,),
    "gpuarray.dnn": _NO_CUDNN,
    "gradient": (
        "gradient",
        "gradient:consider_constant=zero_grad",
        "extending:NullType NullTypeGradError grad_not_implemented grad_undefined",
        "theano.tensor:disconnected_type undefined_grad",
    ),
    "graph": (),
    "graph.basic": (_VARIABLES, _WALKING),
    "graph.fg": _FUNCTION_GRAPH,
    "graph.op": _OP,
    "graph.utils": _GRAPH_ERRORS,
    "ifelse": ("ifelse",),
    "printing": ("printing", "theano.tensor:Node=pydot_node"),
    "sandbox": (),
    "sandbox.cuda": (_NO_GPU,),
    "sandbox.cuda.dnn": _NO_CUDNN,
    "sandbox.gpuarray": (_NO_GPU,),
    "sandbox.linalg": (*_NLINALG, "tensor.slinalg"),
    "sandbox.linalg.ops": (*_NLINALG, "tensor.slinalg"),
    "sandbox.neighbours": ("theano.nnet:images2neibs",),
    "sandbox.rng_mrg": ("tensor.random:MRG_RandomStreams MRG_RandomStream=MRG_RandomStreams",),
    "sandbox.softsign": ("tensor.nnet:softsign",),
    "scalar": (*_SCALAR, *_SCALAR_SCIPY),
    "scalar.basic": _SCALAR,
    "scalar.basic_scipy": _SCALAR_SCIPY,
    "scan": _SCAN,
    "scan.utils": _SCAN,
    "scan_module": _SCAN,
    "scan_module.scan_utils": _SCAN,
    "sparse": _SPARSE,
    "sparse.basic": _SPARSE,
    "sparse.sharedvar": ("sparse:SparseTensorSharedVariable=SparseSharedVariable sparse_constructor=shared",),
    "sparse.type": ("sparse:SparseType",),
    "tensor": _TENSOR,
    "tensor.basic": _TENSOR,
    "tensor.elemwise": ("extending:Elemwise", "theano.op_classes:DimShuffle"),
    "tensor.extra_ops": ("tensor.extra_ops", "theano.tensor:bincount cpu_contiguous=real", "theano.op_classes:Unique"),
    "tensor.fft": ("tensor.fft",),
    "tensor.nlinalg": _NLINALG,
    "tensor.nnet": _NNET,
    "tensor.nnet.abstract_conv": ("tensor.nnet.abstract_conv",),
    "tensor.nnet.bn": ("tensor.nnet.bn",),
    "tensor.nnet.conv": ("theano.nnet:conv2d",),
    "tensor.nnet.neighbours": ("theano.nnet:images2neibs",),
    "tensor.nnet.nnet": _NNET,
    "tensor.nnet.sigm": ("tensor.nnet:hard_sigmoid sigmoid softplus ultra_fast_sigmoid=sigmoid",),
    "tensor.opt": ("tensor.opt:Assert assert_op assert_=assert_op",),
    "tensor.random": (),
    "tensor.random.utils": ("tensor.random:RandomStream=RandomStreams",),
    "tensor.shared_randomstreams": ("tensor.random:RandomStreams",),
    "tensor.sharedvar": ("tensor.sharedvar", "tensor.sharedvar:ScalarSharedVariable=TensorSharedVariable"),
    "tensor.signal": (),
    "tensor.signal.conv": ("tensor.signal.conv",),
    "tensor.signal.downsample": ("tensor.signal.pool:max_pool_2d_same_size", "theano.nnet:max_pool_2d=pool_2d"),
    "tensor.signal.pool": ("tensor.signal.pool", "theano.nnet:pool_2d pool_3d"),
    "tensor.slinalg": ("tensor.slinalg", "theano.op_classes:Expm"),
    "tensor.sort": ("tensor:argsort sort", "theano.tensor:argtopk topk topk_and_argtopk"),
    "tensor.subtensor": ("tensor:inc_subtensor set_subtensor take", _SUBTENSOR),
    "tensor.type": ("tensor:TensorType",),
    "tensor.var": (
        "tensor:AsTensorError TensorConstant TensorVariable",
        "tensor.variable:_tensor_py_operators=TensorMethods",
    ),
    "tensor.xlogx": ("theano.tensor:xlogx xlogy0",),
    "updates": ("scan:OrderedUpdates",),
    "version": ("theano.tensor:version full_version=version short_version=version",),
}

PATHS = {f"theano.{path}": sources for path, sources in _UNDER_THEANO.items()} | {
    "theano": (
        ":Lop OrderedUpdates Out Rop clone foldl foldr grad map pp pprint=pp reduce scan scan_checkpoints shared",
        _VARIABLES,
        "extending:Op OpFromGraph as_op",
        "tensor:dot get_scalar_constant_value",
        _PROFILE,
        "theano.flags",
        "theano.graph:FunctionGraph",
        "theano.modes:In Mode Param function",
        "theano.tensor:__version__=version _asarray=asarray sparse_grad=real",
    )
}

# Other modules that one of Theano's had imported, and so passed on.
_UNDER_TENSOR = {"np": "numpy", "gof": "theano.gof", "printing": "theano.printing", "scal": "theano.scalar"}
BORROWED = {"theano": {"np": "numpy"}, "theano.tensor": _UNDER_TENSOR, "theano.tensor.basic": _UNDER_TENSOR}
# `import theano` did not load these, so `import *` did not give them.
LOADED_ON_REQUEST = frozenset(
    f"theano.{path}"
    for path in (
        "gpuarray",
        "graph",
        "ifelse",
        "sandbox",
        "sandbox.cuda",
        "sandbox.gpuarray",
        "sparse",
        "tensor.fft",
        "tensor.slinalg",
    )
)
