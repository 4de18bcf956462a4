"""The wide set: ordinary programs from many fields, each written once for Croton and JAX.

A program takes a library's array functions (`xp`) and `scale`, which multiplies a size and may be a fraction. Its data
are all arguments, of which Croton is told the dtypes and ranks, and not the sizes.
The worker imports this file on Python 3.8 too.
"""

from collections.abc import Callable
from math import ceil
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

f32 = np.float32
SPELT_ALIKE = ("concatenate", "diag", "exp", "log", "matmul", "maximum", "sin", "sort", "sqrt", "tanh")


class Program(NamedTuple):
    function: Callable
    args: list
    parameters: int = 0  # the gradient is wanted for this many of the first arguments


def _normal(*shapes, sd=1.0, dtype=np.float64):
    rng = np.random.default_rng(0)
    return [rng.normal(0, sd, shape).astype(dtype) for shape in shapes]


def _below(limit, count, seed=0):
    return np.random.default_rng(seed).integers(limit, size=count)


def nbody(xp, scale):
    """Astrophysics: the softened potential between all pairs of 500 bodies."""
    bodies = ceil(500 * scale)

    def potential(position, mass):
        gap = position[:, None, :] - position[None, :, :]
        return (mass[:, None] * mass[None, :] / xp.sqrt((gap * gap).sum(2) + 0.01)).sum()

    return Program(potential, _normal((bodies, 3), bodies), 1)


def softmax_regression(xp, scale):
    """Classification: the cross-entropy of 20,000 cases, with 8 features and 3 classes."""
    cases = ceil(20_000 * scale)

    def cross_entropy(weights, features, labels):
        scores = features @ weights
        return (xp.logsumexp(scores, axis=1) - scores[np.arange(cases), labels]).sum()

    return Program(cross_entropy, [*_normal((8, 3), (cases, 8)), _below(3, cases)], 1)


def gaussian_mixture(xp, scale):
    """Clustering: 5,000 points in 4 dimensions, under 10 Gaussians with full precision matrices."""

    def log_density(log_weights, centres, precision_roots, points):
        whitened = xp.matmul(points[None] - centres[:, None, :], precision_roots)
        return xp.logsumexp(log_weights[:, None] - 0.5 * (whitened * whitened).sum(2), axis=0).sum()

    return Program(log_density, _normal(10, (10, 4), (10, 4, 4), (ceil(5000 * scale), 4)), 3)


def hidden_markov(xp, scale):
    """Sequence analysis: the forward algorithm in logarithms, for 5 states and 2,000 observations."""

    def log_likelihood(transitions, means, seen):
        def step(emission, belief):
            return [xp.logsumexp(belief[:, None] + transitions, axis=0) + emission]

        emissions = -0.5 * (seen[:, None] - means) ** 2
        (belief,) = xp.last_states(step, [emissions[0]], [emissions[1:]])
        return xp.logsumexp(belief)

    return Program(log_likelihood, _normal((5, 5), 5, ceil(2000 * scale)), 2)


def wave_inversion(xp, scale):
    """Seismology: the misfit of a wave on 1,000 points after 300 steps, as a function of the medium."""
    points = ceil(1000 * scale)

    def misfit(medium, start, seen):
        def step(now, before):
            curvature = now[2:] - 2 * now[1:-1] + now[:-2]
            interior = 2 * now[1:-1] - before[1:-1] + 0.2 * xp.sigmoid(medium) * curvature
            return [xp.replace(now, slice(1, -1), interior), now * 1.0]

        end, _ = xp.last_states(step, [start, start * 0.9], steps=300)
        return ((end - seen) ** 2).sum()

    return Program(misfit, _normal(points - 2, points, points), 1)


def factorisation(xp, scale):
    """Recommendation: 100,000 ratings as products of a user's and an item's 16 factors."""
    count = ceil(100_000 * scale)

    def squared_error(user_factors, item_factors, ratings, users, items):
        return (((user_factors[users] * item_factors[items]).sum(1) - ratings) ** 2).sum()

    reals = _normal((2000, 16), (1000, 16), count, dtype=f32)
    return Program(squared_error, [*reals, _below(2000, count), _below(1000, count, seed=1)], 2)


def gaussian_process(xp, scale):
    """Spatial statistics: the marginal likelihood of 300 points, under a squared-exponential kernel with noise."""
    points = ceil(300 * scale)

    def surprise(logs, places, seen):
        signal = xp.exp(logs[0] - (places[:, None] - places[None]) ** 2 * xp.exp(logs[1]))
        root = xp.cholesky(signal + xp.exp(logs[2]) * np.eye(points))
        return (xp.solve_lower(root, seen) ** 2).sum() / 2 + xp.log(xp.diag(root)).sum()

    return Program(surprise, _normal(3, points, points), 1)


def small_choleskys(xp, scale):
    """Tracking: the log-determinants of 5,000 covariance matrices of 3 x 3."""

    def log_volume(factors):
        roots = xp.cholesky(xp.matmul(factors, factors.swapaxes(1, 2)) + np.eye(3))
        return xp.log(roots[:, 0, 0] * roots[:, 1, 1] * roots[:, 2, 2]).sum()

    return Program(log_volume, _normal((ceil(5000 * scale), 3, 3)), 1)


def observed_information(xp, scale):
    """Epidemiology: the Hessian of a Poisson regression with 2,000 cases and 30 coefficients."""
    cases = ceil(2000 * scale)

    def information(coefficients, features, counts):
        return xp.hessian(lambda b: (xp.exp(features @ b) - counts * (features @ b)).sum(), coefficients)

    return Program(information, _normal(30, (cases, 30), cases, sd=0.2))


def curve_jacobian(xp, scale):
    """Curve fitting: the Jacobian of a damped oscillation at 2,000 times, by its 5 parameters."""

    def sensitivities(parameters, times):
        return xp.jacobian(lambda p: p[0] * xp.exp(-p[1] * times) * xp.sin(p[2] * times + p[3]) + p[4], parameters)

    return Program(sensitivities, _normal(5, ceil(2000 * scale)))


def transformer_block(xp, scale):
    """Language modelling: attention with 4 heads and a feed-forward layer, on 8 texts of 64 tokens, 128 wide."""
    texts, tokens, width, heads = ceil(8 * scale), 64, 128, 4

    def normalised(x):
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + f32(1e-5))

    def by_head(x, weights):
        return xp.matmul(normalised(x), weights).reshape((texts, tokens, heads, width // heads)).swapaxes(1, 2)

    def loss(query, key, value, mix, expand, contract, x):
        scores = xp.matmul(by_head(x, query), by_head(x, key).swapaxes(2, 3))
        focus = xp.exp(scores - scores.max(-1, keepdims=True))
        attended = xp.matmul(focus / focus.sum(-1, keepdims=True), by_head(x, value))
        x = x + xp.matmul(attended.swapaxes(1, 2).reshape((texts, tokens, width)), mix)
        hidden = xp.matmul(normalised(x), expand)
        return ((x + xp.matmul(hidden * xp.sigmoid(hidden), contract)) ** 2).mean()

    shapes = [(width, width)] * 4 + [(width, 4 * width), (4 * width, width), (texts, tokens, width)]
    return Program(loss, _normal(*shapes, sd=0.05, dtype=f32), 6)


def residual_convolution(xp, scale):
    """Vision: a residual block of two 3 x 3 convolutions, on 8 images of 32 x 32 with 32 channels."""

    def loss(first, second, images):
        return ((images + xp.convolve(xp.maximum(xp.convolve(images, first), 0), second)) ** 2).mean()

    filters = (32, 32, 3, 3)
    return Program(loss, _normal(filters, filters, (ceil(8 * scale), 32, 32, 32), sd=0.1, dtype=f32), 2)


def small_gru(xp, scale):
    """Time series: a gated recurrent unit with 16 states, on one sequence of 1,000 steps."""

    def loss(keeping, resetting, proposing, signal):
        def step(sample, state):
            joined = xp.concatenate([state, sample])
            keep, reset = xp.sigmoid(joined @ keeping), xp.sigmoid(joined @ resetting)
            return [keep * state + (1 - keep) * xp.tanh(xp.concatenate([reset * state, sample]) @ proposing)]

        (states,) = xp.all_states(step, [np.zeros(16)], [signal])
        return (states**2).sum()

    return Program(loss, _normal(*[(20, 16)] * 3, (ceil(1000 * scale), 4), sd=0.3), 3)


def sliced_wasserstein(xp, scale):
    """Optimal transport: the distance between two clouds of 2,000 points, sorted along 32 directions."""
    cloud = (ceil(2000 * scale), 3)

    def distance(moving, fixed, directions):
        return ((xp.sort(moving @ directions, axis=0) - xp.sort(fixed @ directions, axis=0)) ** 2).mean()

    return Program(distance, _normal(cloud, cloud, (3, 32)), 1)


def symmetrise(xp, scale):
    """Networks: the weights among 1,024 nodes made undirected. It reads a matrix along both axes at once."""
    nodes = ceil(1024 * scale)
    return Program(lambda weights: xp.maximum(weights, weights.T) * 0.5, _normal((nodes, nodes), dtype=f32))


def negative_binomial(xp, scale):
    """Genomics: the likelihood of 50,000 overdispersed counts in 100 groups."""
    cases = ceil(50_000 * scale)

    def log_likelihood(effects, log_size, counts, groups):
        mean, size = xp.exp(effects[groups]), xp.exp(log_size)
        ways = xp.gammaln(counts + size) - xp.gammaln(size)
        return (ways + size * xp.log(size / (size + mean)) + counts * xp.log(mean / (size + mean))).sum()

    counts = _below(30, cases).astype(np.float64)
    return Program(log_likelihood, [*_normal(100), np.array(1.0), counts, _below(100, cases, seed=1)], 2)


PROGRAMS = {
    program.__name__: program
    for program in (
        nbody, softmax_regression, gaussian_mixture, hidden_markov, wave_inversion, factorisation, gaussian_process,
        small_choleskys, observed_information, curve_jacobian, transformer_block, residual_convolution, small_gru,
        sliced_wasserstein, symmetrise, negative_binomial,
    )
}  # fmt: skip


def for_croton(name, scale):
    """A program as `(inputs, outputs, updates, args)`, like those of `workloads`."""
    import croton
    import croton.tensor as T

    def all_states(step, start, sequences=(), steps=None):
        states, _ = croton.scan(step, sequences=list(sequences), outputs_info=start, n_steps=steps)
        return states if isinstance(states, list) else [states]

    xp = SimpleNamespace(
        **{key: getattr(T, key) for key in (*SPELT_ALIKE, "gammaln", "logsumexp")},
        sigmoid=T.nnet.sigmoid,
        cholesky=T.slinalg.cholesky,
        solve_lower=T.slinalg.solve_lower_triangular,
        convolve=lambda images, filters: T.nnet.conv2d(images, filters, border_mode="half", filter_flip=False),
        replace=lambda x, where, new: T.set_subtensor(x[where], new),
        hessian=lambda function, x: T.hessian(function(x), x),
        jacobian=lambda function, x: T.jacobian(function(x), x),
        all_states=all_states,
        last_states=lambda *args, **options: [states[-1] for states in all_states(*args, **options)],
    )
    function, args, parameters = PROGRAMS[name](xp, scale)
    inputs = [T.TensorType(arg.dtype.name, [False] * arg.ndim)() for arg in args]
    value = function(*inputs)
    return inputs, [value, *(croton.grad(value, inputs[:parameters]) if parameters else ())], [], args


def for_jax(name, scale):
    """A program as `(function, params, args)`, like those of `workloads_jax`."""
    import jax
    import jax.numpy as jnp
    from jax.scipy import linalg, special

    def scan(step, start, sequences=(), steps=None):
        def body(states, items):
            new = step(*items, *states)
            return new, new

        return jax.lax.scan(body, start, sequences, length=steps)

    xp = SimpleNamespace(
        **{key: getattr(jnp, key) for key in SPELT_ALIKE},
        gammaln=special.gammaln,
        logsumexp=special.logsumexp,
        sigmoid=jax.nn.sigmoid,
        cholesky=jnp.linalg.cholesky,
        solve_lower=lambda root, x: linalg.solve_triangular(root, x, lower=True),
        convolve=lambda images, filters: jax.lax.conv(images, filters, (1, 1), "SAME"),
        replace=lambda x, where, new: x.at[where].set(new),
        hessian=lambda function, x: jax.hessian(function)(x),
        jacobian=lambda function, x: jax.jacfwd(function)(x),
        all_states=lambda *args, **options: scan(*args, **options)[1],
        last_states=lambda *args, **options: scan(*args, **options)[0],  # jit drops the unused history
    )
    function, args, parameters = PROGRAMS[name](xp, scale)
    return jax.value_and_grad(function, tuple(range(parameters))) if parameters else function, [], args
