"""Rules go by PyTensor's classes, some of which differ between its versions."""

import warnings
from importlib import import_module

import pytest

pytest.importorskip("nutpie", reason="needs the extra [pymc]")

import pytensor.sparse
import pytensor.tensor as pt
from pytensor.graph.op import Op
from pytensor.tensor.math import Dot

from croton.pymc import classes, translate


def test_each_class_that_is_named_by_a_path_is_there_in_its_version():
    """Each path belongs to one version or to both, so the runs with PyMC 5 and with PyMC 6 cover them all."""
    with warnings.catch_warnings(action="ignore"):
        import_module("pytensor.xtensor")
    paths = {*classes.EXPECTED, *(key for key in translate._RULES if isinstance(key, str))}
    assert len(paths) > 15
    assert [path for path in paths if classes.loaded_class(path) is classes.Absent] == []
    assert classes.loaded_class("pytensor.tensor.math.Dott") is classes.Absent


def test_rules_are_registered_for_ops():
    named = [key for key in translate._RULES if not isinstance(key, str) and key is not classes.Absent]
    assert [kind for kind in named if not issubclass(kind, Op)] == []


def test_a_class_that_only_shares_a_name_has_no_rule():
    assert translate.rule_for(Dot()) is not None
    assert translate.rule_for(pytensor.sparse.math.Dot()) is not translate.rule_for(Dot())
    assert translate.rule_for(type("Dot", (Op,), {"__module__": Dot.__module__, "perform": None})()) is None


def test_a_subclass_inherits_a_rule_unless_it_computes_something_else():
    class Renamed(Dot):
        pass

    class Doubled(Dot):
        def perform(self, node, inputs, outputs):
            outputs[0][0] = 2 * inputs[0] @ inputs[1]

    a = pt.dmatrix()
    results = pytensor.function([a], [Renamed()(a, a), Doubled()(a, a)], mode="CROTON")([[3.0]])
    assert [x.item() for x in results] == [9, 18]
    assert translate.rule_for(Renamed()) is translate.rule_for(Dot())
