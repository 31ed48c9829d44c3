"""The basis of the polynomials in several variables."""

import itertools

import numpy as np

from exactbayes.models.core.types import Array


def monomials(points: Array, degree: int) -> Array:
    """Return the (n_terms, m) products of the coordinates of (m, d) points, up to a degree."""
    found: dict[tuple[int, ...], Array] = {(): np.ones(len(points))}
    columns = np.ascontiguousarray(points.T)
    for order in range(1, degree + 1):
        for axes in itertools.combinations_with_replacement(range(len(columns)), order):
            found[axes] = found[axes[:-1]] * columns[axes[-1]]
    return np.array(list(found.values()))
