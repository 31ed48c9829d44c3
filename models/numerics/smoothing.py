"""A smooth density from weighted values: the log-spline that has their moments.

The log density is a cubic spline with knots near quantiles, fitted by maximum likelihood.
Quadrature points integrate a smooth spline far better than the steps of an empirical distribution
function. Independent replicates show how noisy the moments are, which sets the number of knots
(Takeuchi's criterion) and measures the accuracy of the result.
"""

from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.numerics.line import NODES, WEIGHTS, LineDensity, panel_nodes

_KNOTS = 63  # one less than a power of two, so that every other one leaves a nested set
_EVEN_PANELS = 24  # besides those between knots, so that none in a tail is too long for its nodes
_FAR_TAIL = 1e-6  # no knot has less mass beyond it
_POINTS_PER_KNOT = 6  # more than one from each replicate of a lattice
_FLOOR = 1e-13  # mass lent to every panel, so that an empty one has a finite log density
_CAUTION = 2.0  # times Takeuchi's penalty, which is itself noisy with few replicates
_QUANTILE_POINTS = 20_000  # place the knots well enough, and sort quickly
_MAX_STEPS = 80  # of Newton's method, which usually needs ten
# From a panel's Legendre moments up to degree 3, to masses at its nodes.
_TO_NODES = legendre.legvander(NODES, 3) * (np.arange(4) + 0.5) * WEIGHTS[:, None]


class Smoothed(NamedTuple):
    """A density, and the number of independent draws that would give as good a one."""

    density: LineDensity
    effective_draws: float


class _Fit(NamedTuple):
    mass: Array  # (n_nodes,)
    variance: Array  # (n_nodes,), of the cumulative sums of `mass`
    log_likelihood: float
    penalty: float  # Takeuchi's: twice what the noise alone adds to the log likelihood


def smooth(values: Array, weights: Array, replicate: NDArray[np.integer]) -> Smoothed:
    """Fit a density to (m,) values whose weights sum to one, numbered by replicate from 0."""
    knots, edges = _knots_and_edges(values, weights)
    masses = _move_to_nodes(values, weights, replicate, edges)
    # From the middle knot alone to all of them.
    strides = [2**power for power in range((len(knots) // 2).bit_length(), -1, -1)]
    tried = (_fit(masses, edges, knots[len(knots) // 2 % n :: n]) for n in strides)
    accepted: list[_Fit] = []
    rejected: list[_Fit] = []
    for fit in filter(None, tried):
        if accepted and not _is_better(fit, accepted):
            rejected.append(fit)
            break
        accepted.append(fit)
    neighbours = accepted[-2:-1] + rejected
    if not neighbours:
        raise ValueError("cannot smooth this marginal: its values are too irregular")
    best = accepted[-1]
    density = LineDensity(edges, best.mass.reshape(-1, len(NODES)) / _node_widths(edges), 0.0, 0.0)
    return Smoothed(density, max(_effective_draws(best, other) for other in neighbours))


def mix(pieces: list[Smoothed], shares: Array) -> Smoothed:
    """Return the mixture of some smoothed densities."""
    edges = np.unique(np.concatenate([piece.density.edges for piece in pieces]))
    nodes = panel_nodes(edges[:-1], edges[1:])
    density = np.tensordot(shares, [piece.density.pdf(nodes) for piece in pieces], 1)
    variance = shares @ [1 / piece.effective_draws for piece in pieces]
    return Smoothed(LineDensity(edges, density, 0.0, 0.0), float(1 / variance))


def _is_better(fit: _Fit, coarser: list[_Fit]) -> bool:
    """Tell whether more knots gain more than their noise would.

    A gain larger than the one before it is suspect: the spline may have found the lattice's planes.
    """
    gains = np.diff([each.log_likelihood for each in (*coarser, fit)])
    suspect = len(gains) > 1 and gains[-1] > gains[-2]
    return gains[-1] > _CAUTION * (10 if suspect else 1) * (fit.penalty - coarser[-1].penalty)


def _effective_draws(fit: _Fit, other: _Fit) -> float:
    """Count as bias whatever another number of knots changes, beyond its own noise."""
    below = fit.mass.cumsum()
    spread = np.maximum(below * (1 - below), 0.005)
    noise = fit.mass @ (fit.variance / spread)
    bias = fit.mass @ (((below - other.mass.cumsum()) ** 2 - other.variance) / spread)
    return float(1 / (noise + max(float(bias), 0)))


def _knots_and_edges(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return the inner knots, and the edges of panels that span all the values.

    Knots are even in the sum of two rulers. The normal score crowds them where the mass is, and the
    distance from the median puts some into long tails.
    """
    stride = len(values) // _QUANTILE_POINTS | 1  # odd, so as not to fall in step with a lattice
    order = stride * np.argsort(values[::stride])
    ordered, mass = values[order], weights[order] / weights[order].sum()
    below = np.clip(mass.cumsum() - mass / 2, _FAR_TAIL, 1 - _FAR_TAIL)
    low, median, high = np.interp([0.16, 0.5, 0.84], below, ordered)
    if not high > low:
        raise ValueError("cannot smooth this marginal: it is nearly constant")
    scale = (high - low) / 2
    ruler = special.ndtri(below) + np.arcsinh((ordered - median) / scale)
    first, last = np.interp([2 * _FAR_TAIL, 1 - 2 * _FAR_TAIL], below, ruler)
    places = np.searchsorted(ruler, np.linspace(first, last, _KNOTS + 2)[1:-1])
    # A spline would spike on the points of an interval that held only a few.
    ranks: NDArray[np.intp] = np.round(places / _POINTS_PER_KNOT).astype(np.intp) * _POINTS_PER_KNOT
    knots = np.unique(ordered[ranks[(ranks > 0) & (ranks < len(ordered) - _POINTS_PER_KNOT)]])
    extremes = np.array([values.min(), values.max()])
    knots = knots[(extremes[0] < knots) & (knots < extremes[1])]
    first, last = np.arcsinh((extremes - median) / scale)
    even = np.linspace(first, last, _EVEN_PANELS + 1)[1:-1]
    return knots, np.unique(np.r_[extremes, knots, median + scale * np.sinh(even)])


def _node_widths(edges: Array) -> Array:
    return np.diff(edges)[:, None] / 2 * WEIGHTS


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


def _fit(masses: Array, edges: Array, inner_knots: Array) -> _Fit | None:
    """Fit the spline with these knots, if it has a best fit."""
    from scipy.interpolate import BSpline

    knots = np.r_[[edges[0]] * 4, inner_knots, [edges[-1]] * 4]
    basis = BSpline(knots, np.eye(len(knots) - 4), 3)(panel_nodes(edges[:-1], edges[1:]).ravel())
    observed = masses.sum(axis=0) + _FLOOR * np.tile(WEIGHTS, len(edges) - 1)
    # The histogram is the start. It is least to be trusted where it is lowest.
    panel_mass = np.maximum(observed.reshape(len(edges) - 1, -1).sum(axis=1), _FLOOR)
    heights = np.log(panel_mass / np.diff(edges)).repeat(len(NODES))
    emphasis = panel_mass.repeat(len(NODES)) ** 0.1
    start = np.linalg.lstsq(basis * emphasis[:, None], heights * emphasis)[0]
    try:
        mass, log_likelihood = _maximise(basis, _node_widths(edges).ravel(), observed, start)
        noise = (masses - masses.sum(axis=1, keepdims=True) * observed) @ basis
        noise *= np.sqrt(len(masses) / (len(masses) - 1))
        shifts = np.linalg.solve(basis.T * mass @ basis, noise.T)
    except np.linalg.LinAlgError:
        return None
    variance = (((basis @ shifts).T * mass).cumsum(axis=1) ** 2).sum(axis=0)
    penalty = abs(np.sum(noise.T * shifts))
    return _Fit(mass / mass.sum(), variance, log_likelihood, penalty)


def _maximise(basis: Array, widths: Array, observed: Array, theta: Array) -> tuple[Array, float]:
    """Maximise the concave Poisson form of the likelihood, whose optimum has total mass one."""
    moments = observed @ basis

    def evaluate(theta: Array) -> tuple[Array, float]:
        with np.errstate(over="ignore"):
            mass = widths * np.exp(basis @ theta)
            return mass, float(moments @ theta - mass.sum())

    exponents = basis @ theta
    theta = theta - exponents.max() - np.log(widths @ np.exp(exponents - exponents.max()))
    mass, value = evaluate(theta)
    for _ in range(_MAX_STEPS):
        gradient = moments - mass @ basis
        step = np.linalg.solve(basis.T * mass @ basis, gradient)
        if abs(gradient @ step) < 1e-12:
            return mass, value
        for length in 0.5 ** np.arange(50):
            trial_mass, trial_value = evaluate(theta + length * step)
            if trial_value > value:
                theta, mass, value = theta + length * step, trial_mass, trial_value
                break
        else:
            break
    if not abs(gradient @ step) < 1e-7:
        raise np.linalg.LinAlgError("the moments are not those of any such density")
    return mass, value
