"""The terms' columns, worked out again for the PyMC side.

The prior is that of orthonormal contrasts and whitened covariates, so the coding is part of it.
"""

from dataclasses import replace

import numpy as np
from scipy import linalg

from exactbayes.models.anova.layout import Layout, Term
from exactbayes.models.core.types import Array


def recode(layout: Layout) -> tuple[Layout, Array]:
    """Return the layout with this side's columns, and the map from ``theta`` to ``effect``."""
    fixed, random = (tuple(_code(t, layout) for t in ts) for ts in (layout.fixed, layout.random))
    effects = linalg.block_diag(*(term.effects for term in fixed))
    return replace(layout, fixed=fixed, random=random), effects


def _code(term: Term, layout: Layout) -> Term:
    n = len(layout.y)
    columns: Array = np.ones((n, 1))
    effects: Array = np.ones((1, 1))
    for name in term.variables:
        if factor := layout.factors.get(name):
            level, j = np.arange(len(factor.levels))[:, None], np.arange(1, len(factor.levels))
            helmert = ((level < j) - j * (level == j)) / np.sqrt(j * (j + 1))
            columns = np.einsum("ij,ik->ijk", columns, helmert[factor.codes]).reshape(n, -1)
            effects = np.kron(effects, helmert)
        else:
            columns = columns * (layout.covariates[name] - layout.covariates[name].mean())[:, None]
    if set(term.variables) - layout.factors.keys():
        left, lengths, right = np.linalg.svd(columns / np.sqrt(n), full_matrices=False)
        columns, effects = left @ right * np.sqrt(n), effects @ (right.T / lengths) @ right
    return term._replace(columns=columns, effects=effects)
