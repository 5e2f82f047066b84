"""The posteriors as PyMC models. Each function is called inside a `pm.Model()` block."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms


def eight_schools_noncentered(J, sigma, y):
    mu = pm.Normal("mu", 0, 5)
    tau = pm.HalfCauchy("tau", 5)
    z = pm.Normal("z", 0, 1, shape=J)
    pm.Normal("y", pm.Deterministic("theta", mu + tau * z), sigma, observed=y)


def kidiq_interaction(mom_hs, mom_iq, kid_score):
    beta = pm.Flat("beta", shape=4)
    sigma = pm.HalfCauchy("sigma", 2.5)
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * (mom_hs * mom_iq)
    pm.Normal("kid_score", mean, sigma, observed=kid_score)


def diamonds(K, X, Y):
    features = X[:, 1:] - X[:, 1:].mean(axis=0)
    b = pm.Normal("b", 0, 1, shape=K - 1)
    intercept = pm.StudentT("Intercept", nu=3, mu=8, sigma=10)
    sigma = pm.HalfStudentT("sigma", nu=3, sigma=10)
    pm.Normal("Y", intercept + pt.dot(features, b), sigma, observed=Y)


def kilpisjarvi(x, pmualpha, psalpha, pmubeta, psbeta, y):
    alpha = pm.Normal("alpha", pmualpha, psalpha)
    beta = pm.Normal("beta", pmubeta, psbeta)
    pm.Normal("y", alpha + beta * x, pm.HalfFlat("sigma"), observed=y)


def arK(K, y):
    past = np.column_stack([y[K - lag : -lag] for lag in range(1, K + 1)])
    alpha = pm.Normal("alpha", 0, 10)
    beta = pm.Normal("beta", 0, 10, shape=K)
    pm.Normal("y", alpha + pt.dot(past, beta), pm.HalfCauchy("sigma", 2.5), observed=y[K:])


def garch11(y, sigma1):
    mu = pm.Flat("mu")
    alpha0 = pm.HalfFlat("alpha0")
    alpha1 = pm.Beta("alpha1", 1, 2)
    beta1 = pm.Uniform("beta1", 0, 1 - alpha1)
    first = pt.constant(sigma1**2, dtype="float64")
    later = pytensor.scan(
        lambda shock, variance, beta1: shock + beta1 * variance,
        sequences=alpha0 + alpha1 * (y[:-1] - mu) ** 2,
        outputs_info=first,
        non_sequences=beta1,
        return_updates=False,
    )
    pm.Normal("y", mu, pt.sqrt(pt.concatenate([first[None], later])), observed=y)


def gp_pois_regr(N, x, k):
    rho = pm.Gamma("rho", 25, 4)
    alpha = pm.HalfNormal("alpha", 2)
    z = pm.Normal("z", 0, 1, shape=N)
    covariance = alpha**2 * pt.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(N)
    f = pm.Deterministic("f", pt.linalg.cholesky(covariance) @ z)
    pm.Poisson("k", pt.exp(f), observed=k)


def accel_gp(Xgp_1, slambda_1, Xgp_sigma_1, slambda_sigma_1, Y):
    def smooth(suffix, basis, frequencies):
        # From PyMC's own start, 36, the scale is astronomical and no chain moves. NumPyro starts near 1.
        amplitude = pm.HalfStudentT(f"sdgp_{suffix}", nu=3, sigma=36, initval=1.0)
        length = pm.InverseGamma(f"lscale_{suffix}", 1.124909, 0.0177)
        z = pm.Normal(f"zgp_{suffix}", 0, 1, shape=len(frequencies))
        decay = pt.exp(-((length * frequencies[:, 0]) ** 2) / 4)
        return pt.dot(basis, amplitude * (2 * np.pi) ** 0.25 * pt.sqrt(length) * decay * z)

    intercept = pm.StudentT("Intercept", nu=3, mu=-13, sigma=36)
    intercept_sigma = pm.StudentT("Intercept_sigma", nu=3, mu=0, sigma=10)
    mean = intercept + smooth("1", Xgp_1, slambda_1)
    log_scale = intercept_sigma + smooth("sigma_1", Xgp_sigma_1, slambda_sigma_1)
    pm.Normal("Y", mean, pt.exp(log_scale), observed=Y)


def hmm_example(y):
    theta1 = pm.Dirichlet("theta1", np.ones(2))
    theta2 = pm.Dirichlet("theta2", np.ones(2))
    centres = np.array([3.0, 10.0])
    mu = pm.Normal("mu", centres, 1, transform=transforms.Ordered(positive=True), initval=centres)
    log_emissions = pm.logp(pm.Normal.dist(mu, 1), y[:, None])

    def forward(log_emission, log_joint, log_transition):
        return pt.logsumexp(log_joint[:, None] + log_transition, axis=0) + log_emission

    log_joints = pytensor.scan(
        forward,
        sequences=log_emissions[1:],
        outputs_info=np.log(0.5) + log_emissions[0],
        non_sequences=pt.log(pt.stack([theta1, theta2])),
        return_updates=False,
    )
    pm.Potential("likelihood", pt.logsumexp(log_joints[-1]))


def low_dim_gauss_mix(y):
    # An ordered variable needs a start that is in order.
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered, initval=np.array([-1.0, 1.0]))
    sigma = pm.HalfNormal("sigma", 2, shape=2)
    theta = pm.Beta("theta", 5, 5)
    pm.NormalMixture("y", pt.stack([theta, 1 - theta]), mu, sigma, observed=y)


def runge_kutta(derivative, initial, parameters, times, *, step, start=0.0):
    """The method of `models.solvers`, for `times` that are whole numbers of steps from `start`."""
    steps_to_time = np.rint((times - start) / step).astype(int)

    def advance(t, state, *parameters):
        k1 = derivative(state, t, *parameters)
        k2 = derivative(state + step / 2 * k1, t + step / 2, *parameters)
        k3 = derivative(state + step / 2 * k2, t + step / 2, *parameters)
        k4 = derivative(state + step * k3, t + step, *parameters)
        return state + step / 6 * (k1 + 2 * k2 + 2 * k3 + k4)

    grid = pt.constant(start + step * np.arange(steps_to_time[-1]))
    states = pytensor.scan(advance, grid, initial, parameters, return_updates=False)
    return states[steps_to_time - 1]


def lotka_volterra(ts, y_init, y):
    theta = pm.TruncatedNormal("theta", [1, 0.05, 1, 0.05], [0.5, 0.05, 0.5, 0.05], lower=0)
    z_init = pm.LogNormal("z_init", np.log(10), 1, shape=2)
    sigma = pm.LogNormal("sigma", -1, 1, shape=2)

    def growth_rates(log_z, t, theta):
        z = pt.exp(log_z)
        return pt.stack([theta[0] - theta[1] * z[1], theta[3] * z[0] - theta[2]])

    log_z = runge_kutta(growth_rates, pt.log(z_init), [theta], ts, step=0.25)
    pm.LogNormal("y_init", pt.log(z_init), sigma, observed=y_init)
    pm.LogNormal("y", log_z, sigma, observed=y)


def one_comp_mm_elim_abs(t0, D, V, times, C_hat):
    k_a, K_m, V_m, sigma = (pm.HalfCauchy(name, 1) for name in ("k_a", "K_m", "V_m", "sigma"))

    def change(C, t, k_a, K_m, V_m):
        return D * k_a / V * pt.exp(-k_a * (t - t0)) - V_m / V * C / (K_m + C)

    empty = pt.constant(0, dtype="float64")
    concentration = runge_kutta(change, empty, [k_a, K_m, V_m], times, step=1 / 16, start=t0)
    pm.LogNormal("C_hat", pt.log(concentration), sigma, observed=C_hat)


def radon_all_intercept(J, county_idx, log_uppm, floor_measure, log_radon):
    mu_alpha = pm.Normal("mu_alpha", 0, 10)
    sigma_alpha = pm.HalfNormal("sigma_alpha", 1)
    sigma_y = pm.HalfNormal("sigma_y", 1)
    beta = pm.Normal("beta", 0, 10, shape=2)
    alpha_raw = pm.Normal("alpha_raw", 0, 1, shape=J)
    alpha = pm.Deterministic("alpha", mu_alpha + sigma_alpha * alpha_raw)
    mean = alpha[county_idx - 1] + beta[0] * log_uppm + beta[1] * floor_measure
    pm.Normal("log_radon", mean, sigma_y, observed=log_radon)


def irt_2pl(I, J, y):  # noqa: E741  (named as in the data)
    sigma_theta = pm.HalfCauchy("sigma_theta", 2)
    sigma_a = pm.HalfCauchy("sigma_a", 2)
    sigma_b = pm.HalfCauchy("sigma_b", 2)
    mu_b = pm.Normal("mu_b", 0, 5)
    theta = pm.Normal("theta", 0, sigma_theta, shape=J)
    a = pm.LogNormal("a", 0, sigma_a, shape=I)
    b = pm.Normal("b", mu_b, sigma_b, shape=I)
    pm.Bernoulli("y", logit_p=a[:, None] * (theta - b[:, None]), observed=y)
