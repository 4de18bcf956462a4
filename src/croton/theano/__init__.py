"""Importing this makes `import theano`, and each of its submodules, give Croton."""

from croton.theano.alias import install
from croton.theano.old_names import restore_old_names

__all__ = ["restore_old_names"]

install()
