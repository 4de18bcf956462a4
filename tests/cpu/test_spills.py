import pytest

from croton.backends.cpu.llvm import jit
from croton.backends.cpu.llvm.writer import Function, Module


@pytest.mark.parametrize("name", ["avx2", "avx512", "windows"])
def test_spilled_vectors_never_straddle_a_page(name):
    module = Module(jit.MACHINES[name])
    width = module.machine.vector_bytes
    f = Function(module, "float32", [("float32", width // 4)], width // 4)
    kept = f.parameters[0]
    f.call("overwrites_registers", "void", [])
    f.ret(kept + kept)
    module.define("spills", f)
    assembly = jit.compile_object(module.text(), module.machine, assembly=True).decode()
    assert f"$-{width}, %rsp" in assembly and "vmovups" not in assembly
