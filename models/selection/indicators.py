"""The indicators of the terms as a PyMC variable, independent or respecting marginality."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.basic import BernoulliRV
from pytensor.tensor.random.op import RandomVariable

from exactbayes.models.selection.subset_prior import BetaBinomial, SubsetPrior, draw_subsets


def add_indicators(subsets: SubsetPrior) -> Any:
    """Add ``included``, over the dimension ``term``, to the model in context."""
    if subsets.needs.any():
        rate = [subsets.rate.a, subsets.rate.b] if subsets.rate else [0.0, 0.0]
        settings = subsets.inclusion, rate, 1.0 * subsets.needs, *subsets.log_probability
        return MarginalSubset("included", *settings, dims="term")
    chances = subsets.inclusion
    if subsets.rate:
        rate = pm.Beta("inclusion_rate", subsets.rate.a, subsets.rate.b)
        chances = pt.where(subsets.free, rate, chances)
    return pm.Bernoulli("included", chances, dims="term")


class MarginalSubsetRV(BernoulliRV):
    """A kind of Bernoulli variable, because that is what gets PyMC's binary Gibbs updates."""

    name = "marginal_subset"
    signature = "(k),(r),(k,k),(k),(s)->(k)"
    _print_name = ("MarginalSubset", "\\operatorname{MarginalSubset}")
    __call__ = RandomVariable.__call__

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> Any:
        """Draw subsets of the given size, which is the last argument."""
        inclusion, rate, needs, _, _, size = arguments
        inclusion, rate, shape = inclusion.ravel(), rate.ravel(), size or ()
        beta = BetaBinomial(*rate) if rate.any() else None
        needs = needs.reshape(len(inclusion), -1) > 0
        draws = draw_subsets(inclusion, beta, needs, int(np.prod(shape)), rng)
        return draws.reshape(*shape, len(inclusion)).astype(np.int64)


@numba_core_rv_funcify.register(MarginalSubsetRV)
def _draw_in_python(op: Any, node: Any) -> None:
    raise NotImplementedError  # PyTensor then calls rng_fn, and not its own code for a Bernoulli


class MarginalSubset(pm.Discrete):
    """Indicators given that they respect marginality, with any shared rate integrated out.

    A Potential on independent indicators would have this density too, but prior draws ignore it.
    """

    rv_op = MarginalSubsetRV()

    @classmethod
    def dist(cls, *settings: Any, **kwargs: Any) -> Any:
        """Take `SubsetPrior`'s inclusion, rate (zeros for none), needs and log probability."""
        return super().dist([pt.as_tensor(np.asarray(x, float)) for x in settings], **kwargs)

    def support_point(rv: Any, size: Any, inclusion: Any, *others: Any) -> Any:
        """Start from the largest subset, which has every lower term."""
        return pt.broadcast_to(pt.where(inclusion > 0, 1, 0), rv.shape)

    def logp(value: Any, inclusion: Any, rate: Any, needs: Any, log_odds: Any, by_size: Any) -> Any:
        """Return the log probability of (..., k) indicators."""
        in_range = (value >= pt.floor(inclusion)) & (value <= pt.ceil(inclusion))
        n_lacking = ((1 - value)[..., None, :] * needs * value[..., None]).sum(axis=(-2, -1))
        size = (value * in_range * (inclusion < 1)).sum(axis=-1)
        log_probability = (value * log_odds).sum(axis=-1) + by_size.ravel()[size]
        return pt.where(in_range.all(axis=-1) & pt.eq(n_lacking, 0), log_probability, -np.inf)
