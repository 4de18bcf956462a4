# ruff: noqa
"""A costly branch behind a shared switch, in the style of 2016."""

from __future__ import print_function

import os

os.environ["THEANO_FLAGS"] = os.environ.get("THEANO_FLAGS", "") + (
    ",optimizer=fast_run,floatX=float32,linker=cvm,allow_gc=False,,lib.cnmem=0.3,profile=true"
)

import numpy as np
import theano as th

T = th.tensor
gate = th.shared(np.cast["int32"](0), name="gate")
W = th.shared(np.eye(4, dtype=th.config.floatX) * 2, name="W")
x = T.matrix("x")

costly = th.printing.Print("costly", attrs=["shape"])(T.dot(x, W))
y = th.ifelse.ifelse(T.gt(gate, 0), costly, x - 1)
f = th.function([x], y.sum(), name="gated")

for value in (0, 1, 0):
    gate.set_value(np.int32(value))
    result = f(np.ones((3, 4), dtype=np.float32))
    print("gate", value, "gives", np.float(result), result.dtype)
