"""How Lasagne's development version, which is not on PyPI, uses Theano."""

import numpy as np
import pytest
import theano
import theano.tensor as T
from scipy.signal import convolve2d, correlate2d

rng = np.random.RandomState(0)
IMAGES, FILTERS = rng.randn(2, 1, 7, 7), rng.randn(1, 3, 3, 3)
x = T.tensor4("x")


def test_batch_normalisation_keeps_its_averages_only_while_training():
    mean, inverse, gain = (theano.shared(np.full(3, start)) for start in (0.0, 1.0, 1.0))
    axes, pattern = (0, 2, 3), ["x", 0, "x", "x"]
    batch = [x.mean(axes), T.inv(T.sqrt(x.var(axes) + 1e-4))]
    for k, average in enumerate((mean, inverse)):
        running = theano.clone(average, share_inputs=False)
        running.default_update = 0.9 * running + 0.1 * batch[k]
        batch[k] += 0 * running

    def normalised(centre, scale):
        return (x - centre.dimshuffle(pattern)) * (gain * scale).dimshuffle(pattern)

    loss = (normalised(*batch) ** 2).mean()
    train = theano.function([x], loss, updates={gain: gain - 0.1 * theano.grad(loss, gain)})
    predict, data = theano.function([x], normalised(mean, inverse)), 2 + 3 * rng.randn(8, 3, 2, 2)
    np.testing.assert_allclose([train(data), train(data)], [1, (1 - 0.2 / 3) ** 2], rtol=1e-3)
    centre, scale = 0.19 * data.mean(axes), 0.81 + 0.19 / np.sqrt(data.var(axes) + 1e-4)
    np.testing.assert_allclose(
        predict(data), (data - centre[:, None, None]) * (gain.get_value() * scale)[:, None, None]
    )
    np.testing.assert_allclose([mean.get_value(), inverse.get_value()], [centre, scale])


def test_parameters_are_found_inside_expressions():
    a, b = theano.shared(np.ones((1, 2)), broadcastable=(True, False)), theano.shared(np.ones(2))
    leaves = theano.gof.graph.inputs(reversed([T.exp(a) * 2, a + b]))
    assert [leaf for leaf in leaves if isinstance(leaf, theano.compile.SharedVariable)] == [a, b]


def test_a_transposed_convolution_by_the_gradient_op():
    op = T.nnet.abstract_conv.AbstractConv2d_gradInputs(
        imshp=(None, 3, None, None), kshp=FILTERS.shape, subsample=(1, 1), border_mode=(0, 0), filter_flip=False
    )
    filters = theano.shared(FILTERS)
    got = op(filters, x, (x.shape[2] + 2, x.shape[3] + 2)).eval({x: IMAGES})
    np.testing.assert_allclose(got, [[convolve2d(image[0], kernel) for kernel in FILTERS[0]] for image in IMAGES])
    theano.gradient.verify_grad(lambda w, images: op(w, images, (9, 9)), [FILTERS, IMAGES], rng=rng)


def test_a_dilated_convolution_by_the_other_gradient_op():
    op = T.nnet.abstract_conv.AbstractConv2d_gradWeights(
        imshp=(1, None, 7, 7), kshp=(3, None, 3, 3), subsample=(2, 2), border_mode="valid", filter_flip=False
    )
    got = op(x.transpose(1, 0, 2, 3), theano.shared(FILTERS), (3, 3)).transpose(1, 0, 2, 3).eval({x: IMAGES})
    spread = np.zeros((3, 5, 5))
    spread[:, ::2, ::2] = FILTERS[0]
    np.testing.assert_allclose(got, [[correlate2d(image[0], kernel, "valid") for kernel in spread] for image in IMAGES])


@pytest.mark.parametrize("names", [("ws", "stride", "pad"), ("ds", "st", "padding")])
def test_pooling_by_either_set_of_keywords(names):
    options = dict(zip(names, [(2, 2), (3, 3), (0, 0)]))
    got = T.signal.pool.pool_2d(x, ignore_border=True, mode="average_exc_pad", **options).eval({x: IMAGES})
    np.testing.assert_allclose(got, IMAGES[..., :6, :6].reshape(2, 1, 2, 3, 2, 3)[..., :2, :, :2].mean((3, 5)))


def test_top_k_accuracy_and_the_hinge_loss_index_with_lists_and_nonzero():
    scores, labels = T.constant([[0.1, 0.5, 0.4], [0.6, 0.3, 0.1]]), T.constant([2, 2])
    top = T.argsort(scores, axis=-1)[[slice(None), slice(-2, None)]]
    assert list(T.any(T.eq(top, T.shape_padaxis(labels, axis=-1)), axis=-1).eval()) == [True, False]
    others = scores[(1 - T.extra_ops.to_one_hot(labels, 3)).nonzero()]
    assert list(T.max(T.reshape(others, (-1, 2)), axis=1).eval()) == [0.5, 0.6]
