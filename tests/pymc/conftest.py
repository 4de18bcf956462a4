from importlib.util import find_spec

import pytest


@pytest.fixture(autouse=True)
def _without_numba_or_a_c_compiler():
    """PyTensor's Python mode is the reference, and anything that PyMC compiles for itself goes to Croton."""
    if find_spec("pytensor") is None or find_spec("nutpie") is None:
        yield
        return
    import pytensor

    import croton.pymc

    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        croton.pymc.enable()
        yield
        croton.pymc.disable()
