"""The posteriors of a mixed model and of its submodels, whose evidences test its terms."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.gaussian_linear.exact.prior import restrict_prior
from exactbayes.models.mixed.exact.posterior import MixedPosterior
from exactbayes.models.mixed.exact.rows import Rows
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.priors.groups import find_terms


def posterior_of(
    model: Specification, columns: NDArray[np.intp] | None = None, add_ones: bool = False
) -> MixedPosterior:
    """Return the posterior given all columns of X, or some, after one of ones if `add_ones`."""
    rows = Rows.of(model.design, model.y, model.weights, model.noise_sd)
    prior, constant = model.prior, model.design.constant
    if columns is not None:
        X = np.hstack([np.ones((len(rows.y), int(add_ones))), rows.X[:, columns]])
        rows, prior = replace(rows, X=X), restrict_prior(prior, columns)
        constant = np.eye(1, X.shape[1])[0] if add_ones else None
    return MixedPosterior.of(rows, prior, model.groups, constant, model.noise_sd is not None)


def without_group_term(model: Specification, name: str) -> Specification:
    """Return the model that lacks a group term, or all the terms of a grouping factor."""
    terms = model.design.groups
    if not (places := find_terms(terms, name)):
        raise ValueError(f"unknown group term {name!r}: choose from {[t.label for t in terms]}")
    kept = tuple(group for j, group in enumerate(model.groups) if j not in places)
    design = replace(model.design, groups=tuple(group.term for group in kept))
    return replace(model, design=design, groups=kept)
