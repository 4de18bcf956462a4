"""Keras fits a dense, a convolutional and a recurrent model on its Theano back end."""

import numpy as np

np.random.seed(0)

import keras  # noqa: E402
from keras import layers  # noqa: E402

assert keras.backend.backend() == "theano"
rng = np.random.RandomState(0)


def fit(name, stack, optimizer, loss, x, y, epochs):
    model = keras.Sequential(stack)
    model.compile(optimizer, loss)
    model.fit(x[:-100], y[:-100], batch_size=32, epochs=epochs, validation_split=0.1, verbose=0)
    predicted = model.predict_classes(x[-100:]).ravel()
    accuracy = np.mean(predicted == (y[-100:].argmax(1) if y.ndim == 2 else y[-100:]))
    assert accuracy > 0.9 and model.evaluate(x[-100:], y[-100:], verbose=0) < 0.4, (name, accuracy)
    print(name, "learns: accuracy", accuracy)


points = rng.normal(size=(900, 2))
stack = [
    layers.Dense(32, activation="relu", input_shape=(2,)),
    layers.BatchNormalization(momentum=0.8),
    layers.Dropout(0.1),
    layers.Dense(1, activation="sigmoid"),
]
fit("the dense model", stack, keras.optimizers.Adam(0.005), "binary_crossentropy", points, points.prod(1) > 0, 25)

labels, images = rng.randint(2, size=500), rng.normal(0, 0.3, (500, 12, 12, 1))
for image, label in zip(images[..., 0], labels):
    (image.T if label else image)[rng.randint(2, 10)] += 1.5
stack = [
    layers.Conv2D(6, 3, padding="same", activation="relu", input_shape=(12, 12, 1)),
    layers.MaxPooling2D(),
    layers.BatchNormalization(momentum=0.8),
    layers.Conv2DTranspose(4, 3, strides=2, activation="relu"),
    layers.AveragePooling2D(),
    layers.Flatten(),
    layers.Dense(2, activation="softmax"),
]
fit("the convolutional model", stack, "rmsprop", "categorical_crossentropy", images, np.eye(2)[labels], 8)

# Are there more ones than twos? Zero is padding.
words = rng.randint(1, 3, (700, 9)) * (np.arange(9) < rng.choice([3, 5, 7, 9], (700, 1)))
stack = [
    layers.Embedding(3, 4, mask_zero=True),
    layers.Bidirectional(layers.GRU(6, return_sequences=True)),
    layers.LSTM(8),
    layers.Dense(2, activation="softmax"),
]
labels = ((words == 1).sum(1) > (words == 2).sum(1)).astype("int32")
fit("the recurrent model", stack, keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy", words, labels, 6)
