"""PyMC on Croton. Importing this registers the PyTensor mode "CROTON"."""

from importlib.util import find_spec

if find_spec("pymc") is None:
    raise ImportError("croton.pymc needs PyMC. Install Croton's extra [pymc], or: pip install pymc nutpie")

from croton.pymc.checking import check
from croton.pymc.compiled import CompiledModel, compile
from croton.pymc.enabling import disable, enable
from croton.pymc.profiling import profile
from croton.pymc.sampling import sample

__all__ = ["CompiledModel", "check", "compile", "disable", "enable", "profile", "sample"]
