"""PyMC on Croton. Importing this registers the PyTensor mode "CROTON"."""

from importlib.util import find_spec

if find_spec("pymc") is None:
    raise ImportError("croton.pymc needs PyMC. Install Croton's extra [pymc], or: pip install pymc nutpie")

import pytensor

from croton.pymc.linker import MODE as _MODE
from croton.pymc.profiling import profile
from croton.pymc.sampling import sample

__all__ = ["enable", "profile", "sample"]


def enable() -> None:
    """Make "CROTON" PyTensor's default mode, so that Croton compiles all that PyMC asks for from now on."""
    pytensor.config.mode = _MODE
