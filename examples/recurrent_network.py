"""Train a recurrent network, written with `scan`, to repeat what it saw three steps ago."""

import numpy as np

import croton
import croton.tensor as T

SYMBOLS, HIDDEN, DELAY = 8, 32, 3
rng = np.random.default_rng(0)
embedding, recurrent, readout = params = [
    croton.shared(rng.normal(0, 0.15, shape).astype("float32"))
    for shape in [(SYMBOLS, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, SYMBOLS)]
]

text = T.lmatrix("text")  # time by batch
states, _ = croton.scan(
    lambda symbols, state: T.tanh(embedding[symbols] + T.dot(state, recurrent)),
    sequences=text,
    outputs_info=T.zeros((text.shape[1], HIDDEN), "float32"),
)
chances = T.nnet.softmax(T.dot(states[DELAY:].reshape((-1, HIDDEN)), readout))
targets = text[:-DELAY].flatten()
loss = T.nnet.categorical_crossentropy(chances, targets).mean()

updates = [(p, p - 0.5 * g) for p, g in zip(params, croton.grad(loss, params))]
train = croton.function([text], loss, updates=updates)
accuracy = croton.function([text], T.eq(chances.argmax(axis=1), targets).mean())

for step in range(501):
    value = train(rng.integers(0, SYMBOLS, (20, 32)))
    if step % 100 == 0:
        print(f"step {step}: loss {value:.3f}")

# The same compiled function serves any length and any batch.
print(f"accuracy on longer texts: {accuracy(rng.integers(0, SYMBOLS, (200, 5))):.3f}")
