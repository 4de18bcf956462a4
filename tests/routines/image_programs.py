"""Programs on images. Run by Theano 1.0.5, this file prints what `theano_images.json` holds."""

import numpy as np


def programs(T, conv, pool, bn, signal_conv, disconnected_grad):
    """By name, a formula and the shapes of its arguments."""
    image, filters, volume = (2, 4, 7, 6), (6, 4, 3, 2), (2, 2, 5, 4, 6)

    def conv2d(**options):
        return lambda x, w: T.nnet.conv2d(x, w, **options)

    def normalised(axes, shape):
        def formula(x, gamma, beta):
            running = [np.full(shape, level) for level in (2.0, 3.0)]
            results = bn.batch_normalization_train(x, gamma, beta, axes, 0.01, 0.3, *running)
            results = [results[0], *map(disconnected_grad, results[1:])]  # Theano drops their gradients
            return T.concatenate([result.flatten() for result in results])

        return formula

    found = {f"border {mode}": (conv2d(border_mode=mode), image, filters) for mode in ("valid", "half", "full", 2)}
    found = {
        **found,
        "uneven border": (conv2d(border_mode=((1, 2), 0), subsample=(2, 3), filter_flip=False), image, filters),
        "dilated": (conv2d(border_mode="half", filter_dilation=(2, 3), subsample=(1, 2)), image, filters),
        "groups": (conv2d(num_groups=2, border_mode=(1, 0)), image, (6, 2, 3, 2)),
        "conv3d": (lambda x, w: T.nnet.conv3d(x, w, border_mode="half", subsample=(2, 1, 2)), volume, (3, 2, 2, 3, 2)),
        "transposed": (
            lambda g, w: T.nnet.conv2d_transpose(g, w, (None, 4, 8, 6), None, "half", (2, 2)), (2, 6, 4, 4), filters
        ),
        "grad weights": (
            lambda x, g: conv.AbstractConv2d_gradWeights(border_mode="full", subsample=(2, 2))(x, g, (3, 2)),
            image, (2, 3, 5, 4),
        ),
        "separable": (lambda x, d, p: conv.separable_conv2d(x, d, p, 4), image, (8, 1, 2, 2), (3, 8, 1, 1)),
        "causal": (lambda x, w: conv.causal_conv1d(x, w, (3, 2, 3), filter_dilation=2), (2, 2, 9), (3, 2, 3)),
        "signal": (lambda x, w: signal_conv.conv2d(x, w, border_mode="full"), (2, 5, 4), (2, 3)),
        "pool3d": (lambda x: pool.pool_3d(x, (2, 3, 2), True, (2, 1, 3), (1, 1, 0)), volume),
        "spatial": (normalised("spatial", 4), image, (4,), (4,)),
        "per-activation": (normalised("per-activation", 3), (5, 3), (3,), (3,)),
        "kept axes": (normalised((0, 2), (1, 2, 1)), (3, 2, 4), (1, 2, 1), (1, 2, 1)),
        "inference": (lambda x, a, b: bn.batch_normalization_test(x, a, b, a + b, a**2, "spatial"), image, (4,), (4,)),
    }  # fmt: skip
    for ratio in (2, 3, 4):
        found[f"upsampled {ratio}"] = (lambda x, ratio=ratio: conv.bilinear_upsampling(x, ratio), (1, 2, 3, 4))
    for mode in ("max", "sum", "average_inc_pad", "average_exc_pad"):
        for options in (
            ((2, 4), False, None),
            ((3, 2), False, (2, 3)),
            ((9, 1), False, (1, 4)),
            ((3, 2), True, (2, 1)),
        ):
            found[f"{mode} {options}"] = (lambda x, o=options, m=mode: pool.pool_2d(x, *o, mode=m), (2, 7, 6))
        if mode != "average_exc_pad":  # Theano has no gradient for it
            found[f"{mode} padded"] = (lambda x, m=mode: pool.pool_2d(x, (3, 3), True, (2, 2), (1, 2), m), image)
    return found


def summary(library, T, formula, *shapes):
    """The result's shape, and weighted sums of it and of each gradient."""
    rng = np.random.RandomState(0)
    inputs = [T.TensorType("float64", [False] * len(shape))() for shape in shapes]
    result = formula(*inputs)
    outputs = [result, *library.grad(T.sin(result).sum(), inputs)]
    arrays = library.function(inputs, outputs)(*[rng.normal(size=shape) for shape in shapes])
    return [*arrays[0].shape, *(float(np.sum(x * rng.normal(size=x.shape))) for x in arrays)]


if __name__ == "__main__":
    import json

    import theano
    from theano.tensor import nnet
    from theano.tensor.signal import conv, pool

    cases = programs(theano.tensor, nnet.abstract_conv, pool, nnet.bn, conv, theano.gradient.disconnected_grad)
    lines = [f'"{name}": {json.dumps(summary(theano, theano.tensor, *case))}' for name, case in cases.items()]
    print("{\n" + ",\n".join(lines) + "\n}")
