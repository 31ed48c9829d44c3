"""Make a normal prior narrower or wider along some combinations of the coefficients."""

from typing import NamedTuple

import numpy as np

from exactbayes.models.core.types import Array

_UNSEEN = 1e-7  # of a combination's prior sd: a smaller share outside the data's span is rounding


class Stretch(NamedTuple):
    """The prior sd of the (m, p) combinations ``rows @ beta`` is multiplied by `factor`.

    The prior of beta given those combinations stays as it is. A factor of zero sets them to zero,
    which is the null hypothesis of a Savage-Dickey ratio.
    """

    rows: Array
    factor: float

    def apply(self, mean: Array, root: Array, rank: int | None = None) -> tuple[Array, Array]:
        """Return the new mean and root of ``beta = mean + root @ z``, with z standard normal.

        If the data inform only the first `rank` of the z, the combinations that involve the others
        are left alone: their prior is arbitrary.
        """
        lengths = np.linalg.norm(self.rows @ root, axis=1, keepdims=True)
        rows = self.rows / np.where(lengths > 0, lengths, 1.0)
        if rank is not None and rank < root.shape[1]:
            left, sizes, _ = np.linalg.svd(rows @ root[:, rank:])
            rows = left[:, np.sum(sizes > _UNSEEN) :].T @ rows
        axes, upper = np.linalg.qr((rows @ root).T)
        if self.factor == 0:
            mean = mean - root @ axes @ np.linalg.solve(upper.T, rows @ mean)
        return mean, root + (self.factor - 1) * (root @ axes) @ axes.T
