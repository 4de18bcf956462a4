"""Programs on random streams. Run by Theano 1.0.5, this file prints what `theano_draws.json` holds."""

import numpy as np

CHANCES = np.array([[0.1, 0.2, 0.3, 0.4], [0.55, 0.0, 0.15, 0.3], [0.05, 0.85, 0.03, 0.07]])

MRG_PROGRAMS = {
    "uniform": lambda r: r.uniform((2, 5), -1, 3),
    "float32": lambda r: r.uniform((1000,), dtype="float32")[::97],
    "scalar": lambda r: r.uniform(()),
    "streams": lambda r: r.uniform((45,), nstreams=19)[::4],
    "large": lambda r: r.uniform((100, 1001))[::33, ::500],
    "binomial": lambda r: r.binomial((3, 4), p=CHANCES),
    "normal": lambda r: r.normal((3, 3), 1.0, 2.0),
    "normal in float32": lambda r: r.normal((40001,), dtype="float32")[::5000],
    "truncated": lambda r: r.truncated_normal((201,), 1.0, 2.0)[::9],
    "multinomial": lambda r: r.multinomial(pvals=CHANCES),
    "trials": lambda r: r.multinomial(n=20, pvals=CHANCES),
    "choice": lambda r: r.choice(3, p=CHANCES, replace=False),
}
NUMPY_PROGRAMS = {
    "uniform": lambda r: r.uniform((2, 2), -1, 3),
    "normal": lambda r: r.normal(avg=CHANCES[:, 0], std=2.0),
    "binomial": lambda r: r.binomial((3, 4), 9, CHANCES),
    "poisson": lambda r: r.poisson((5,), 3.5),
    "integers": lambda r: r.random_integers((6,), -2, 2),
    "choice": lambda r: r.choice((3,), 4, False, CHANCES[0].tolist()),
    "permutation": lambda r: r.permutation((2,), 5),
    "multinomial": lambda r: r.multinomial(n=7, pvals=CHANCES[::2]),
    "shuffle": lambda r: r.shuffle_row_elements(r.uniform((2, 4))),
}


def draws(function, streams, programs):
    """Two calls of every program, then one after seeding again."""
    source = streams(189)
    run = function([], [program(source) for program in programs.values()])
    calls = [run(), run()]
    source.seed(7)
    return dict(zip(programs, map(np.array, zip(*calls, run()))))


if __name__ == "__main__":
    import json

    import theano
    from theano.sandbox.rng_mrg import MRG_RandomStreams
    from theano.tensor.shared_randomstreams import RandomStreams

    sources = {"mrg": (MRG_RandomStreams, MRG_PROGRAMS), "numpy": (RandomStreams, NUMPY_PROGRAMS)}
    lines = [
        f'"{kind} {name}": {json.dumps(numbers.tolist())}'
        for kind, source in sources.items()
        for name, numbers in draws(theano.function, *source).items()
    ]
    print("{\n" + ",\n".join(lines) + "\n}")
