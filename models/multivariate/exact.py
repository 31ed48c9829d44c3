"""What the results for an unknown covariance share: their labels and their draws."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from exactbayes.models.core.exact import Marginal, labels
from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.data.labelled import Columns
from exactbayes.models.multivariate import roots
from exactbayes.models.numerics.lazy import LazyMarginals

MAX_DRAWN_ENTRIES = 200_000_000  # draws × k²; each matrix variable then takes 1.6 GB
VECTOR, MATRIX = ("column",), ("column", "other_column")


class Posterior(Protocol):
    """The marginal posteriors of a mean and a covariance, by column number."""

    def mu(self, i: int) -> Marginal: ...
    def sd(self, i: int) -> Marginal: ...
    def corr(self, i: int, j: int) -> Marginal: ...
    def partial_corr(self, i: int, j: int) -> Marginal: ...


def labelled_fields(posterior: Posterior, columns: Columns) -> dict[str, Any]:
    """Return the marginals, dims and coords of an `Exact`. Each pair of columns appears once."""
    dims = {"mu": VECTOR, "sd": VECTOR, "corr": MATRIX, "partial_corr": MATRIX}
    builders: dict[str, Callable[[], Marginal]] = {}
    for name, axes in dims.items():
        for entry in itertools.combinations(range(len(columns)), len(axes)):
            [label] = labels(name, *([columns[i]] for i in entry))
            builders[label] = partial(getattr(posterior, name), *entry)
    coords = dict.fromkeys(MATRIX, columns)
    return {"marginals": LazyMarginals(builders), "dims": dims, "coords": coords}


def check_draw_count(size: int, k: int) -> None:
    """Refuse more draws of k × k matrices than fit in memory."""
    if size * k**2 > MAX_DRAWN_ENTRIES:
        most = MAX_DRAWN_ENTRIES // k**2
        raise ValueError(f"{size} draws of {k} × {k} matrices are too many: the limit is {most}")


def named_draws(mu: Array, root: Array) -> Draws:
    """Name (m, k) draws of the mean and what follows from (m, k, k) roots of the covariance."""
    return {
        "mu": mu,
        "sd": np.linalg.norm(root, axis=-1),
        "corr": roots.correlation(root),
        "partial_corr": roots.partial_correlation(root),
    }
