"""The thread pool, which runs one job's chunks at a time. Workers start when first needed, and sleep when idle."""

from __future__ import annotations

from croton.backends.cpu import chunks
from croton.backends.cpu import frame as F
from croton.backends.cpu.frame import null, set_word, word
from croton.backends.cpu.ir import Cell, Function, Module, Value
from croton.backends.cpu.runtime.steps import defining, nanoseconds

# The pool's words. `croton_threads` is the number of threads that a job may use.
BUSY, STARTED, GENERATION, JOB, INSIDE, SLEEPERS, MUTEX, CONDITION, POOL_WORDS = 0, 1, 8, 9, 16, 17, 24, 40, 56
# A job's words: a task (context, chunk) that is run for each chunk.
_TASK, _CONTEXT, _CHUNKS, _NEXT, _JOB_WORDS = range(5)
# A kernel's context.
_FRAME, _RECORD, _SHIFT, _PRIVATE, _PRIVATE_BYTES, _CONTEXT_WORDS = range(6)
_MOST_CHUNKS = 64
_STACK_BYTES = 1 << 14
_SPIN_NANOSECONDS = 200_000


def atomic_load(base: Value, index: int) -> Value:
    return base.function.assign("int64", 1, f"load atomic i64, {base.at(index, 'int64')} seq_cst, align 8")


def atomic(operation: str, base: Value, index: int, value: Value | int) -> Value:
    """An atomic `add` or `xchg`, which gives the word's old value."""
    operand = f"i64 {value}" if isinstance(value, int) else value
    return base.function.assign("int64", 1, f"atomicrmw {operation} {base.at(index, 'int64')}, {operand} seq_cst")


def define_pool(module: Module) -> None:
    module.define_data("croton_pool", f"global [{POOL_WORDS} x i64] zeroinitializer, align 64")
    module.define_data("croton_threads", "global i64 1")
    with defining(module, "take_chunks", "void", ["ptr"]) as f, f.forever() as done:
        (job,) = f.parameters
        chunk = atomic("add", job, _NEXT, 1)
        with f.when(chunk >= word(job, _CHUNKS)):
            f.jump(done)
        f.call(word(job, _TASK, "ptr"), "void", [word(job, _CONTEXT, "ptr"), chunk])
    _define_worker(module)
    _define_parallel(module)
    _define_in_chunks(module)


def _pthread(f: Function, name: str, *fields: int) -> None:
    f.call("pthread_" + name, "int32", [f.symbol("croton_pool").at(field, "int64") for field in fields])


def _define_worker(module: Module) -> None:
    with defining(module, "worker", "ptr", ["ptr"]) as f:
        pool, rank, seen = f.symbol("croton_pool"), f.parameters[0].to("int64"), Cell(f.constant(-1))
        with f.forever():
            # Jobs tend to come in quick succession, so wait a moment before sleeping.
            deadline = nanoseconds(f) + _SPIN_NANOSECONDS
            with f.forever() as woken:
                with f.when(atomic_load(pool, GENERATION).ne(seen.get())):
                    f.jump(woken)
                with f.when(nanoseconds(f) > deadline):
                    _pthread(f, "mutex_lock", MUTEX)
                    atomic("add", pool, SLEEPERS, 1)
                    with f.when(atomic_load(pool, GENERATION).eq(seen.get())):
                        _pthread(f, "cond_wait", CONDITION, MUTEX)
                    atomic("add", pool, SLEEPERS, -1)
                    _pthread(f, "mutex_unlock", MUTEX)
            seen.set(atomic_load(pool, GENERATION))
            atomic("add", pool, INSIDE, 1)
            job = atomic_load(pool, JOB)
            with f.when(job.ne(0) & (rank < word(f.symbol("croton_threads"), 0))):
                f.call("take_chunks", "void", [job.to("ptr")])
            atomic("add", pool, INSIDE, -1)


def _define_parallel(module: Module) -> None:
    """(task, context, chunks). While the pool is busy with another caller's job, this one does all of its own."""
    with defining(module, "croton_parallel", "void", ["ptr", "ptr", "int64"]) as f:
        pool, job = f.symbol("croton_pool"), f.stack(f"[{_JOB_WORDS} x i64]")
        for field, value in enumerate((*f.parameters, f.constant(0))):
            set_word(job, field, value)
        threads = word(f.symbol("croton_threads"), 0)
        with f.when((threads > 1) & (f.parameters[2] > 1)), f.when(atomic("xchg", pool, BUSY, 1).eq(0)):
            with f.when(word(pool, STARTED).eq(0)):
                f.call("pthread_mutex_init", "int32", [pool.at(MUTEX, "int64"), null(f)])
                f.call("pthread_cond_init", "int32", [pool.at(CONDITION, "int64"), null(f)])
            with f.loop(word(pool, STARTED) + 1, threads) as rank:
                f.call("pthread_create", "int32", [f.stack("ptr"), null(f), f.symbol("worker"), rank.to("ptr")])
                set_word(pool, STARTED, rank)
            atomic("xchg", pool, JOB, job.to("int64"))
            atomic("add", pool, GENERATION, 1)
            with f.when(atomic_load(pool, SLEEPERS) > 0):
                _pthread(f, "mutex_lock", MUTEX)
                _pthread(f, "cond_broadcast", CONDITION)
                _pthread(f, "mutex_unlock", MUTEX)
            f.call("take_chunks", "void", [job])
            atomic("xchg", pool, JOB, 0)
            patience = Cell(f.constant(1 << 14))
            with f.forever() as finished:
                with f.when(atomic_load(pool, INSIDE).eq(0)):
                    f.jump(finished)
                patience.set(patience.get() - 1)
                with f.when(patience.get() < 0):
                    f.call("sched_yield", "int32", [])
            atomic("xchg", pool, BUSY, 0)
            f.ret()
        f.call("take_chunks", "void", [job])


def _define_in_chunks(module: Module) -> None:
    with defining(module, "run_kernel_chunk", "void", ["ptr", "int64"]) as f:
        (context, chunk), size = f.parameters, word(f.parameters[0], _PRIVATE_BYTES)
        record, private = word(context, _RECORD, "ptr"), word(context, _PRIVATE, "ptr").at(chunk * size)
        f.call("memset", "ptr", [private, f.constant(0, "int32"), size])
        arguments = [
            word(context, _FRAME, "ptr"),
            record,
            chunk,
            word(context, _SHIFT),
            size.eq(0).select(null(f), private),
        ]
        f.call(word(record, 0, "ptr"), "ptr", arguments)

    # (frame, record, elements, the fewest worth sharing, the most chunks, sums, their count) -> whether it failed
    with defining(module, "croton_in_chunks", "int64", ["ptr", "ptr", "int64", "int64", "int64", "ptr", "int64"]) as f:
        frame, record, elements, fewest, most, sums, sum_count = f.parameters
        f.call("croton_release_gil", "void", [frame])
        total, chosen = Cell(f.constant(0)), Cell(f.constant(0))
        with f.loop(0, sum_count) as k:
            total.set(total.get() + chunks.padded(word(sums, k * chunks.SUM_WORDS + chunks.TARGET_BYTES)))
        size = total.get()
        with f.loop(1, _MOST_CHUNKS.bit_length()) as shift:
            share = elements >> shift
            # Private sums must stay small beside the work that fills them.
            with f.when((share * 2 >= fewest) & ((most >> shift) > 0) & (size * 8 <= share)):
                chosen.set(shift)
        count, stack = f.constant(1) << chosen.get(), f.stack(f"[{_STACK_BYTES} x i8], align 64")
        private, on_heap = Cell(stack), size * count > _STACK_BYTES
        with f.when(on_heap & (count > 1)):
            private.set(f.call("malloc", "ptr", [size * count]))
        is_pointless = size.eq(0) & word(f.symbol("croton_threads"), 0).eq(1)
        with f.when(count.eq(1) | is_pointless | private.get().eq(null(f))):
            whole = [frame, record, f.constant(0), f.constant(0), null(f)]
            f.ret(f.call(word(record, 0, "ptr"), "ptr", whole).eq(null(f)).to("int64"))
        context = f.stack(f"[{_CONTEXT_WORDS} x i64]")
        for field, value in enumerate((frame, record, chosen.get(), private.get(), size)):
            set_word(context, field, value)
        f.call("croton_parallel", "void", [f.symbol("run_kernel_chunk"), context, count])
        _add_parts(f, sums, sum_count, private.get(), size, count)
        with f.when(on_heap):
            f.call("free", "void", [private.get()])
        f.ret(word(frame, F.FAILED_RECORD))


def _add_parts(f: Function, sums: Value, sum_count: Value, private: Value, size: Value, count: Value) -> None:
    parts = Cell(private)
    with f.loop(0, sum_count) as k:
        entry = sums.at(k * chunks.SUM_WORDS, "int64")
        target, length, item = (
            word(entry, chunks.TARGET, "ptr"),
            word(entry, chunks.TARGET_BYTES),
            word(entry, chunks.ITEM_BYTES),
        )
        for dtype, item_bytes in (("float32", 4), ("float64", 8)):
            with f.when(item.eq(item_bytes)), f.loop(0, length, item_bytes) as at:
                total = Cell(word(entry, chunks.OVERWRITES).ne(0).select(0, target.at(at).load(dtype).to("float64")))
                with f.loop(0, count) as chunk:
                    total.set(total.get() + parts.get().at(chunk * size + at).load(dtype).to("float64"))
                target.at(at).store(total.get().to(dtype))
        parts.set(parts.get().at(chunks.padded(length)))
