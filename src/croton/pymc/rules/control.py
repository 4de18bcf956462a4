"""Checks, gradient marks, inner graphs, branches and loops."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence

from pymc.logprob.utils import CheckParameterValue
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.gradient import DisconnectedGrad, GradClip, GradScale, UndefinedGrad, ZeroGrad
from pytensor.graph.basic import Apply
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor.basic import ScalarFromTensor, TensorFromScalar
from pytensor.tensor.extra_ops import CpuContiguous
from pytensor.tensor.type_other import MakeSlice

from croton.graph import leaves
from croton.graph.faults import Fault
from croton.ops import scalar, views
from croton.ops.branch import ifelse
from croton.ops.checks import GradientMark, require
from croton.ops.elementwise import cast
from croton.ops.loop import LoopParts, Scope, new_scope
from croton.ops.slices import WHOLE, SliceUpdate, sliced
from croton.ops.transpose import insert_axes
from croton.pymc.classes import X_OP, IfElse, SpecifyAssumptions
from croton.pymc.declared import detached
from croton.pymc.foreign import Held, Translation, tensors
from croton.pymc.takeover import translate_graph
from croton.pymc.translate import Translator, Unsupported, rule
from croton.tensor.conversion import Tensor

_SHORTENED = "A scan's buffer has {} rows where its steps need {}. Croton runs scans without PyTensor's scan rewrites."


@rule(
    TypeCastingOp, DeepCopyOp, TensorFromScalar, ScalarFromTensor, CpuContiguous, SpecifyAssumptions, takes_objects=True
)
def _unchanged(t: Translator, node: Apply, x: Translation, *others: Translation) -> Translation:
    if isinstance(node.op, (UndefinedGrad, GradClip, GradScale)):
        t.foreign.append(node)
    stops_gradient = isinstance(node.op, (ZeroGrad, DisconnectedGrad))
    return GradientMark("zero")(x) if stops_gradient and not isinstance(x, Held) else x


@rule(CheckAndRaise, takes_objects=True)
def _check(t: Translator, node: Apply, x: Translation, *conditions: Tensor) -> Tensor:
    op = node.op
    if isinstance(x, Held):
        raise Unsupported
    is_parameter_check = isinstance(op, CheckParameterValue)
    for condition in conditions:
        if (condition.known is not None and condition.known) or (is_parameter_check and t.checks == "ignore"):
            continue
        if is_parameter_check and op.can_be_replaced_by_ninf and t.checks == "-inf":
            checked = scalar.where(condition, x, -math.inf)
        else:
            checked = require(x, condition, Fault(op.exc_type, op.msg.replace("{", "{{").replace("}", "}}")))
        t.checked[checked], x = x, checked
    return x


@rule(OpFromGraph, takes_objects=True)
def _inline(t: Translator, node: Apply, *operands: Translation) -> list[Translation]:
    op = node.op
    overrides = [getattr(op, name, None) for name in ("pullback_overrides", "lop_overrides", "grad_overrides")]
    if any(override not in (None, "default") for override in overrides):
        t.foreign.append(node)
    return translate_graph(t, op.inner_inputs, operands, op.inner_outputs)


@rule(X_OP, takes_objects=True)
def _with_named_axes(t: Translator, node: Apply, *operands: Translation) -> list[Translation]:
    """PyTensor's own rewrites turn an Op on named axes into plain ones."""
    alone = detached(node)
    values = dict(zip(alone.inputs, operands))
    for k, x in enumerate(node.inputs):
        if x.owner and isinstance(x.owner.op, MakeSlice):  # the rewrites need its bounds
            bounds = detached(x.owner)
            values.update(zip(bounds.inputs, t.translate(x.owner.inputs)))
            alone.inputs[k] = bounds.outputs[0]
    lowered = rewrite_graph(alone.outputs, include=("lower_xtensor",))
    if any(x.owner is alone for x in lowered):
        raise NotImplementedError(f"PyTensor cannot turn {node.op} into operations on plain arrays.")
    return translate_graph(t, list(values), list(values.values()), lowered)


@rule(IfElse, takes_objects=True)
def _branch(t: Translator, node: Apply, condition: Tensor, *sides: Translation) -> list[Tensor]:
    if any(isinstance(x, Held) for x in sides):
        raise Unsupported
    values = tensors(sides)
    return [ifelse(condition, a, b) for a, b in zip(values, values[len(node.outputs) :])]


class _Window:
    """The rows of one of a scan's buffers that a step can reach, as carries. Each step moves it on by a row."""

    def __init__(
        self, scope: Scope, slots: Iterator[int], buffer: Tensor, reads: Sequence[int], writes: Sequence[int]
    ) -> None:
        first = min(*reads, *writes)
        self.buffer, self.reads, self.writes = buffer, [k - first for k in reads], [k - first for k in writes]
        self.width = max(*self.reads, *self.writes)
        self.start = _leading_rows(buffer, self.width)
        self.carries = [scope.carry(next(slots), sliced(self.start, [k])) for k in range(self.width)]

    def written(self, rows: Sequence[Tensor], values: Iterator[Tensor]) -> list[Tensor]:
        """The rows once a step has put the next of `values` at each of its taps."""
        new = {tap: cast(next(values), self.buffer.dtype) for tap in self.writes}
        return [new[k] if k in new else rows[k] for k in range(self.width + 1)]


def _leading_rows(buffer: Tensor, count: int) -> Tensor:
    """A scan's buffer is mostly an empty array with its first rows set. Then the array need not be made."""
    op = buffer.op
    if type(op) is SliceUpdate and op.mode == "set" and op.cuts == ((None, count, None), *[WHOLE] * (buffer.ndim - 1)):
        blank, rows = buffer.inputs
        return views.broadcast(rows, [count, *leaves.shape_of(blank)[1:]], [count == 1, *buffer.broadcastable[1:]])
    return sliced(buffer, [slice(count)])


def _filling(rows: Tensor, room: Tensor, needed: Tensor, is_truncated: bool) -> Tensor:
    """A buffer with the rows that its steps wrote. A truncated gradient writes too few, and the rest are zeros."""
    rows = require(
        rows, (scalar.ge if is_truncated else scalar.eq)(room, needed), Fault(ValueError, _SHORTENED), room, needed
    )
    if not is_truncated:
        return rows
    sizes, pattern = [scalar.sub(room, needed), *leaves.shape_of(rows)[1:]], [False, *rows.broadcastable[1:]]
    return views.concatenate([rows, views.broadcast(leaves.constant_variable(0, rows.dtype), sizes, pattern)], 0)


@rule(Scan, takes_objects=True)
def _scan(t: Translator, node: Apply, steps: Tensor, *operands: Translation) -> list[Tensor]:
    op, info, scope, slots = node.op, node.op.info, new_scope(), itertools.count()
    # Only the operands that every step sees whole, which come last, can stay outside our graph.
    varying, invariants = operands[: len(operands) - info.n_non_seqs], operands[len(operands) - info.n_non_seqs :]
    if any(isinstance(x, Held) for x in varying) or (info.as_while and info.mit_mot_in_slices):
        raise Unsupported
    rest = iter(tensors(varying))
    steps = views.as_index(steps)
    sequences = [scope.element(sliced(next(rest), [slice(steps)])) for _ in range(info.n_seqs)]
    # A gradient's buffer is read and written at several rows. An output's has only its newest row written.
    sums = [_Window(scope, slots, next(rest), *taps) for taps in zip(info.mit_mot_in_slices, info.mit_mot_out_slices)]
    traces = [_Window(scope, slots, next(rest), taps, [0]) for taps in info.mit_sot_in_slices + info.sit_sot_in_slices]
    states = [scope.carry(next(slots), x) for x in itertools.islice(rest, info.n_untraced_sit_sot)]
    lengths = list(rest)

    rows = [[*w.carries, scope.element(sliced(w.buffer, [slice(w.width, scalar.add(steps, w.width))]))] for w in sums]
    rows += [w.carries for w in traces]
    taps = [own[k] for w, own in zip(sums + traces, rows) for k in w.reads]
    arguments = [*sequences, *taps, *states, *invariants]
    results = iter(tensors(translate_graph(t, op.inner_inputs, arguments, op.inner_outputs)))
    after = [w.written(own, results) for w, own in zip(sums + traces, rows)]
    outs = [own[0] for own in after[: len(sums)]] + [own[-1] for own in after[len(sums) :]]
    outs += itertools.islice(results, info.n_nit_sot)
    carries = [carry for w in sums + traces for carry in w.carries] + states
    nexts = [row for own in after for row in own[1:]] + list(itertools.islice(results, len(states)))
    computed = [x for x in invariants if not isinstance(x, Held) and x.owner]
    parts = LoopParts(scope, steps, carries, nexts, outs, computed)
    parts.stop, parts.name = cast(next(results), "bool") if info.as_while else None, op.name
    if is_truncated := op.truncate_gradient != -1:
        t.foreign.append(node)
    loop = parts.apply()

    histories, lasts, outputs = iter(loop.histories), iter(loop.lasts), []
    for w in sums:
        tail = [insert_axes(next(lasts), [0]) for _ in w.carries]
        beyond = sliced(w.buffer, [slice(scalar.add(steps, w.width), None)])
        outputs.append(views.concatenate([next(histories), *tail, beyond], 0))
    for w in traces:
        whole = views.concatenate([w.start, next(histories)], 0)
        outputs.append(_filling(whole, leaves.shape_of(w.buffer)[0], scalar.add(steps, w.width), is_truncated))
    outputs += [_filling(history, length, steps, is_truncated) for history, length in zip(histories, lengths)]
    return [*outputs, *loop.lasts[len(carries) - len(states) :]]
