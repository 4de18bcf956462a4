"""A convolutional network, against the Theano 1.0 API and by hand in JAX. See `workloads` for the conventions."""

from importlib import import_module

import numpy as np

f32 = np.float32
SHAPES = [(20, 1, 5, 5), (20,), (50, 20, 5, 5), (50,), (800, 500), (500,), (500, 10), (10,)]


def _data(scale):
    rng = np.random.default_rng(8)
    params = [(rng.normal(size=shape) * 0.05).astype(f32) for shape in SHAPES]
    return params, [rng.normal(size=(64 * scale, 1, 28, 28)).astype(f32), rng.integers(0, 10, 64 * scale)]


def lenet_train(th, T, scale=1):
    """One SGD step of LeNet on 28 x 28 images at batch 64: two convolutions with pooling, then two dense layers."""
    pool_2d = import_module(T.__name__ + ".signal.pool").pool_2d
    values, args = _data(scale)
    params = [th.shared(value) for value in values]
    x, y = T.ftensor4("x"), T.lvector("y")
    hidden = x
    for filters, bias in (params[0:2], params[2:4]):
        pooled = pool_2d(T.nnet.conv2d(hidden, filters), (2, 2), ignore_border=True)
        hidden = T.tanh(pooled + bias.dimshuffle("x", 0, "x", "x"))
    logits = T.dot(T.tanh(T.dot(hidden.flatten(2), params[4]) + params[5]), params[6]) + params[7]
    loss = -T.mean(T.log(T.nnet.softmax(logits))[T.arange(y.shape[0]), y])
    updates = [(p, p - f32(0.01) * g) for p, g in zip(params, th.grad(loss, params))]
    return [x, y], [loss], updates, args


def lenet_train_jax(scale=1):
    """The same step as a function of (params, x, y) that gives the loss and the new params, and its arguments."""
    import jax
    import jax.numpy as jnp

    def loss(p, x, y):
        hidden = x.transpose(0, 2, 3, 1)  # XLA convolves fastest with the channels last
        for filters, bias in (p[0:2], p[2:4]):
            layout = "NHWC", "OIHW", "NHWC"
            maps = jax.lax.conv_general_dilated(hidden, filters[..., ::-1, ::-1], (1, 1), "VALID", None, None, layout)
            n, rows, columns, features = maps.shape
            hidden = jnp.tanh(maps.reshape(n, rows // 2, 2, columns // 2, 2, features).max((2, 4)) + bias)
        flat = hidden.transpose(0, 3, 1, 2).reshape(len(y), -1)
        logits = jnp.tanh(flat @ p[4] + p[5]) @ p[6] + p[7]
        return -jnp.mean(jax.nn.log_softmax(logits)[jnp.arange(len(y)), y])

    def step(p, x, y):
        value, slopes = jax.value_and_grad(loss)(p, x, y)
        return value, [w - f32(0.01) * g for w, g in zip(p, slopes)]

    params, args = _data(scale)
    return step, [params, *args]
