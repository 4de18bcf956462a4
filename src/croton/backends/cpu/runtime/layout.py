"""What the entry point reads: the words of a function's descriptor, and parts of CPython's and NumPy's objects."""

from enum import IntEnum

Descriptor = IntEnum(
    "Descriptor",
    "TEMPLATE FRAME_WORDS IDLE LOCK SETUP MAIN COMMIT ARGUMENT_COUNT INPUT_COUNT INPUTS OUTPUT_COUNT "
    "RESULT_COUNT RESULTS SINGLE CALLBACK COUNTERS CALLS TICKS "
    "OWNED OWNED_COUNT CLOCK LAST_LARGE PATIENCE VERSION_TABLE "
    "IS_PREPARED TABLE_SOURCES DEFERRED_SOURCES STAMP STREAK WAIT WORDS",
    start=0,
)
# One input or result. The results are the outputs, then the updates; an update's VARIABLE is its input's entry.
# A result whose buffer STAYS is copied, because the commit phase still reads it.
Entry = IntEnum(
    "Entry",
    "DESCR NDIM ITEM_BYTES POSITION SHAPE UNIT_AXES FROM_FLOAT LOWEST HIGHEST "
    "COPIES TURN VARIABLE IN_PLACE STAYS WORDS",
    start=0,
)
TURN_HOLDER, TURN_IS_WANTED, TURN_MAY_WRITE, TURN_CHANGES, TURN_IS_BORROWED = range(
    5
)  # the words of a `graph.turns.Turn`
POOL_JOBS = 8  # the word of the thread pool that counts its jobs
# The items of the tuple that is the entry point's `self`.
DESCRIPTOR_ARRAY, FALLBACK, ON_FAILURE, VERSIONS = range(4)

# Byte offsets in CPython's and NumPy's public structures. `abi.py` checks each against a live object.
OB_REFERENCES, OB_TYPE, OB_VALUE, LIST_ITEMS = 0, 8, 16, 24
TUPLE_ITEMS = tuple.__basicsize__  # from Python 3.14, a hash comes before the items
ARRAY_DATA, ARRAY_NDIM, ARRAY_SHAPE, ARRAY_DESCR, ARRAY_FLAGS, ARRAY_HANDLER = 16, 24, 32, 56, 64, 88
DESCR_SCALAR_TYPE, DESCR_BYTE_ORDER, DESCR_TYPE_NUMBER = 16, 26, 28
C_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400
HANDLER_NAME_BYTES = 127  # a memory handler's name, which its version follows
# Positions in NumPy's table of C functions, which hold for one version of its ABI.
NUMPY_ABI = 0x02000000
NUMPY_API = {
    "numpy_abi": 0,
    "numpy_array_type": 2,
    "numpy_copy_array": 85,
    "numpy_new_array": 94,
    "numpy_memory_handler": 305,
}
