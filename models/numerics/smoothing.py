"""A smooth density from weighted values: the log-spline that has their moments.

The log density is a cubic spline with knots at quantiles, fitted by maximum likelihood. Quadrature
points integrate a smooth spline far better than the steps of an empirical distribution function.
Independent replicates show how noisy the moments are, which sets the number of knots (Takeuchi's
criterion) and measures the accuracy of the result.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.numerics.line import _NODES, _WEIGHTS, LineDensity, _nodes
from exactbayes.models.protocol import Array

_PANELS = 64
_FAR_TAIL = 1e-6  # no knot has less mass beyond it
_FLOOR = 1e-12  # mass lent to every panel, so that an empty one has a finite log density
_CAUTION = 3.0  # times Takeuchi's penalty, which is itself noisy with few replicates
_KNOT_STRIDES = (32, 16, 8, 4, 2)
_QUANTILE_POINTS = 20_000
_MAX_STEPS = 60
_TO_NODES = legendre.legvander(_NODES, 3) * (np.arange(4) + 0.5) * _WEIGHTS[:, None]


class Smoothed(NamedTuple):
    """A density, and the number of independent draws that would give as good a one."""

    density: LineDensity
    effective_draws: float


class _Fit(NamedTuple):
    mass: Array  # (n_nodes,)
    influence: Array  # (n_replicates, n_nodes): how each replicate's noise moves `mass`
    score: float


def smooth(values: Array, weights: Array, replicate: NDArray[np.integer]) -> Smoothed:
    """Fit a density to (m,) values whose weights sum to one, numbered by replicate from 0."""
    edges = _edges(values, weights)
    nodes = _nodes(edges[:-1], edges[1:]).ravel()
    widths = (np.diff(edges)[:, None] / 2 * _WEIGHTS).ravel()
    masses = _move_to_nodes(values, weights, replicate, edges)
    fits = [_fit(nodes, widths, masses, edges, stride) for stride in _KNOT_STRIDES]
    best = max(fits, key=lambda fit: fit.score)
    if not np.isfinite(best.score):
        raise ValueError("cannot smooth this marginal: its values are too irregular")
    below, noise = best.mass.cumsum(), (best.influence.cumsum(axis=1) ** 2).sum(axis=0)
    body = (below > 0.01) & (below < 0.99)
    effective_draws = 1 / np.mean(noise[body] / (below * (1 - below))[body])
    density = (best.mass / widths).reshape(-1, len(_NODES))
    return Smoothed(LineDensity(edges, density, 0.0, 0.0), float(effective_draws))


def _edges(values: Array, weights: Array) -> Array:
    """Return increasing panel edges from the least value to the greatest.

    They are even in the sum of two rulers. The normal score crowds them where the mass is, and the
    distance from the median puts some into long tails and into the gaps between modes.
    """
    stride = len(values) // _QUANTILE_POINTS | 1  # odd, so as not to fall in step with a lattice
    order = stride * np.argsort(values[::stride])
    ordered, mass = values[order], weights[order] / weights[order].sum()
    below = np.clip(mass.cumsum() - mass / 2, _FAR_TAIL, 1 - _FAR_TAIL)
    low, median, high = np.interp([0.16, 0.5, 0.84], below, ordered)
    if not high > low:
        raise ValueError("cannot smooth this marginal: it is nearly constant")
    ruler = special.ndtri(below) + np.arcsinh(2 * (ordered - median) / (high - low))
    ends = np.interp([2 * _FAR_TAIL, 1 - 2 * _FAR_TAIL], below, ruler)
    inner = np.interp(np.linspace(*ends, _PANELS + 1)[1:-1], ruler, ordered)
    return np.unique(np.r_[values.min(), inner, values.max()])


def _move_to_nodes(
    values: Array, weights: Array, replicate: NDArray[np.integer], edges: Array
) -> Array:
    """Return signed masses (n_replicates, n_nodes) that keep each panel's moments to degree 3."""
    panel = np.searchsorted(edges[1:-1], values)
    local = 2 * (values - edges[panel]) / np.diff(edges)[panel] - 1
    shape = int(replicate.max()) + 1, len(edges) - 1
    group = panel + shape[1] * replicate.astype(np.intp)
    terms = legendre.legvander(local, 3).T * weights
    moments = np.array([np.bincount(group, term, shape[0] * shape[1]) for term in terms])
    return (_TO_NODES @ moments).T.reshape(shape[0], -1)


def _fit(nodes: Array, widths: Array, masses: Array, edges: Array, stride: int) -> _Fit:
    """Fit the spline that has a knot at every `stride`-th edge."""
    from scipy.interpolate import BSpline

    inner = edges[1:-1][(len(edges) // 2 - 1) % stride :: stride]
    knots = np.r_[[edges[0]] * 4, inner, [edges[-1]] * 4]
    basis = BSpline(knots, np.eye(len(knots) - 4), 3)(nodes)
    observed = masses.sum(axis=0) + _FLOOR * np.resize(_WEIGHTS, len(nodes))
    # The histogram, exact in each panel's mass, is the start.
    panel_mass = np.maximum(observed.reshape(len(edges) - 1, -1).sum(axis=1), _FLOOR)
    heights = np.log(panel_mass / np.diff(edges)).repeat(len(_NODES))
    emphasis = panel_mass.repeat(len(_NODES)) ** 0.125
    start = np.linalg.lstsq(basis * emphasis[:, None], heights * emphasis)[0]
    try:
        mass, log_likelihood = _maximise(basis, widths, observed, start)
        noise = (masses - masses.sum(axis=1, keepdims=True) * observed) @ basis
        noise *= np.sqrt(len(masses) / (len(masses) - 1))
        shifts = np.linalg.solve(basis.T * mass @ basis, noise.T)
    except np.linalg.LinAlgError:
        return _Fit(observed, masses, -np.inf)
    penalty = _CAUTION * np.sum(noise.T * shifts)
    return _Fit(mass / mass.sum(), (basis @ shifts).T * mass, log_likelihood - penalty)


def _maximise(basis: Array, widths: Array, observed: Array, theta: Array) -> tuple[Array, float]:
    """Maximise the concave Poisson form of the likelihood, whose optimum has total mass one."""
    moments = observed @ basis

    def evaluate(theta: Array) -> tuple[Array, float]:
        with np.errstate(over="ignore"):
            mass = widths * np.exp(basis @ theta)
            return mass, moments @ theta - mass.sum()

    mass, value = evaluate(theta)
    for _ in range(_MAX_STEPS):
        gradient = moments - mass @ basis
        step = np.linalg.solve(basis.T * mass @ basis, gradient)
        if gradient @ step < 1e-13:
            break
        for length in 0.5 ** np.arange(30):
            trial_mass, trial_value = evaluate(theta + length * step)
            if trial_value > value:
                theta, mass, value = theta + length * step, trial_mass, trial_value
                break
        else:
            break
    return mass, value
