"""The C interfaces of CPython and NumPy, and the check that their objects lie as `layout.py` says."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import numpy as np

from croton.backends.cpu.runtime import layout as L
from croton.graph.types import DTYPES


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def capsule_name(capsule: object) -> bytes | None:
    name: bytes | None = python_api("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)(capsule)
    return name


def capsule_pointer(capsule: object) -> int:
    read = python_api("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(read(capsule, capsule_name(capsule)))


def numpy_api(name: str) -> int:
    table = capsule_pointer(import_module("numpy._core._multiarray_umath")._ARRAY_API)
    return _read(table + 8 * L.NUMPY_API[name])


def check_abi() -> None:
    """Refuse an interpreter or a NumPy whose objects native code would misread."""
    for part, is_as_expected in _comparisons():
        if not is_as_expected:
            raise RuntimeError(
                f"Croton does not run on {sys.implementation.name} {sys.version.split()[0]} with NumPy "
                f"{np.__version__}: it does not know the layout of {part}. "
                "Use a standard 64-bit CPython from 3.11 to 3.14 with NumPy 2, or a newer Croton."
            )


def _read(address: int, size: int = 8) -> int:
    return int.from_bytes(ctypes.string_at(address, size), "little")


def _comparisons() -> Iterator[tuple[str, bool]]:
    """Stop at the first that fails: a pointer is followed only once the fields around it have proved right."""
    yield "its objects", sys.implementation.name == "cpython" and sys.maxsize == 2**63 - 1 and sys.byteorder == "little"
    number, array = 1.25, np.zeros((2, 3, 5))
    pair, items = (number, array), [number, array, None]
    yield "an object's type", _read(id(array) + L.OB_TYPE) == id(np.ndarray)
    alone = np.zeros(1)
    before, holders = _read(id(alone) + L.OB_REFERENCES, 4), [alone] * 7
    yield "a reference count", _read(id(alone) + L.OB_REFERENCES, 4) == before + len(holders)
    yield "a float", ctypes.string_at(id(number) + L.OB_VALUE, 8) == np.float64(number).tobytes()
    yield "a tuple", all(_read(id(pair) + L.TUPLE_ITEMS + 8 * k) == id(x) for k, x in enumerate(pair))
    yield "a list", _read(id(items) + L.LIST_ITEMS - 8) == len(items) and list.__basicsize__ == L.LIST_ITEMS + 16
    yield "a list", all(_read(_read(id(items) + L.LIST_ITEMS) + 8 * k) == id(x) for k, x in enumerate(items))

    yield "NumPy's C functions", ctypes.PYFUNCTYPE(ctypes.c_uint)(numpy_api("numpy_abi"))() == L.NUMPY_ABI
    yield "NumPy's C functions", numpy_api("numpy_array_type") == id(np.ndarray)
    yield "an array's data", _read(id(array) + L.ARRAY_DATA) == array.ctypes.data
    yield "an array's rank", _read(id(array) + L.ARRAY_NDIM, 4) == array.ndim
    yield "an array's dtype", _read(id(array) + L.ARRAY_DESCR) == id(array.dtype)
    shape = _read(id(array) + L.ARRAY_SHAPE)
    yield "an array's shape", shape > 4096 and all(_read(shape + 8 * k) == n for k, n in enumerate(array.shape))
    bits = {"C_CONTIGUOUS": L.C_CONTIGUOUS, "OWNDATA": L.OWNS_DATA, "ALIGNED": L.ALIGNED, "WRITEABLE": L.WRITEABLE}
    for x in (array, array.T, array[:], np.broadcast_to(array, array.shape), np.zeros(17, "int8")[1:].view("int64")):
        flags = _read(id(x) + L.ARRAY_FLAGS, 4)
        yield "an array's flags", all(bool(flags & bit) == getattr(x.flags, name.lower()) for name, bit in bits.items())
    handler = ctypes.PYFUNCTYPE(ctypes.py_object)(numpy_api("numpy_memory_handler"))()
    yield "an array's memory handler", _read(id(array) + L.ARRAY_HANDLER) == id(handler)
    yield "an array's memory handler", _read(capsule_pointer(handler) + L.HANDLER_NAME_BYTES, 1) == 1

    for dtype in (*map(np.dtype, DTYPES), np.dtype(">f8")):
        scalar = dtype.type(101)
        yield "a dtype's scalar type", _read(id(dtype) + L.DESCR_SCALAR_TYPE) == id(dtype.type)
        yield "a dtype's byte order", _read(id(dtype) + L.DESCR_BYTE_ORDER, 1) == ord(dtype.byteorder)
        yield "a dtype's number", _read(id(dtype) + L.DESCR_TYPE_NUMBER, 4) == dtype.num
        yield "a NumPy scalar", ctypes.string_at(id(scalar) + L.OB_VALUE, dtype.itemsize) == scalar.tobytes()
