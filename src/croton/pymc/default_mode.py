"""Making "CROTON" PyTensor's default mode, for good or for a block."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

import pytensor
from pytensor.compile import mode as modes
from pytensor.link.vm import VM, VMLinker

from croton.pymc.linker import MODE, CrotonLinker

_C_MACHINE = "pytensor.link.c.cvm"


class PythonLinker(VMLinker):  # type: ignore[misc]
    """For "FAST_COMPILE", which PyMC asks for by name. PyTensor's would start g++, for a machine that it never uses."""

    def make_vm(self, *arguments: object, **named: object) -> VM:
        if self.use_cloop or _C_MACHINE in sys.modules:
            return super().make_vm(*arguments, **named)
        sys.modules[_C_MACHINE] = None  # type: ignore[assignment]  # so that importing it fails, which is allowed for
        try:
            return super().make_vm(*arguments, **named)
        finally:
            sys.modules.pop(_C_MACHINE, None)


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
