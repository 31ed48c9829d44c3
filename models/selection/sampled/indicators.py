"""The prior of the terms' indicators, independent or respecting marginality."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.basic import BernoulliRV
from pytensor.tensor.random.op import RandomVariable
from scipy import signal, special
from scipy.sparse import csgraph

from exactbayes.models.core.types import Array
from exactbayes.models.selection.subset_prior import SubsetPrior

_MAX_CHOICES = 2**20  # of linked lower terms: 20 variables crossed in pairs, and a few seconds


def add_indicators(subsets: SubsetPrior) -> Any:
    """Add ``included``, over the dimension ``term``, to the open model."""
    chances, rate = subsets.inclusion, subsets.rate
    if subsets.needs.any():
        settings = chances, [rate.a, rate.b] if rate else [0, 0], subsets.needs
        return HeredityBernoulli("included", *settings, *log_prior_terms(subsets), dims="term")
    if rate:
        chances = pt.where(subsets.free, pm.Beta("inclusion_rate", rate.a, rate.b), chances)
    return pm.Bernoulli("included", chances, dims="term")


def log_prior_terms(subsets: SubsetPrior) -> tuple[Array, Array]:
    """Return `log_odds` by term and `by_size`, with any shared rate integrated out.

    If `chosen` marks the free terms that are in, a subset that respects marginality has the log
    probability ``chosen @ log_odds + by_size[chosen.sum()]``.
    """
    chances, n_free = np.where(subsets.free, subsets.inclusion, 0.5), subsets.free.sum()
    log_in, log_out, sizes = np.log(chances), np.log1p(-chances), np.arange(n_free + 1)
    if not (rate := subsets.rate):
        total = sum(map(special.logsumexp, _choices(subsets.needs, log_in, log_out)))
        return log_in - log_out, np.full(n_free + 1, log_out[subsets.free].sum() - total)
    counts = np.ones((1, 1))  # of the choices that put i terms in and j terms out
    ones, zeros = np.ones(len(chances), np.int16), np.zeros(len(chances), np.int16)
    tallies = _choices(subsets.needs, ones, zeros), _choices(subsets.needs, zeros, ones)
    for n_in, n_out in zip(*tallies, strict=True):
        table = np.zeros((n_in.max() + 1, n_out.max() + 1))
        np.add.at(table, (n_in, n_out), 1)
        counts = signal.convolve2d(counts, table)
    i, j = counts.nonzero()
    total = special.logsumexp(special.betaln(rate.a + i, rate.b + j), b=counts[i, j])
    return np.zeros(len(chances)), special.betaln(rate.a + sizes, rate.b + n_free - sizes) - total


def _choices(needs: NDArray[np.bool_], if_in: NDArray, if_out: NDArray) -> Iterator[NDArray]:
    """For each group of linked terms, sum the terms' weights under each choice of its lower terms.

    A term that lacks a lower term is out. A highest term that has them all adds nothing, since its
    two probabilities sum to one.
    """
    group = csgraph.connected_components(needs, directed=False)[1]
    order = np.argsort(needs.sum(axis=1))  # lower terms come first
    for label in np.unique(group[needs.any(axis=1)]):
        lower: list[int] = []
        chosen, sums = np.zeros((0, 1), bool), np.zeros(1, if_in.dtype)
        for term in order[group[order] == label]:
            may_enter = chosen[needs[term, lower]].all(axis=0)
            if not needs[:, term].any():
                sums = sums + if_out[term] * ~may_enter
                continue
            is_in = np.repeat([False, True], [len(sums), int(may_enter.sum())])
            if len(is_in) > _MAX_CHOICES:
                raise ValueError("too many terms are crossed: force some lower terms")
            chosen = np.vstack([np.hstack([chosen, chosen[:, may_enter]]), is_in])
            sums = np.r_[sums + if_out[term], sums[may_enter] + if_in[term]]
            lower.append(term)
        yield sums


class HeredityBernoulliRV(BernoulliRV):
    """A kind of Bernoulli variable, because that is what gets PyMC's binary Gibbs updates."""

    name = "heredity_bernoulli"
    signature = "(k),(r),(k,k),(k),(s)->(k)"
    _print_name = ("HeredityBernoulli", "\\operatorname{HeredityBernoulli}")
    __call__ = RandomVariable.__call__

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> Any:
        """Draw subsets by rejection; the last argument is the size."""
        chances, (a, b), needs = (x.ravel() for x in arguments[:3])
        k, shape = len(chances), arguments[-1] or ()
        found, free = np.empty((0, k), np.int64), (chances > 0) & (chances < 1)
        while len(found) < (wanted := int(np.prod(shape))):
            batch = wanted + 1000, 1
            each = np.where(free, rng.beta(a, b, batch), chances) if a else chances
            tried = rng.random((batch[0], k)) < each
            found = np.vstack([found, tried[~(~tried @ needs.reshape(k, k).T * tried).any(axis=1)]])
        return found[:wanted].reshape(*shape, k)


@numba_core_rv_funcify.register(HeredityBernoulliRV)
def _draw_in_python(op: Any, node: Any) -> None:
    raise NotImplementedError  # PyTensor then calls rng_fn, and not its own code for a Bernoulli


class HeredityBernoulli(pm.Discrete):
    """Bernoulli indicators, given that each included term has its lower terms (strong heredity).

    A Potential on independent indicators would have this density too, but prior draws ignore it.
    """

    rv_op = HeredityBernoulliRV()

    @classmethod
    def dist(cls, *settings: Any, **kwargs: Any) -> Any:
        """Take the chances, the rate's a and b (zeros for none), `needs` and `log_prior_terms`."""
        return super().dist([pt.as_tensor(np.asarray(x, float)) for x in settings], **kwargs)

    def support_point(rv: Any, size: Any, chances: Any, *others: Any) -> Any:
        """Start from the largest subset, which has every lower term."""
        return pt.broadcast_to(pt.where(chances > 0, 1, 0), rv.shape)

    def logp(value: Any, chances: Any, rate: Any, needs: Any, log_odds: Any, by_size: Any) -> Any:
        """Return the log probability of (..., k) indicators."""
        in_range = (value >= pt.floor(chances)) & (value <= pt.ceil(chances))
        n_lacking = ((1 - value)[..., None, :] * needs * value[..., None]).sum(axis=(-2, -1))
        size = (value * in_range * (chances < 1)).sum(axis=-1)
        log_probability = (value * log_odds).sum(axis=-1) + by_size.ravel()[size]
        return pt.where(in_range.all(axis=-1) & pt.eq(n_lacking, 0), log_probability, -np.inf)
