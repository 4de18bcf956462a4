"""Fit a Student's t distribution with scipy.optimize.minimize, then integrate it through a C pointer."""

import numpy as np
from scipy import integrate, optimize

import croton
import croton.tensor as T
from croton.compile import low_level_callable


def log_density(x, centre, log_scale, log_degrees):
    degrees, z = T.exp(log_degrees), (x - centre) / T.exp(log_scale)
    height = T.gammaln((degrees + 1) / 2) - T.gammaln(degrees / 2) - T.log(np.pi * degrees) / 2 - log_scale
    return height - (degrees + 1) / 2 * T.log1p(z**2 / degrees)


data = 3 + 2 * np.random.default_rng(0).standard_t(5, size=10_000)

theta = T.dvector("theta")
loss = -log_density(data, theta[0], theta[1], theta[2]).mean()
loss_and_gradient = croton.function([theta], [loss, croton.grad(loss, theta)])
fit = optimize.minimize(loss_and_gradient, np.zeros(3), jac=True, method="L-BFGS-B")
print(f"converged: {fit.success}; centre {fit.x[0]:.2f}, scale {np.exp(fit.x[1]):.2f}, degrees {np.exp(fit.x[2]):.2f}")

# QUADPACK calls the compiled density directly, with no Python between.
x = T.dscalar("x")
density = low_level_callable(croton.function([x], T.exp(log_density(x, *fit.x))))
print(f"The fitted density integrates to {integrate.quad(density, -np.inf, np.inf)[0]:.6f}")
print(f"The chance of a value above 10 is {integrate.quad(density, 10, np.inf)[0]:.4f}")
