"""Lasagne trains a convolutional net with dropout, and an LSTM on sequences of several lengths."""

import lasagne
import numpy as np
import theano
import theano.tensor as T
from lasagne import layers

rng = np.random.RandomState(0)
lasagne.random.set_rng(np.random.RandomState(1))
softmax = lasagne.nonlinearities.softmax


def train(name, network, inputs, arrays, labels, update, epochs):
    """Train on all but the last 100 cases, and test on those."""
    targets = T.ivector("targets")
    loss = lasagne.objectives.categorical_crossentropy(layers.get_output(network), targets).mean()
    loss += 1e-4 * lasagne.regularization.regularize_network_params(network, lasagne.regularization.l2)
    step = theano.function(
        [*inputs, targets], loss, updates=update(loss, layers.get_all_params(network, trainable=True))
    )
    predict = theano.function(inputs, layers.get_output(network, deterministic=True))
    for _ in range(epochs):
        for start in range(0, len(labels) - 100, 50):
            step(*[array[start : start + 50] for array in (*arrays, labels)])
    accuracy = np.mean(predict(*[array[-100:] for array in arrays]).argmax(1) == labels[-100:])
    assert accuracy > 0.9, (name, accuracy)
    print(name, "learns: accuracy", accuracy)
    return predict


# Is the bright line across or down?
labels, images = rng.randint(2, size=500).astype("int32"), rng.normal(0, 0.3, (500, 1, 12, 12)).astype("float32")
for image, label in zip(images[:, 0], labels):
    (image.T if label else image)[rng.randint(2, 10)] += 1.5
x = T.tensor4("x")
net = layers.Conv2DLayer(layers.InputLayer((None, 1, 12, 12), x), 6, (3, 3), pad="same")
net = layers.Conv2DLayer(layers.MaxPool2DLayer(net, (2, 2)), 8, (3, 3))
net = layers.DenseLayer(layers.dropout(layers.DenseLayer(net, 32), 0.3), 2, nonlinearity=softmax)
train("the convolutional net", net, [x], [images], labels, lambda *a: lasagne.updates.nesterov_momentum(*a, 0.02), 8)
noisy = theano.function([x], layers.get_output(net))
assert not np.array_equal(noisy(images[:5]), noisy(images[:5]))

# Is the sum of the unmasked steps positive?
sequences = rng.normal(size=(700, 10, 1)).astype("float32")
masks = (np.arange(10) < rng.randint(2, 11, (700, 1))).astype("float32")
labels = ((sequences[:, :, 0] * masks).sum(1) > 0).astype("int32")
x, mask = T.tensor3("x"), T.matrix("mask")
mask_layer = layers.InputLayer((None, 10), mask)
net = layers.LSTMLayer(layers.InputLayer((None, 10, 1), x), 12, mask_input=mask_layer, grad_clipping=5)
net = layers.DenseLayer(layers.SliceLayer(net, -1, 1), 2, nonlinearity=softmax)
predict = train("the LSTM", net, [x, mask], [sequences, masks], labels, lambda *a: lasagne.updates.adam(*a, 0.02), 15)
np.testing.assert_array_equal(predict(sequences, masks), predict(sequences + 9 * (1 - masks[:, :, None]), masks))
