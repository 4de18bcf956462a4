"""The PyTensor mode "CROTON"."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import pytensor
from pytensor.compile import mode as modes
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import ComputeMapType, StorageCellType, StorageMapType
from pytensor.graph.rewriting.basic import GraphRewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.link.basic import JITLinker

from croton.compile import function
from croton.graph.origins import attributed_to, current_origin
from croton.graph.traverse import toposort
from croton.ops.draws import ForeignState
from croton.pymc import rules  # noqa: F401
from croton.pymc.adjoints import operands_of
from croton.pymc.foreign import (
    Held,
    is_generator,
    is_numeric,
    python_ops,
    static_shape,
    tensors,
    type_for,
    with_objects,
)
from croton.pymc.generators import advancing
from croton.pymc.sparse_inputs import by_parts, has_parts
from croton.pymc.steady import with_steady_data
from croton.pymc.takeover import translate_graph
from croton.pymc.translate import Translator, with_sizes
from croton.tensor.conversion import Tensor

_CHECKS_BY_TAG = {"local_check_parameter_to_ninf_switch": "-inf", "local_remove_check_parameter": "ignore"}


class WithChecks(ViewOp):  # type: ignore[misc]
    """Its operand. It tells the linker what the graph's parameter checks do, and stays when the graph is copied."""

    __props__ = ("checks",)

    def __init__(self, checks: str) -> None:
        self.checks = checks


class MarkChecks(GraphRewriter):  # type: ignore[misc]
    """`pm.compile` names a rewrite for parameter checks, which is part of a pass that we skip. Note which it named."""

    def apply(self, fgraph: FunctionGraph) -> None:
        tags = getattr(getattr(pytensor.config.mode, "provided_optimizer", None), "include", ())
        for tag, checks in _CHECKS_BY_TAG.items():
            if tag in tags and fgraph.outputs:
                client = fgraph.get_output_client(0)
                fgraph.change_node_input(*client, WithChecks(checks)(fgraph.outputs[0]), reason="croton", check=False)


def compile_graph(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    checks: str = "raise",
    *,
    name: str | None = None,
    mode: str | None = None,
    device: str | None = None,
    updates: Mapping[int, Variable] = {},
    given: Mapping[Variable, Tensor] = {},
) -> Callable[..., list[Any]]:
    """PyTensor's variables as a callable, which takes and gives their kinds of value.

    `updates` has, for some results that are generators, an input that they may be written into. `given` has what stands
    for variables that are not among the inputs.
    """
    if any(map(has_parts, inputs)):
        again = partial(compile_graph, checks=checks, name=name, mode=mode, device=device, updates=updates, given=given)
        return by_parts(again, inputs, outputs)

    def compiled(draws_natively: bool) -> Callable[..., list[object]]:
        translator = Translator({}, checks)
        translator.draws_natively = draws_natively
        arguments = [type_for(x)(x.name or ("generator" if is_generator(x) else None)) for x in inputs]
        sized = [with_sizes(argument, static_shape(x)) for x, argument in zip(inputs, arguments)]
        results = translate_graph(translator, [*inputs, *given], [*sized, *given.values()], outputs)
        held = {k: x for k, x in enumerate(results) if isinstance(x, Held)}
        kept = [k for k in range(len(results)) if k not in held]
        ours = tensors(results[k] for k in kept)
        flat = function(arguments, ours, mode, name=name, on_unused_input="ignore", device=device)
        own_updates = {place: inputs.index(updates[k]) for place, k in enumerate(kept) if k in updates}
        has_objects_inside = any(op.carries_objects for op in python_ops(ours))
        call = _with_edge(flat.__call__, inputs, [outputs[k] for k in kept], own_updates, has_objects_inside)
        return (lambda *values: _with_held(call(*values), held)) if held else call

    call = compiled(True)
    if not any(map(is_generator, toposort(outputs, operands_of))):
        return call

    def for_any_generator(*values: object) -> list[object]:
        """See Note [Generators travel by value]."""
        nonlocal call
        try:
            return call(*values)
        except ForeignState:
            with attributed_to(origin):
                call = compiled(False)
        return call(*values)

    origin = current_origin()
    return for_any_generator


def _with_edge(
    call: Callable[..., list[Any]],
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    updates: Mapping[int, int],
    has_objects_inside: bool,
) -> Callable[..., list[object]]:
    """`call`, behind as little conversion of values as will do."""
    general = with_objects(call, inputs, outputs, updates)
    others = [x for k, x in enumerate(inputs) if k not in updates.values()]
    others += [x for k, x in enumerate(outputs) if k not in updates]
    if has_objects_inside or not all(map(is_numeric, others)):
        return general
    return advancing(call, general, updates) if updates else call


def _with_held(results: list[object], held: dict[int, Held]) -> list[object]:
    for position, x in held.items():
        results.insert(position, x.value)
    return results


class CrotonLinker(JITLinker):  # type: ignore[misc]
    """Compiles a whole graph to one native call. Our own passes simplify it, so it asks for none of PyTensor's."""

    required_rewrites = ()
    # These do harm or make Ops that only other back ends have, even if the user asks for "fast_run".
    incompatible_rewrites = (
        "cxx_only", "BlasOpt", "fusion", "inplace", "local_careduce_fusion", "minimum_compile", "random_make_inplace",
        "scan", "local_uint_constant_indices",
    )  # fmt: skip

    def fgraph_convert(self, fgraph: FunctionGraph, **_: object) -> FunctionGraph:
        return fgraph

    def jit_compile(self, fgraph: FunctionGraph) -> Callable[..., list[object]]:
        checks = next((node.op.checks for node in fgraph.apply_nodes if type(node.op) is WithChecks), "raise")
        updates = {
            result: fgraph.inputs[position]
            for result, position in (fgraph.update_mapping or {}).items()
            if result < len(fgraph.outputs)
            and is_generator(x := fgraph.inputs[position])
            and isinstance(x, SharedVariable)
        }
        compile_ = partial(compile_graph, checks=checks, name=getattr(fgraph, "name", None), updates=updates)
        return with_steady_data(lambda inputs, given: compile_(inputs, fgraph.outputs, given=given), fgraph)

    def create_thunk_inputs(self, storage_map: StorageMapType) -> list[StorageCellType]:
        return [storage_map[x] for x in self.fgraph.inputs]

    def create_jitable_thunk(
        self,
        compute_map: ComputeMapType,
        order: list[Apply],
        input_storage: list[StorageCellType],
        output_storage: list[StorageCellType],
        storage_map: StorageMapType,
    ) -> tuple[list[Callable[[], list[object]]], list[Apply], Callable[..., list[object]]]:
        """PyTensor's thunk hands its results straight back, and leaves errors as they are, with the user's line."""
        call, cells, content = self.jit_compile(self.fgraph), self.create_thunk_inputs(storage_map), itemgetter(0)

        def thunk() -> list[object]:
            return call(*map(content, cells))

        vars(thunk).update(inputs=cells, outputs=output_storage, lazy=False, need_update_inputs=True)
        return [thunk], order[-1:], call


MODE = modes.Mode(CrotonLinker(), RewriteDatabaseQuery(include=[], extra_rewrites=[(MarkChecks(), 200)]))
modes.register_linker("croton", CrotonLinker())
modes.register_mode("CROTON", MODE)
