import jax
import numpy as np
import pytest

from ppl.sequences import gaussian, kalman, loops
from ppl.sequences.kalman_forward import STEP_NDIM, StateSpace
from ppl.sequences.loops import settle

pytestmark = pytest.mark.usefixtures("quick_compiles")

STEPS, STATES, OUTPUTS = 60, 4, 2

filter_, smooth = jax.jit(kalman.filter), jax.jit(kalman.smooth)
value_and_grad = jax.jit(jax.value_and_grad(kalman.log_likelihood, argnums=(0, 1)))


def random_problem(kind, seed=0, steps=STEPS):
    rng = np.random.default_rng(seed)
    moves, times = ((steps - 1,), (steps,)) if kind == "varying" else ((), ())

    def cov(lead, size):
        root = rng.normal(size=(*lead, size, 1 if kind == "singular" else size + 2))
        return root @ root.mT

    model = StateSpace(
        rng.normal(size=STATES),
        cov((), STATES),
        0.3 * rng.normal(size=(*moves, STATES, STATES)),
        cov(moves, STATES),
        rng.normal(size=(*moves, STATES)),
        rng.normal(size=(*times, OUTPUTS, STATES)),
        cov(times, OUTPUTS),
        rng.normal(size=(*times, OUTPUTS)),
    )
    y = rng.normal(size=(steps, OUTPUTS))
    if kind == "moving average":  # the filtered covariance decays to zero, which breaks the usual smoother
        loading = np.array([1, 0.6, 0.2, 0])
        model = model._replace(
            transition=np.eye(STATES, k=1),
            transition_cov=np.outer(loading, loading),
            emission=np.eye(OUTPUTS, STATES),
            emission_cov=np.zeros((OUTPUTS, OUTPUTS)),
        )
        y[:, 1] = np.nan
    elif kind != "complete":
        y[steps // 2 + 3 :: 7, 0] = y[steps // 2] = np.nan
    return model, y


def dense(model, y):
    """Condition the joint normal of all the states on the values: mean, covariance and log likelihood."""
    steps = len(y)
    seen = ~np.isnan(y).ravel()

    def over_time(name):
        part = getattr(model, name)
        count = steps - name.startswith("transition")
        return np.broadcast_to(part, (count, *part.shape[-STEP_NDIM[name] :]))

    def blocks(parts, below=0):
        whole = np.einsum("st,tij->sitj", np.eye(steps, len(parts), -below), parts)
        return whole.reshape(steps * parts.shape[1], -1)

    moves = np.pad(blocks(over_time("transition"), below=1), ((0, 0), (0, STATES)))
    spread = np.linalg.inv(np.eye(steps * STATES) - moves)
    mean = spread @ np.concatenate([model.initial_mean, over_time("transition_offset").ravel()])
    cov = spread @ blocks(np.concatenate([model.initial_cov[None], over_time("transition_cov")])) @ spread.T
    emission = blocks(over_time("emission")) * seen[:, None]
    noise = blocks(over_time("emission_cov")) * np.outer(seen, seen) + np.diag(~seen)
    forecast = emission @ cov @ emission.T + noise
    error = np.where(seen, y.ravel() - emission @ mean - over_time("emission_offset").ravel(), 0)
    gain = np.linalg.solve(forecast, emission @ cov).T
    sign, log_size = np.linalg.slogdet(forecast)
    terms = error @ np.linalg.solve(forecast, error) + log_size + np.log(sign)
    log_likelihood = -(terms + seen.sum() * np.log(2 * np.pi)) / 2
    return (mean + gain @ error).reshape(steps, STATES), cov - gain @ emission @ cov, log_likelihood


def dense_slope(model, y, change):
    """The derivative of each of `dense`'s results along a change in the model and `y`, by a complex step."""
    moved = jax.tree.map(lambda part, by: part + 1e-30j * by, (model, y), change)
    return [1e30 * result.imag for result in dense(*moved)]


def diagonal_blocks(cov):
    steps = len(cov) // STATES
    return np.einsum("titj->tij", np.reshape(cov, (steps, STATES, steps, STATES)))


KINDS = ["complete", "gaps", "singular", "moving average", "varying"]


@pytest.mark.parametrize("kind", KINDS)
def test_moments_match_conditioning_the_joint_normal(kind):
    model, y = random_problem(kind)
    mean, cov, log_likelihood = dense(model, y)
    smoothed, filtered = smooth(model, y), filter_(model, y)
    np.testing.assert_allclose([smoothed.log_likelihood, filtered.log_likelihood], log_likelihood, rtol=1e-8)
    np.testing.assert_allclose(smoothed.mean, mean, atol=1e-7)
    np.testing.assert_allclose(smoothed.cov, diagonal_blocks(cov), atol=1e-7)
    for t in (0, 29, 30, 40):
        mean, cov, _ = dense(model, np.where(np.arange(STEPS)[:, None] <= t, y, np.nan))
        np.testing.assert_allclose(filtered.mean[t], mean[t], atol=1e-7)
        np.testing.assert_allclose(filtered.cov[t], diagonal_blocks(cov)[t], atol=1e-7)


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_matches_that_of_the_joint_normal(kind):
    model, y = random_problem(kind)
    parts, structure = jax.tree.flatten((model, y))
    for index, slope in enumerate(jax.tree.leaves(value_and_grad(model, y)[1])):
        by = np.random.default_rng(index).normal(size=slope.shape)
        by = by + by.mT if (*model._fields, "y")[index].endswith("cov") else by
        change = structure.unflatten([by if place == index else 0 for place in range(len(parts))])
        expected = dense_slope(model, y, change)[2]
        np.testing.assert_allclose(np.vdot(slope, by), expected, atol=1e-7 * (1 + np.abs(slope).max()))


def test_moments_have_derivatives_under_vmap():
    model, y = random_problem("gaps")

    def scaled(scale):
        return model._replace(transition_cov=scale * model.transition_cov)

    change = StateSpace(*np.zeros(8))._replace(transition_cov=model.transition_cov), 0
    found = jax.jit(jax.vmap(jax.grad(lambda scale: kalman.filter(scaled(scale), y).mean[-1, 0])))
    expected = [dense_slope(scaled(scale), y, change)[0][-1, 0] for scale in (1, 2)]
    np.testing.assert_allclose(found(np.array([1.0, 2])), expected)


def test_drawn_paths_have_the_joint_posterior():
    (model, y), draws = random_problem("singular", steps=8), 20_000
    mean, cov, _ = dense(model, y)
    paths = jax.jit(kalman.sample_paths, static_argnums=3)(jax.random.key(0), model, y, draws)
    paths, sd = np.reshape(paths, (draws, -1)), np.sqrt(np.abs(np.diag(cov)))
    assert np.all(np.abs(paths.mean(0) - mean.ravel()) <= 4 * sd / draws**0.5 + 1e-8)
    assert np.all(np.abs(np.cov(paths.T) - cov) <= 4.5 * np.outer(sd, sd) * (2 / draws) ** 0.5 + 1e-8)


def test_single_steps_compose_to_the_filter():
    model, y = random_problem("gaps")

    def step(state, value):
        state, term = gaussian.update(state, value, *model[5:])
        return gaussian.predict(state, *model[2:5]), (state.mean, state.cov, term)

    mean, cov, terms = jax.jit(lambda: jax.lax.scan(step, gaussian.Gaussian.from_cov(*model[:2]), y)[1])()
    for found, expected in zip((mean, cov, terms.sum()), filter_(model, y), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-10)


def test_an_exact_repeat_adds_nothing_and_a_contradiction_is_impossible():
    state = gaussian.Gaussian(np.zeros(2), np.array([[1.0, 0], [0.3, 0.7]]))
    emission = np.array([[0.1, 0.7], [0.3, 2.1]])
    update = jax.jit(lambda value: gaussian.update(state, value, emission, np.zeros((2, 2))))
    (once, density), (twice, same_density) = update(np.array([1, np.nan])), update(np.array([1.0, 3]))
    np.testing.assert_allclose(twice.mean, once.mean)
    np.testing.assert_allclose(same_density, density)
    assert update(np.array([1, 3.01]))[1] == -np.inf


def test_roots_exist_for_badly_scaled_singular_matrices_and_not_for_indefinite_ones():
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(500, 6, 3)) * 10 ** rng.uniform(-6, 6, size=(500, 6, 1))
    covs = factors @ factors.mT
    root = jax.jit(jax.vmap(gaussian.lower_root))
    roots, sd = np.asarray(root(covs)), np.linalg.norm(factors, axis=-1, keepdims=True)
    assert np.abs((roots @ roots.mT - covs) / (sd * sd.mT)).max() < 1e-12
    assert not np.triu(roots, 1).any()
    assert np.isnan(root(covs - 2 * np.eye(6) * covs)).all()


def test_associative_scans_give_the_same_answers(at_once, monkeypatch):
    """With the steps in turn made to give NaN, so that it shows when they are fallen back on."""
    problems = [random_problem(kind) for kind in KINDS[:4]]
    expected = [(smooth(*problem), value_and_grad(*problem)) for problem in problems]
    model, y = problems[0]
    unmoved = model._replace(
        transition_cov=np.zeros((STATES, STATES)), emission_cov=np.zeros((OUTPUTS, OUTPUTS))
    )

    def spoilt(dear, step, state, inputs, schedule, reverse):
        shapes = jax.eval_shape(lambda: settle(dear, step, state, inputs, schedule, reverse=reverse))
        return jax.tree.map(
            lambda one: np.full(one.shape, np.nan if one.dtype == float else 0, one.dtype), shapes
        )

    monkeypatch.setattr(loops, "settle", spoilt)
    both = at_once(
        lambda *given: (kalman.smooth(*given), jax.value_and_grad(kalman.log_likelihood, (0, 1))(*given))
    )
    for problem, answers in zip(problems, expected, strict=True):
        for found, answer in zip(*map(jax.tree.leaves, (both(*problem), answers)), strict=True):
            np.testing.assert_allclose(found, answer, rtol=1e-7, atol=1e-8 * np.abs(answer).max())
    assert np.isnan(both(unmoved, y)[0].log_likelihood)
