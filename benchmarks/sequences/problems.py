"""The problems, in NumPy, so that every library is given the same numbers."""

from typing import NamedTuple

import numpy as np

FIT_ITERATIONS = 5


class Hmm(NamedTuple):
    states: int
    family: str
    outputs: int
    """For the categorical family, the number of symbols."""
    steps: int

    @property
    def name(self) -> str:
        return f"hmm {self.states} states, {self.family} {self.outputs}, {self.steps} steps"

    @property
    def tasks(self) -> tuple[str, ...]:
        return "filter", "smooth", "decode", "fit"

    def build(self) -> dict[str, np.ndarray]:
        """A sticky chain with overlapping emissions, and data drawn from it."""
        rng, states = np.random.default_rng(0), self.states
        transition = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states)
        totals, path = transition.cumsum(1), [0]
        for level in rng.random(self.steps - 1):
            path.append(totals[path[-1], :-1].searchsorted(level))
        chain = {"initial": np.full(states, 1 / states), "transition": transition}
        if self.family == "categorical":
            probs = rng.dirichlet(np.ones(self.outputs), states)
            y = (probs.cumsum(1)[path, :-1] <= rng.random((self.steps, 1))).sum(1)
            return chain | {"probs": probs, "y": y}
        mean = rng.normal(size=(states, self.outputs)) * 2 / self.outputs**0.5
        cov = np.stack([_covariance(rng, self.outputs) for _ in range(states)])
        if self.family == "diagonal":
            cov *= np.eye(self.outputs)
        noise = np.linalg.cholesky(cov)[path] @ rng.normal(size=(self.steps, self.outputs, 1))
        return chain | {"mean": mean, "cov": cov, "y": mean[path] + noise[..., 0]}


class Kalman(NamedTuple):
    states: int
    outputs: int
    steps: int
    kind: str = "constant"
    """Or "gaps", with a tenth of the values missing, or "varying", with a new emission at each step."""

    @property
    def name(self) -> str:
        return f"kalman {self.states} states, {self.kind} {self.outputs}, {self.steps} steps"

    @property
    def tasks(self) -> tuple[str, ...]:
        """Only dynamax has EM, for complete data and constant matrices, and only where it is well posed."""
        can_fit = self.kind == "constant" and 20 * self.states <= self.steps <= 10_000
        return ("filter", "smooth", "fit") if can_fit else ("filter", "smooth")

    def build(self) -> dict[str, np.ndarray]:
        """A slowly decaying rotation, seen through a random matrix, and data drawn from it."""
        rng, (states, outputs, steps, kind) = np.random.default_rng(0), self
        transition = 0.95 * np.linalg.qr(rng.normal(size=(states, states)))[0]
        transition_cov, emission_cov = 0.5 * _covariance(rng, states), _covariance(rng, outputs)
        emission = rng.normal(size=(steps,) * (kind == "varying") + (outputs, states))
        x = rng.multivariate_normal(np.zeros(states), transition_cov, steps)
        for t in range(1, steps):
            x[t] += transition @ x[t - 1]
        y = (emission @ x[..., None])[..., 0] + rng.multivariate_normal(
            np.zeros(outputs), emission_cov, steps
        )
        if kind == "gaps":
            y[rng.random(y.shape) < 0.1] = np.nan
        return {
            "initial_mean": np.zeros(states),
            "initial_cov": np.eye(states),
            "transition": transition,
            "transition_cov": transition_cov,
            "emission": emission,
            "emission_cov": emission_cov,
            "y": y,
        }


def _covariance(rng: np.random.Generator, size: int) -> np.ndarray:
    factor = rng.normal(size=(size, size))
    return (np.eye(size) + factor @ factor.T / size) / 2


PROBLEMS: dict[str, Hmm | Kalman] = {
    problem.name: problem
    for problem in (
        Hmm(2, "diagonal", 1, 100),
        Hmm(2, "diagonal", 1, 1_000_000),
        Hmm(2, "diagonal", 8, 30_000),
        Hmm(2, "full", 12, 300),
        Hmm(2, "full", 32, 100),
        Hmm(2, "full", 32, 135),
        Hmm(2, "full", 32, 5000),
        Hmm(3, "categorical", 5, 300),
        Hmm(4, "categorical", 8, 100_000),
        Hmm(4, "diagonal", 32, 300),
        Hmm(4, "full", 32, 300),
        Hmm(8, "full", 8, 1000),
        Hmm(16, "diagonal", 32, 10_000),
        Hmm(64, "categorical", 32, 100),
        Hmm(64, "diagonal", 2, 10_000),
        Kalman(1, 1, 100),
        Kalman(1, 1, 1_000_000),
        Kalman(4, 2, 10_000),
        Kalman(4, 2, 1000, "varying"),
        Kalman(8, 4, 1000, "gaps"),
        Kalman(17, 1, 100),
        Kalman(25, 1, 100),
        Kalman(28, 1, 300, "varying"),
        Kalman(32, 1, 1000, "varying"),
        Kalman(32, 32, 100),
        Kalman(32, 16, 2000),
        Kalman(32, 16, 300, "gaps"),
        Kalman(33, 1, 100),
        Kalman(34, 3, 158, "varying"),
        Kalman(38, 3, 144),
        Kalman(62, 3, 144, "gaps"),
        Kalman(64, 1, 100, "varying"),
        Kalman(64, 32, 100, "gaps"),
    )
}
