"""The spike-and-slab model in PyMC, with the indicator summed out or explicit.

In both forms ``position`` gives the parameter's value under each hypothesis (see `branches`), and
the data depend only on the chosen value. Prior and posterior predictive draws and pointwise log
likelihoods are therefore those of the spike-and-slab model itself.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from exactbayes.models.core.protocol import Array
from exactbayes.models.point_null.arrays import Tensor, held_fixed, log_sum
from exactbayes.models.point_null.branches import Branches, branches_of

if TYPE_CHECKING:
    from exactbayes.models.point_null.base import PointNullTest

_MARGIN = 1e-12  # keeps a pick off the whole numbers, where rounding would change its branch


def summed_out(test: PointNullTest) -> pm.Model:
    """Return the model whose free variables are the position and a continuous pick of a branch."""
    branches = branches_of(test, test.prior_null)
    with pm.Model() as model:
        position = pm.CustomDist("position", logp=branches.log_prior, random=branches.draw_prior)
        before, after = map(_log_shares, branches.log_densities(position))
        pick = pm.CustomDist(
            "pick",
            before,
            after,  # read by the transform alone
            signature="(k),(k)->()",
            logp=lambda value, before, after: before[_branch(value)],
            random=lambda before, after, rng, size: draw_pick(before, rng, size),
            support_point=lambda rv, size, *shares: _SummedOut().backward(pt.zeros(()), *shares),
            default_transform=_SummedOut(),
        )
        pm.Deterministic("is_null", pt.lt(pick, 1).astype("int64"))
        _observe(test, branches, position, _branch(pick))
    return model


def with_indicator(test: PointNullTest) -> pm.Model:
    """Return the model in which ``is_null`` is a Bernoulli variable, for Gibbs steps."""
    branches = branches_of(test, test.prior_null)
    log_weights = pt.as_tensor(branches.log_weights)
    with pm.Model() as model:
        branch = 1 - pm.Bernoulli("is_null", test.prior_null)
        if len(test.alternative_regions) == 2:
            branch *= 1 + pm.Bernoulli("is_above", logit_p=log_weights[2] - log_weights[1])
        position = pm.CustomDist(
            "position",
            branch,
            logp=lambda value, branch: (branches.log_densities(value)[0] - log_weights)[branch],
            random=branches.draw_on,
        )
        _observe(test, branches, position, branch)
    return model


def _log_shares(log_densities: Tensor) -> Tensor:
    """Normalise over the branches, the last axis."""
    return log_densities - log_sum(log_densities)[..., None]


def draw_pick(shares: Array, rng: np.random.Generator, size: Tensor = None) -> Array:
    """Draw a branch from its log probabilities (..., n_branches), plus a uniform fraction."""
    shape = shares.shape[:-1] if size is None else tuple(size)
    branch = np.argmax(shares + rng.gumbel(size=(*shape, shares.shape[-1])), axis=-1)
    return branch + rng.uniform(_MARGIN, 1 - _MARGIN, shape)


class _SummedOut(Transform):
    """Maps a pick to the logit of its distribution function given the position and the data.

    The pick lies in (k, k + 1) on branch k, so the posterior jumps at the whole numbers. The
    Jacobian of this map cancels the jumps. What NUTS sees is the sum over the branches, times a
    logistic density, and every draw still comes with its indicator.
    """

    name = "summed"
    ndim_supp = 0

    def forward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        shares = inputs[-1]
        passed = pt.clip(value[..., None] - np.arange(shares.type.shape[-1]), 0, 1)
        return log_sum(shares + pt.log(passed)) - log_sum(shares + pt.log1p(-passed))

    def backward(self, value: Tensor, *inputs: Tensor) -> Tensor:
        branch, shares = self._branch_at(value, inputs[-1]), pt.exp(inputs[-1])
        into = pt.sigmoid(value) - (pt.cumsum(shares) - shares)[branch]
        fraction = into / pt.maximum(shares[branch], np.finfo(float).tiny)
        return held_fixed(branch + pt.clip(fraction, _MARGIN, 1 - _MARGIN))

    def log_jac_det(self, value: Tensor, *inputs: Tensor) -> Tensor:
        shares = inputs[-1]
        return -pt.softplus(value) - pt.softplus(-value) - shares[self._branch_at(value, shares)]

    @staticmethod
    def _branch_at(value: Tensor, shares: Tensor) -> Tensor:
        cuts = range(1, shares.type.shape[-1])
        passed = [value > log_sum(shares[:cut]) - log_sum(shares[cut:]) for cut in cuts]
        return sum(each.astype("int64") for each in passed)


def _branch(pick: Tensor) -> Tensor:
    return pt.floor(pick).astype("int64")


def _observe(test: PointNullTest, branches: Branches, position: Tensor, branch: Tensor) -> None:
    parameter = pm.Deterministic(test.parameter, branches.parameter(position)[branch])
    ((name, values),) = test.observed.items()
    data = pm.Data(f"{name}_data", np.array(values), dims="obs" if values.ndim else None)
    branches.statement.observe(parameter, data)
