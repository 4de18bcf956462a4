"""PyMC3 on a model with an intercept for each group. The data are drawn from known parameters."""

import numpy as np
import pymc3 as pm

rng = np.random.default_rng(0)
GROUPS, SLOPE, NOISE = 8, -0.7, 0.5
INTERCEPTS = rng.normal(1.5, 1.0, GROUPS)
group, x = rng.integers(GROUPS, size=800), rng.normal(size=800)
y = INTERCEPTS[group] + SLOPE * x + rng.normal(0, NOISE, 800)


def check(method, intercepts, slope, noise):
    np.testing.assert_allclose(intercepts, INTERCEPTS, atol=0.2)
    np.testing.assert_allclose([slope, noise], [SLOPE, NOISE], atol=0.06)
    print(method, "recovers the parameters")


def main():
    with pm.Model() as model:
        mu, spread = pm.Normal("mu", 0, 5), pm.HalfNormal("spread", 2)
        a = pm.Normal("a", mu, spread, shape=GROUPS)
        b, sigma = pm.Normal("b", 0, 5), pm.HalfCauchy("sigma", 2)
        pm.Deterministic("gap", a.max() - a.min())
        pm.Normal("y", a[group] + b * x, sigma, observed=y)

        best = pm.find_MAP(progressbar=False)
        check("find_MAP", best["a"], best["b"], best["sigma"])

        options = {"progressbar": False, "random_seed": 1}
        trace = pm.sample(400, tune=400, chains=2, cores=2, return_inferencedata=False, **options)
        check("NUTS", trace["a"].mean(0), trace["b"].mean(), trace["sigma"].mean())
        np.testing.assert_allclose(trace["gap"], np.ptp(trace["a"], axis=1))
        predicted = pm.sample_posterior_predictive(trace, **options)["y"]
        np.testing.assert_allclose(np.std(predicted.mean(0) - y), NOISE, atol=0.05)

        draws = pm.fit(10000, method="advi", obj_optimizer=pm.adam(learning_rate=0.005), **options).sample(500)
        check("ADVI", draws["a"].mean(0), draws["b"].mean(), draws["sigma"].mean())

    model.profile(model.logpt).summary()


if __name__ == "__main__":
    main()
