"""Quantiles of a distribution function that has no closed inverse."""

from collections.abc import Callable

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array

_MAX_STEPS = 200  # bisection alone would shrink the bracket by 1e-60
_NEARLY = 1e-8  # one more Newton step squares this relative error


def invert_cdf(
    cdf: Callable[[Array], Array],
    pdf: Callable[[Array], Array],
    q: Array,
    lower: Array,
    upper: Array,
    start: Array | None = None,
) -> Array:
    """Solve ``cdf(x) = q`` elementwise between `lower` and `upper`, all of one shape.

    Newton's method on the scale of normal scores, where tails are nearly straight, bisecting
    whenever a step would leave the bracket or fails to halve. SciPy's bracketing solvers cannot
    use the density, and cost milliseconds a call before any work.
    """
    x, goal = (lower + upper) / 2 if start is None else start, special.ndtri(q)
    last_step = np.full(x.shape, np.inf)  # of Newton; after a bisection any step may be tried
    done = np.zeros(x.shape, dtype=bool)
    for _ in range(_MAX_STEPS):
        below = cdf(x)
        excess, score = below - q, special.ndtri(below)
        lower, upper = np.where(excess < 0, x, lower), np.where(excess < 0, upper, x)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            # Close to the root the difference of two scores would be all rounding.
            far = (score - goal) * np.exp(-(score**2) / 2) / np.sqrt(2 * np.pi)
            newton = x - np.where(np.abs(score - goal) < _NEARLY, excess, far) / pdf(x)
        useful = (lower <= newton) & (newton <= upper) & (np.abs(newton - x) < last_step / 2)
        last = np.abs(excess) <= _NEARLY * np.minimum(q, 1 - q) + 2 * np.spacing(q)
        last |= (newton == x) | (upper - lower <= 2 * np.spacing(np.abs(x)))
        moved = np.select([done, useful, last], [x, newton, x], (lower + upper) / 2)
        x, last_step, done = moved, np.where(useful, np.abs(moved - x), np.inf), done | last
        if done.all():
            break
    return x


def invert_integer_cdf(
    cdf: Callable[[Array], Array], q: Array, lower: Array, upper: Array
) -> Array:
    """Return the smallest integer from `lower` to `upper` with ``cdf(x) >= q``, by bisection."""
    for _ in range(int(np.max(upper - lower)).bit_length()):
        middle = (lower + upper) // 2
        short = cdf(middle) < q
        lower, upper = np.where(short, middle + 1, lower), np.where(short, upper, middle)
    return upper
