"""Pickling and deep-copying a graph of any depth.

A variable's state opens with its ancestors, oldest first, so each of them finds its inputs already written.
"""

from __future__ import annotations

import threading
import weakref
from typing import Any

from croton.graph.traverse import toposort
from croton.graph.variables import Variable
from croton.tensor.written import written_inputs


class _Ancestors(list[Variable]):
    def __reduce__(self) -> tuple[Any, ...]:
        return list, (), None, iter(self)


# A pickler keeps all that it has written alive, so each entry lasts just as long as the pickler that made it.
_begun: weakref.WeakValueDictionary[tuple[int, int], _Ancestors] = weakref.WeakValueDictionary()


def unwritten_ancestors(variable: Variable) -> list[Variable]:
    thread = threading.get_ident()
    order = toposort([variable], lambda x: [y for y in written_inputs(x) if (thread, id(y)) not in _begun])
    ancestors = _begun[thread, id(variable)] = _Ancestors(order[:-1])
    return ancestors
