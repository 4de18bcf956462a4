"""The stable logarithm of any formula, by cases on how it was made.

Note [Logarithms]
`reading` gives each value a *form*, which can build the logarithm of its size, its sign, and the form of one minus it,
none of them from the value itself, which may have overflowed, underflowed or been rounded to 1. The forms of
`leaves` gain from that. Those of `forms` and `sums` only pass the question on, and gain if an operand does. A form
that gains nothing is never used, so plain code stays as it is.

    log(1 - 0.5 * (1 + erf(x))[i])

is read as one minus a gather of a probability. The complement of a gather is a gather of the complement, and that
probability's complement is erfc(x) / 2, which has its own logarithm. The result is a gather of that.

Forms read only what variables and nodes have in common, so `grad` differentiates the same ones that the pass uses.
"""
