"""Croton: symbolic tensors, differentiated and compiled to native code."""

from importlib import import_module
from types import ModuleType

from croton import extending, gradient, ifelse, printing, tensor
from croton.cloning import clone
from croton.compile import In, Out, function
from croton.config import config
from croton.extending import Apply, Op, OpFromGraph, as_op
from croton.gradient import Lop, Rop, grad
from croton.printing import debugprint, pp
from croton.scan import OrderedUpdates, foldl, foldr, map, reduce, scan, scan_checkpoints, until
from croton.tensor.sharedvar import shared
from croton.version import __version__

__all__ = [
    "Apply", "In", "Lop", "Op", "OpFromGraph", "OrderedUpdates", "Out", "Rop", "__version__", "as_op", "clone",
    "config", "debugprint", "extending", "foldl", "foldr", "function", "grad", "gradient", "ifelse", "map", "pp",
    "printing", "reduce", "scan", "scan_checkpoints", "shared", "tensor", "until",
]  # fmt: skip

# `tensor` offers these too, but may not import the module that defines them.
for _name in ("grad", "jacobian", "hessian", "Rop", "Lop", "verify_grad"):
    setattr(tensor, _name, getattr(gradient, _name))
    tensor.__all__.append(_name)


def __getattr__(name: str) -> ModuleType:
    if name == "profiling":
        return import_module("croton.profiling")
    raise AttributeError(f"module 'croton' has no attribute {name!r}")
