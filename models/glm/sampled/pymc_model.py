"""A generalised linear model as a PyMC user would write it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.sampled.group_effects import add_group_effects
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.prior import mean_and_cholesky
from exactbayes.models.priors.coefficients import NormalPrior
from exactbayes.models.priors.groups import GroupPrior


class PyMCLikelihood(ABC):
    """What the PyMC side needs to know of a likelihood."""

    @abstractmethod
    def distribution(self, eta: TensorVariable, rows: Rows) -> tuple[Any, dict[str, Any]]:
        """Return the PyMC distribution of y, and its parameters given the linear predictor."""

    @abstractmethod
    def pilot(self, eta: Array, rows: Rows) -> tuple[Array, Array, Array]:
        """Return each row's log likelihood up to a constant, its slope and its information.

        The last two only choose the sampler's coordinates, so rough ones cost nothing but speed.
        """

    def log_constant(self, rows: Rows) -> float | None:
        """Return what the sum of `pilot`'s values lacks; None if a parameter changes that."""
        return None

    def pilot_start(self, rows: Rows) -> Array:
        """Return the (n,) linear predictor near which the pilot fit begins."""
        return np.zeros(len(rows.y))

    def refined(self, eta: Array, rows: Rows) -> Self:
        """Return the likelihood whose `pilot` has the shape that suits this fit, if it has one."""
        return self

    @abstractmethod
    def log_likelihood(self, eta: TensorVariable, rows: Rows) -> TensorVariable:
        """Return the sampling form's log likelihood, with all its numbers as ``pm.Data``."""


def build(
    likelihood: PyMCLikelihood,
    rows: Rows,
    design: Design,
    prior: Prior,
    groups: Sequence[GroupPrior] = (),
) -> pm.Model:
    """Return the model of coefficients ``beta`` and observed ``y``, in the user's units."""
    mean, cholesky = mean_and_cholesky(prior, rows, design)
    with pm.Model(coords={"coefficient": design.columns}) as model:
        if isinstance(prior, NormalPrior):
            beta = pm.Normal("beta", prior.mean, prior.sd, dims="coefficient")
        else:
            beta = pm.MvNormal("beta", mean, chol=cholesky, dims="coefficient")
        add_response(likelihood, rows, design, beta, groups)
    return model


def add_response(
    likelihood: PyMCLikelihood, rows: Rows, design: Design, beta: Any, groups: Sequence[GroupPrior]
) -> None:
    """Add the data, any group effects and the observed ``y`` to the open model."""
    labels, each = design.obs_labels, rows.observations
    if (rows.weights != 1).any():
        rows, labels = rows.pick(each), range(len(each))
    pm.modelcontext(None).add_coord("obs", labels)
    eta = (X := pm.Data("X", rows.matrix, dims=("obs", "coefficient"))) @ beta
    # As floats, since pm.Data cuts integers down to 32 bits.
    y = pm.Data("y_observed", rows.y.astype(float), dims="obs")
    if rows.offset.any():
        eta += pm.Data("offset", rows.offset, dims="obs")
    for group in groups:
        eta += add_group_effects(group, each)
    family, parameters = likelihood.distribution(eta, rows)
    family("y", **parameters, observed=y, shape=X.shape[0], dims="obs")
