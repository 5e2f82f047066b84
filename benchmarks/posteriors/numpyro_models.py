"""The posteriors as NumPyro models."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp
from numpyro import deterministic, factor, sample
from numpyro import distributions as dist
from numpyro.distributions import constraints

from models.solvers import runge_kutta


def flat(support=constraints.real, shape=()):
    return dist.ImproperUniform(support, (), shape)


def half_student_t(df, scale):
    return dist.FoldedDistribution(dist.StudentT(df, 0.0, scale))


def eight_schools_noncentered(J, sigma, y):
    mu = sample("mu", dist.Normal(0, 5))
    tau = sample("tau", dist.HalfCauchy(5))
    z = sample("z", dist.Normal(0, 1).expand([J]))
    sample("y", dist.Normal(deterministic("theta", mu + tau * z), sigma), obs=y)


def kidiq_interaction(mom_hs, mom_iq, kid_score):
    beta = sample("beta", flat(shape=(4,)))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    mean = beta[0] + beta[1] * mom_hs + beta[2] * mom_iq + beta[3] * (mom_hs * mom_iq)
    sample("kid_score", dist.Normal(mean, sigma), obs=kid_score)


def diamonds(K, X, Y):
    features = X[:, 1:] - X[:, 1:].mean(axis=0)
    b = sample("b", dist.Normal(0, 1).expand([K - 1]))
    intercept = sample("Intercept", dist.StudentT(3, 8, 10))
    sigma = sample("sigma", half_student_t(3, 10))
    sample("Y", dist.Normal(intercept + features @ b, sigma), obs=Y)


def kilpisjarvi(x, pmualpha, psalpha, pmubeta, psbeta, y):
    alpha = sample("alpha", dist.Normal(pmualpha, psalpha))
    beta = sample("beta", dist.Normal(pmubeta, psbeta))
    sigma = sample("sigma", flat(constraints.positive))
    sample("y", dist.Normal(alpha + beta * x, sigma), obs=y)


def arK(K, y):
    past = np.column_stack([y[K - lag : -lag] for lag in range(1, K + 1)])
    alpha = sample("alpha", dist.Normal(0, 10))
    beta = sample("beta", dist.Normal(0, 10).expand([K]))
    sigma = sample("sigma", dist.HalfCauchy(2.5))
    sample("y", dist.Normal(alpha + past @ beta, sigma), obs=y[K:])


def garch11(y, sigma1):
    mu = sample("mu", flat())
    alpha0 = sample("alpha0", flat(constraints.positive))
    alpha1 = sample("alpha1", dist.Beta(1, 2))
    beta1 = sample("beta1", dist.Uniform(0, 1 - alpha1))

    def step(variance, value):
        return alpha0 + alpha1 * (value - mu) ** 2 + beta1 * variance, variance

    _, variances = lax.scan(step, sigma1**2, y)
    sample("y", dist.Normal(mu, jnp.sqrt(variances)), obs=y)


def gp_pois_regr(N, x, k):
    rho = sample("rho", dist.Gamma(25, 4))
    alpha = sample("alpha", dist.HalfNormal(2))
    z = sample("z", dist.Normal(0, 1).expand([N]))
    covariance = alpha**2 * jnp.exp(-((x[:, None] - x) ** 2) / (2 * rho**2)) + 1e-10 * np.eye(N)
    f = deterministic("f", jnp.linalg.cholesky(covariance) @ z)
    sample("k", dist.Poisson(jnp.exp(f)), obs=k)


def accel_gp(Xgp_1, slambda_1, Xgp_sigma_1, slambda_sigma_1, Y):
    def smooth(suffix, basis, frequencies):
        amplitude = sample(f"sdgp_{suffix}", half_student_t(3, 36))
        length = sample(f"lscale_{suffix}", dist.InverseGamma(1.124909, 0.0177))
        z = sample(f"zgp_{suffix}", dist.Normal(0, 1).expand([len(frequencies)]))
        decay = jnp.exp(-((length * frequencies[:, 0]) ** 2) / 4)
        return basis @ (amplitude * (2 * np.pi) ** 0.25 * jnp.sqrt(length) * decay * z)

    intercept = sample("Intercept", dist.StudentT(3, -13, 36))
    intercept_sigma = sample("Intercept_sigma", dist.StudentT(3, 0, 10))
    mean = intercept + smooth("1", Xgp_1, slambda_1)
    log_scale = intercept_sigma + smooth("sigma_1", Xgp_sigma_1, slambda_sigma_1)
    sample("Y", dist.Normal(mean, jnp.exp(log_scale)), obs=Y)


def hmm_example(y):
    theta1 = sample("theta1", dist.Dirichlet(np.ones(2)))
    theta2 = sample("theta2", dist.Dirichlet(np.ones(2)))
    mu = sample("mu", flat(constraints.positive_ordered_vector, (2,)))
    factor("mu_prior", dist.Normal(np.array([3.0, 10.0]), 1).log_prob(mu).sum())
    log_transition = jnp.log(jnp.stack([theta1, theta2]))
    log_emissions = dist.Normal(mu, 1).log_prob(y[:, None])

    def forward(log_joint, log_emission):
        return logsumexp(log_joint[:, None] + log_transition, axis=0) + log_emission, None

    log_joint, _ = lax.scan(forward, np.log(0.5) + log_emissions[0], log_emissions[1:])
    factor("likelihood", logsumexp(log_joint))


def low_dim_gauss_mix(y):
    mu = sample("mu", flat(constraints.ordered_vector, (2,)))
    factor("mu_prior", dist.Normal(0, 2).log_prob(mu).sum())
    sigma = sample("sigma", dist.HalfNormal(2).expand([2]))
    theta = sample("theta", dist.Beta(5, 5))
    weights = dist.Categorical(jnp.stack([theta, 1 - theta]))
    sample("y", dist.MixtureSameFamily(weights, dist.Normal(mu, sigma)), obs=y)


def lotka_volterra(ts, y_init, y):
    typical, spread = np.array([1, 0.05, 1, 0.05]), np.array([0.5, 0.05, 0.5, 0.05])
    theta = sample("theta", dist.TruncatedNormal(typical, spread, low=0.0))
    z_init = sample("z_init", dist.LogNormal(np.log(10), 1).expand([2]))
    sigma = sample("sigma", dist.LogNormal(-1, 1).expand([2]))

    def growth_rates(log_z, t):
        hare, lynx = jnp.exp(log_z)
        return jnp.stack([theta[0] - theta[1] * lynx, theta[3] * hare - theta[2]])

    log_z = runge_kutta(growth_rates, jnp.log(z_init), ts, max_step=0.25)
    sample("y_init", dist.LogNormal(jnp.log(z_init), sigma), obs=y_init.astype(float))
    sample("y", dist.LogNormal(log_z, sigma), obs=y)


def one_comp_mm_elim_abs(t0, D, V, times, C_hat):
    k_a, K_m, V_m, sigma = (sample(name, dist.HalfCauchy(1)) for name in ("k_a", "K_m", "V_m", "sigma"))

    def change(C, t):
        return D * k_a / V * jnp.exp(-k_a * (t - t0)) - V_m / V * C / (K_m + C)

    concentration = runge_kutta(change, 0.0, times, max_step=1 / 16, start=t0)
    sample("C_hat", dist.LogNormal(jnp.log(concentration), sigma), obs=C_hat)


def radon_all_intercept(J, county_idx, log_uppm, floor_measure, log_radon):
    mu_alpha = sample("mu_alpha", dist.Normal(0, 10))
    sigma_alpha = sample("sigma_alpha", dist.HalfNormal(1))
    sigma_y = sample("sigma_y", dist.HalfNormal(1))
    beta = sample("beta", dist.Normal(0, 10).expand([2]))
    alpha_raw = sample("alpha_raw", dist.Normal(0, 1).expand([J]))
    alpha = deterministic("alpha", mu_alpha + sigma_alpha * alpha_raw)
    mean = alpha[county_idx - 1] + beta[0] * log_uppm + beta[1] * floor_measure
    sample("log_radon", dist.Normal(mean, sigma_y), obs=log_radon)


def irt_2pl(I, J, y):  # noqa: E741  (named as in the data)
    sigma_theta = sample("sigma_theta", dist.HalfCauchy(2))
    sigma_a = sample("sigma_a", dist.HalfCauchy(2))
    sigma_b = sample("sigma_b", dist.HalfCauchy(2))
    mu_b = sample("mu_b", dist.Normal(0, 5))
    theta = sample("theta", dist.Normal(0, sigma_theta).expand([J]))
    a = sample("a", dist.LogNormal(0, sigma_a).expand([I]))
    b = sample("b", dist.Normal(mu_b, sigma_b).expand([I]))
    sample("y", dist.Bernoulli(logits=a[:, None] * (theta - b[:, None])), obs=y)
