"""Data for the logistic tests, and an integral that shares nothing with the library's."""

import numpy as np
from scipy import special

from tests.data import example

SEPARATED = np.array([[1, -2], [1, -1], [1, 1], [1, 2]]), np.array([0, 0, 1, 1])


def simulate(n_rows, size, seed=0, strength=1.0):
    """An intercept and correlated columns; a great `strength` separates the outcomes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, size)) + 0.7 * rng.normal(size=(n_rows, 1))
    X[:, 0] = 1
    beta = rng.normal(size=size) * strength / np.sqrt(size)
    return X, (rng.random(n_rows) < special.expit(X @ beta)).astype(int)


def standardised(frame, columns):
    return frame.assign(**{c: (frame[c] - frame[c].mean()) / frame[c].std() for c in columns})


def mtcars():
    return standardised(example("mtcars"), ["wt", "hp"])


def grid_posterior(X, y, mean, sd, steps):
    """Return the log evidence, (m, p) points and (m,) weights of a plain grid over the prior."""
    scores = np.linspace(-7.5, 7.5, steps)
    z = np.stack(np.meshgrid(*[scores] * X.shape[1]), axis=-1).reshape(-1, X.shape[1])
    beta = mean + sd * z
    log_mass = (np.log((scores[1] - scores[0]) / np.sqrt(2 * np.pi)) - z**2 / 2).sum(axis=1)
    for row, outcome in zip(X, y, strict=True):
        log_mass += special.log_expit((2 * outcome - 1) * (beta @ row))
    return special.logsumexp(log_mass), beta, special.softmax(log_mass)
