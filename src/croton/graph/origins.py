"""Which line of the user's program made a variable."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import NamedTuple

from croton.stored import stored_value

_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_LIBRARIES = ("pymc", "pymc3", "pytensor", "lasagne", "keras", "numpy")
_LIBRARY_FOLDERS = tuple(f"-packages{os.sep}{name}{os.sep}" for name in _LIBRARIES)
_STANDARD_WRAPPERS = (f"{os.sep}contextlib.py", f"{os.sep}functools.py")


@stored_value("origin")
class Origin(NamedTuple):
    file: str
    line: int
    backward: bool = False
    label: str = ""  # what the work is for, such as a random variable of a PyMC model

    def __str__(self) -> str:
        place = f'File "{self.file}", line {self.line}' + (" (in its gradient)" if self.backward else "")
        source = linecache.getline(self.file, self.line).strip()
        return f"  {place}\n    {source}" if source else f"  {place}"


class _Attribution(threading.local):
    origin: Origin | None = None


_attribution = _Attribution()


@functools.cache
def is_library_file(file: str) -> bool:
    ours = file.startswith(_OWN_FOLDER) or file.endswith(_STANDARD_WRAPPERS)
    return ours or any(folder in file for folder in _LIBRARY_FOLDERS)


def _file_of(frame: FrameType) -> str:
    """Generated code, such as a dataclass's `__init__`, belongs to its module."""
    file = frame.f_code.co_filename
    return (frame.f_globals.get("__file__") or file) if file == "<string>" else file


def current_origin() -> Origin:
    """The innermost line of the user's own code that is running, unless `attributed_to` says otherwise."""
    if _attribution.origin is not None:
        return _attribution.origin
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and is_library_file(_file_of(frame)):
        frame = frame.f_back
    return Origin(frame.f_code.co_filename, frame.f_lineno)


@contextmanager
def attributed_to(origin: Origin | None) -> Iterator[None]:
    """Give this origin to the variables made inside the block."""
    before, _attribution.origin = _attribution.origin, origin
    try:
        yield
    finally:
        _attribution.origin = before
