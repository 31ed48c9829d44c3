"""Laplace's approximation to the marginal posterior of log ``rate_cv``, which picks coordinates."""

import numpy as np
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.counts.exact.likelihoods import NegativeBinomial
from exactbayes.models.glm.exact.laplace import Gaussian
from exactbayes.models.glm.exact.newton import Ascent, first_guess, maximise
from exactbayes.models.glm.rows import Rows
from exactbayes.models.priors.scale import ScalePrior

_FIRST_SCAN = np.arange(-20.0, 7, 2)  # log rate_cv, from Poisson even for counts of 1e15, to 400
_RELEVANT, _STEEP = 10.0, 3.0  # nats: below the top where the scan is refined; between its nodes
_MAX_STEPS = 50  # of Newton's method at a node; a rough mode serves too
_SCORES = np.linspace(-5, 5, 41)  # at which quantiles are matched; less than 1e-6 lies beyond
_KNOTS, _BLUR = np.linspace(-4, 4, 5), 1.2  # in normal scores: too smooth for a lattice to notice


def scan_shapes(
    rows: Rows, prior: Gaussian, cv_prior: ScalePrior
) -> tuple[Array, Array, list[Ascent]]:
    """Return nodes of log rate_cv, Laplace's log marginal there, and the modes of the scores."""
    rows = prior.restate(rows)
    fits = {0.0: first_guess(NegativeBinomial(1.0), rows, 1.0)}
    found, new = {}, sorted(_FIRST_SCAN, key=abs)
    while len(new):
        for node in new:
            likelihood = NegativeBinomial(np.exp(-2 * node))
            nearest = fits[min(fits, key=lambda other: abs(other - node))]
            fits[node] = fit = maximise(likelihood, rows, nearest, 1.0, _MAX_STEPS)
            height = likelihood.total(fit.eta, rows) + likelihood.fixed(rows)
            height += np.linalg.slogdet(fit.root)[1] - fit.point @ fit.point / 2
            found[node] = height + cv_prior.logpdf(np.exp(node)) + node
        nodes, heights = np.array(sorted(found.items())).T
        tops, falls = np.maximum(heights[1:], heights[:-1]), np.abs(np.diff(heights))
        split = (tops > tops.max() - _RELEVANT) & ((falls > _STEEP) | (np.diff(nodes) > 1))
        # A narrow peak may hide between the top and a neighbour that is just as high.
        split[tops == tops.max()] |= falls[tops == tops.max()].max() > _STEEP / 3
        new = ((nodes[1:] + nodes[:-1]) / 2)[split & (np.diff(nodes) > 1e-9)]
    if heights.argmax() in (0, len(nodes) - 1):
        raise ValueError(f"the prior {cv_prior} leaves rate_cv outside the range 2e-9 to 400")
    return nodes, heights, [fits[node] for node in nodes]


def vertex(nodes: Array, heights: Array) -> float:
    """Return the peak of the parabola through the highest node and its neighbours."""
    top = heights.argmax()
    curve, slope, _ = np.polyfit(
        nodes[top - 1 : top + 2] - nodes[top], heights[top - 1 : top + 2], 2
    )
    return nodes[top] - slope / curve / 2


class SmoothQuantiles:
    """A smooth, increasing map from normal scores to about the quantiles of masses on a grid.

    Its slope is a step function, blurred by a normal kernel, whose levels are fitted.
    """

    def __init__(self, grid: Array, masses: Array) -> None:
        from scipy.optimize import lsq_linear

        quantiles = np.interp(special.ndtr(_SCORES), masses.cumsum() - masses / 2, grid)
        self._centre, spread = quantiles.mean(), quantiles.std()
        ramps = -np.diff(_hinges(_SCORES)[0], axis=0, prepend=[_SCORES], append=0)
        basis = np.column_stack([np.ones(len(_SCORES)), ramps.T])
        least = np.r_[-np.inf, np.full(len(_KNOTS) + 1, 0.02)]
        fit = lsq_linear(basis, (quantiles - self._centre) / spread, (least, np.inf), "bvls")
        self._centre, self._slopes = self._centre + spread * fit.x[0], spread * fit.x[1:]

    def __call__(self, scores: Array) -> tuple[Array, Array]:
        """Return the (m,) values and slopes."""
        (hinges, steps), first, changes = _hinges(scores), self._slopes[0], np.diff(self._slopes)
        return self._centre + first * scores + changes @ hinges, first + changes @ steps


def _hinges(scores: Array) -> tuple[Array, Array]:
    """Return (k, m) functions that each begin to rise at one knot, and their slopes."""
    x = (scores - _KNOTS[:, None]) / _BLUR
    steps = special.ndtr(x)
    return _BLUR * (x * steps + np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi)), steps
