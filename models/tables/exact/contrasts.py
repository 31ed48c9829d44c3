"""The log odds ratio and the difference of two independent beta variables.

Row i of the (2, 2) `shapes` holds the shapes of a failure and of a success, all at least one. The
contrasts are of the second row against the first. Each density is a convolution, taken in logs, so
that the mass on one side of zero keeps its digits however small it is.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.fisher_scale import TANH
from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.point_null.exact.conjugate import log_logit_beta_density

_REACH = 400.0  # on the logit scale, beyond any peak that matters
_DEPTH = 40.0  # nats below its peak at which an inner integrand is cut off
_SEARCH, _TRAPEZOID = np.linspace(0, 1, 33), np.linspace(0, 1, 257)
_ZOOMS = 12  # each narrows the search up to sixteen-fold
_SIDES = {-1: (-np.inf, 0.0), 0: (-np.inf, np.inf), 1: (0.0, np.inf)}


def log_odds_ratio(shapes: Array, side: int = 0) -> LineDensity:
    """Return the distribution on one side of zero, whose log probability is `log_integral`."""

    def log_density(contrast: Array) -> Array:
        return _integrate_peaks(partial(_log_joint, shapes, contrast[:, None]), contrast.size)

    centre = np.diff(np.log(shapes[:, 1] / shapes[:, 0]))
    return integrate_line(log_density, centre, np.sqrt(np.sum(1 / shapes)), *_SIDES[side])


def risk_difference(shapes: Array, side: int = 0) -> LineDensity:
    """Return the distribution of the difference of the rates, which is tanh(t) along the line."""

    def log_density(t: Array) -> Array:
        rise, fall = (np.maximum(sign * np.tanh(t), 0)[:, None] for sign in (1, -1))
        room = 2 * special.expit(-2 * np.abs(t))[:, None]  # 1 - |difference|

        def log_joint(v: Array) -> Array:
            below, above = room * special.expit(v), room * special.expit(-v)
            rates = (below + fall, above + rise), (below + rise, above + fall)
            return np.log(below * above / room) + sum(
                _log_logit_density(row, np.log(p / q)) - np.log(p) - np.log(q)
                for row, (p, q) in zip(shapes, rates, strict=True)
            )

        return _integrate_peaks(log_joint, t.size) + np.log(room * (2 - room))[:, 0]

    (q, p), total = shapes.T / shapes.sum(axis=1), shapes.sum(axis=1)
    up, down = p[1] + q[0], p[0] + q[1]
    width = np.sqrt(np.sum(p * q / total)) / (up * down)
    # The density has a kink at zero, so a panel ends there.
    return integrate_line(log_density, [np.log(up / down) / 2, 0], width, *_SIDES[side]).mapped(
        TANH
    )


def draw_first_logit(shapes: Array, contrast: Array, rng: np.random.Generator) -> Array:
    """Draw the first row's log odds given each of (n,) log odds ratios, by rejection.

    A concave log density that has fallen by 1 at `reach` on both sides of its mode lies below
    the Laplace envelope 1 - |x| / reach.
    """
    mode, sizes = np.zeros(contrast.size), shapes.sum(axis=1)
    for step in _REACH / 2.0 ** np.arange(1, 50):
        fitted = sizes @ special.expit([mode, mode + contrast])
        mode += step * np.sign(shapes[:, 1].sum() - fitted)
    top = _log_joint(shapes, contrast, mode)
    reach = np.full(contrast.size, np.sum(shapes.prod(axis=1) / sizes) ** -0.5)
    while (
        short := (_log_joint(shapes, contrast, mode + np.outer([-1, 1], reach)) > top - 1).any(0)
    ).any():
        reach[short] *= 1.5
    draws, left = np.empty(contrast.size), np.arange(contrast.size)
    while left.size:
        x = rng.laplace(size=left.size)
        draws[left] = mode[left] + reach[left] * x
        log_chance = _log_joint(shapes, contrast[left], draws[left]) - top[left] - 1 + np.abs(x)
        left = left[rng.exponential(size=left.size) < -log_chance]
    return draws


def _log_joint(shapes: Array, contrast: Array, logit: Array) -> Array:
    return _log_logit_density(shapes[0], logit) + _log_logit_density(shapes[1], logit + contrast)


def _log_logit_density(shapes: Array, logit: Array) -> Array:
    failures, successes = shapes
    return log_logit_beta_density(successes, failures, logit - np.log(successes / failures))


def _integrate_peaks(log_density: Callable[[Array], Array], n: int) -> Array:
    """Return the log integrals of n smooth functions with one peak each, (n, m) -> (n, m)."""
    start, span = np.full((n, 1), -_REACH), np.full((n, 1), 2 * _REACH)
    for _ in range(_ZOOMS):
        values = log_density(start + span * _SEARCH)
        high = values >= values.max(axis=1, keepdims=True) - _DEPTH
        lower = np.where(high, _SEARCH, 1).min(axis=1, keepdims=True) - _SEARCH[1]
        upper = np.where(high, _SEARCH, 0).max(axis=1, keepdims=True) + _SEARCH[1]
        start, span = start + span * lower, span * (upper - lower)
        if (upper - lower).min() > 0.5:
            break
    values = log_density(start + span * _TRAPEZOID)
    return special.logsumexp(values, axis=1) + np.log(span[:, 0] * _TRAPEZOID[1])
