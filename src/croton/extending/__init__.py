"""Operations of your own: written in Python, or as a graph with its own gradient."""

from croton.extending.derivatives import NullType, NullTypeGradError, grad_not_implemented, grad_undefined
from croton.extending.elementwise import Elemwise, ScalarOp
from croton.extending.op import Op, as_op
from croton.extending.subgraph import OpFromGraph
from croton.gradient import DisconnectedType
from croton.graph.variables import Apply

__all__ = [
    "Apply", "DisconnectedType", "Elemwise", "NullType", "NullTypeGradError", "Op", "OpFromGraph", "ScalarOp", "as_op",
    "grad_not_implemented", "grad_undefined",
]  # fmt: skip
