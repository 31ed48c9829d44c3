"""Linear algebra on thousands of small lower-triangular matrices at once, each array (k, k, m).

With the batch last, a row's work is one vector operation, several times faster than LAPACK's call
for each matrix; and a matrix that has no Cholesky factor gives NaN without stopping the rest.
"""

import numpy as np

from exactbayes.models.core.types import Array


def diagonal(matrices: Array) -> Array:
    """Return the diagonals, (k, m)."""
    return np.einsum("iim->im", matrices)


def solve(left: Array, right: Array) -> Array:
    """Return inv(left) @ right, where `right` is lower triangular too or is (k, 1, m)."""
    solution = np.broadcast_to(right, (*right.shape[:2], left.shape[-1])).copy()
    for i in range(len(left)):
        solution[i, :i] -= np.einsum("jm,jlm->lm", left[i, :i], solution[:i, :i])
        solution[i, : i + 1] /= left[i, i]
    return solution


def solve_transposed(left: Array, vectors: Array) -> Array:
    """Return inv(left.T) @ vectors for (k, m) vectors."""
    # Reversing both axes turns the upper-triangular system into a lower-triangular one.
    return solve(left.swapaxes(0, 1)[::-1, ::-1], vectors[::-1, None])[::-1, 0]


def cholesky(matrices: Array) -> Array:
    """Return the lower Cholesky factors of symmetric matrices."""
    lower = np.zeros_like(matrices)
    for j in range(len(matrices)):
        column = matrices[j:, j] - np.einsum("ilm,lm->im", lower[j:, :j], lower[j, :j])
        lower[j:, j] = column / np.sqrt(column[0])
    return lower
