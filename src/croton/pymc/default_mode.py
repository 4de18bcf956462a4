"""Making "CROTON" PyTensor's default mode, for good or for a block."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import pytensor
from pytensor.compile import mode as modes
from pytensor.link.vm import VMLinker

from croton.pymc.linker import MODE, CrotonLinker

_C_MACHINE = "pytensor.link.c.cvm"


class PythonLinker(VMLinker):  # type: ignore[misc]
    """For "FAST_COMPILE", which PyMC asks for by name.

    PyTensor's would start g++ for the steps of loops, and for a machine that it never uses.
    """

    def make_all(self, *arguments: object, **named: object) -> object:
        with contextlib.ExitStack() as stack:
            stack.enter_context(pytensor.config.change_flags(cxx=""))
            if _C_MACHINE not in sys.modules:  # imported now, it would stay without its C for good
                sys.modules[_C_MACHINE] = None  # type: ignore[assignment]
                stack.callback(sys.modules.pop, _C_MACHINE, None)
            return super().make_all(*arguments, **named)


def names_croton(mode: object) -> bool:
    return mode.upper() == "CROTON" if isinstance(mode, str) else type(getattr(mode, "linker", None)) is CrotonLinker


@contextlib.contextmanager
def as_default() -> Iterator[None]:
    """Afterwards the mode is what it was, unless someone else has set it meanwhile."""
    linker, before = modes.FAST_COMPILE.linker, pytensor.config.mode
    kind, linker.__class__, pytensor.config.mode = type(linker), PythonLinker, MODE
    try:
        yield
    finally:
        linker.__class__ = kind
        if pytensor.config.mode is MODE:
            pytensor.config.mode = before
