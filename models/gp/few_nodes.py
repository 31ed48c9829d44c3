"""Replace an integral's many points by a hundred or so that give the same expectations.

By Tchakaloff's theorem, positive weights on k of the points reproduce any k moments. Non-negative
least squares finds them, as Sommariva and Vianello proposed.
"""

import itertools
from math import comb

import numpy as np
from scipy import optimize

from exactbayes.models.core.protocol import Array
from exactbayes.models.numerics.integral import Integral

_CANDIDATES = 3000
_UNMATCHED = 1000
_MOMENTS = 170
_MAX_DEGREE = 14
_CHUNK = 10_000


def few_nodes(integral: Integral) -> tuple[Array, Array]:
    """Return points, (k, d), and weights, (k,), that match the integral's low moments."""
    points, weights = integral.points, integral.weights
    size = points.shape[1]
    degree = max(k for k in range(_MAX_DEGREE + 1) if k <= 2 or comb(size + k, k) <= _MOMENTS)
    centre = weights @ points
    root = np.linalg.cholesky((points - centre).T * weights @ (points - centre))

    def monomials(rows: Array) -> Array:
        # Drawing in the tails keeps the high powers from being about the tails alone.
        z = np.arcsinh(np.linalg.solve(root, (rows - centre).T) / 2)
        found: dict[tuple[int, ...], Array] = {(): np.ones(len(rows))}
        for order in range(1, degree + 1):
            for axes in itertools.combinations_with_replacement(range(size), order):
                found[axes] = found[axes[:-1]] * z[axes[-1]]
        return np.array(list(found.values()))

    chunks = (slice(start, start + _CHUNK) for start in range(0, len(points), _CHUNK))
    moments = sum(monomials(points[chunk]) @ weights[chunk] for chunk in chunks)
    candidates, shares = integral.rule(_CANDIDATES)
    left, spectrum, basis = np.linalg.svd(monomials(candidates) * np.sqrt(shares), False)
    kept = spectrum > 1e-10 * spectrum[0]
    target = (moments @ left)[kept] / spectrum[kept]
    fitted, mismatch = optimize.nnls(basis[kept], target, maxiter=100 * len(shares))
    if mismatch > 1e-6:  # as with separate modes, between which polynomials swing wildly
        return integral.rule(_UNMATCHED)
    fitted *= np.sqrt(shares)
    return candidates[fitted > 0], fitted[fitted > 0] / fitted.sum()
