"""Fit the Lotka-Volterra equations to lynx and hare pelts, then profile the fit. `make demo` runs this.

The data are thousands of pelts traded by the Hudson's Bay Company in 1900-1920, as tabulated in the Stan project's
example models (knitr/lotka-volterra/hudson-bay-lynx-hare.csv).
"""

import sys

import numpy as np
from scipy.optimize import minimize

import croton
import croton.tensor as T
from croton.integrate import odeint
from croton.profiling import ProfileStats

# fmt: off
HARE = [30.0, 47.2, 70.2, 77.4, 36.3, 20.6, 18.1, 21.4, 22.0, 25.4, 27.1,
        40.3, 57.0, 76.6, 52.3, 19.5, 11.2, 7.6, 14.6, 16.2, 24.7]
LYNX = [4.0, 6.1, 9.8, 35.2, 59.4, 41.7, 19.0, 13.0, 8.3, 9.1, 7.4,
        8.0, 12.3, 19.5, 45.7, 51.1, 29.7, 15.8, 9.7, 10.1, 8.6]
# fmt: on
NAMES = ["hare births", "predation", "lynx deaths", "lynx growth", "hares in 1900", "lynx in 1900"]

log_theta, log_pelts = T.dvector("log_theta"), T.dmatrix("log_pelts")
births, predation, deaths, growth, *start = (T.exp(log_theta[k]) for k in range(len(NAMES)))


def slope(animals, year):
    hare, lynx = animals[0], animals[1]
    return [(births - predation * lynx) * hare, (growth * hare - deaths) * lynx]


yearly = odeint(slope, start, np.arange(len(HARE)), on_error="nan")
misfit = log_pelts - T.log(yearly.T)
loss = T.mean(misfit**2)

outputs = [loss, croton.grad(loss, log_theta)]
profile = ProfileStats(atexit_print=False)
loss_and_gradient = croton.function([log_theta, log_pelts], outputs, name="lynx_hare", profile=profile)


def fit(guess, observed):
    return minimize(loss_and_gradient, guess, args=(observed,), jac=True, method="BFGS").x


observed = np.log([HARE, LYNX])
best = fit(np.log([0.5, 0.025, 0.8, 0.025, 30, 4]), observed)

# Bootstrap: deal the residuals out again at random, and refit.
residuals = misfit.eval({log_theta: best, log_pelts: observed})
rng = np.random.default_rng(0)
refits = [fit(best, observed - residuals + rng.choice(residuals.ravel(), residuals.shape)) for _ in range(100)]

print(f"{'':14}{'estimate':>10}   90% interval")
for name, value, low, high in zip(NAMES, np.exp(best), *np.exp(np.percentile(refits, [5, 95], axis=0))):
    print(f"{name:14}{value:10.3g}   {low:.3g} to {high:.3g}")
print()
profile.summary(sys.stdout)
