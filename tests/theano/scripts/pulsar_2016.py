# ruff: noqa
"""A pulsar's light curves, as three functions, in the style of 2016."""

from __future__ import division, print_function

import collections
import time

import numpy as np
import theano
import theano.tensor as tt
from theano.sandbox.rng_mrg import MRG_RandomStreams as RandomStreams
from theano.tensor.extra_ops import repeat

NToAs, NBins, Period, Width = np.int(20), np.int(64), np.float(0.5), 0.02
toFloat = np.cast[theano.config.floatX]

FlatTimes = theano.shared(toFloat(np.tile(np.linspace(0, Period, NBins), NToAs)))
FlatData = theano.shared(toFloat(np.zeros(NToAs * NBins)))

amps, offs, sigs = tt.vector("amps"), tt.vector("offs"), tt.vector("sigs")
phase = tt.scalar("phase")

x = (FlatTimes - phase + Period / 2) % Period - Period / 2
s = repeat(amps, NBins) * tt.exp(-0.5 * x**2 / Width**2) + repeat(offs, NBins)
like = 0.5 * tt.sum(((FlatData - s) / repeat(sigs, NBins)) ** 2) + 0.5 * tt.sum(NBins * tt.log(sigs**2))

getS = theano.function([phase, amps, offs], s)
getL = theano.function([phase, amps, offs, sigs], like)
getG = theano.function([phase, amps, offs, sigs], tt.grad(like, [phase, amps, offs, sigs]))

srng = RandomStreams(189)
getNoise = theano.function([], srng.normal(size=(NToAs * NBins,), avg=0.0, std=0.1, dtype=theano.config.floatX))

truth = [toFloat(0.2), toFloat(np.linspace(1, 2, NToAs)), toFloat(np.zeros(NToAs)), toFloat(np.ones(NToAs) * 0.1)]
FlatData.set_value(getS(*truth[:3]) + getNoise())

start, best = time.clock(), (np.Inf, None)
for trial in np.linspace(0.1, 0.3, 21):
    best = min(best, (float(getL(toFloat(trial), *truth[1:])), trial))
grads = getG(*truth)
assert isinstance(grads, collections.Iterable) and time.clock() >= start

print("noise", *getNoise()[:2])
print("phase", best[1])
print("like", best[0])
print("grad", *[np.sum(g) for g in grads])
