"""`theano.compat`, which smoothed over Python 2."""

from collections import OrderedDict, defaultdict

__all__ = ["PY3", "OrderedDict", "defaultdict", "imap", "izip"]

PY3, izip, imap = True, zip, map
