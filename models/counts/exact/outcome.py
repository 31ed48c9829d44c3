"""The distribution of a new count, whose mean is itself uncertain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.roots import invert_integer_cdf

_REACH = 4.8  # normal scores, beyond which lies a millionth of the mean's distribution
_STEPS = 0.01, 0.6  # between scores: the finest errs by 0.005 sd at worst, the widest by far less
_SMALL = 256  # counts: adding up so many probabilities costs as much as one step of bisection
_MAX_MEAN = 1e100  # keeps squares finite


def new_count(latents: Sequence[Marginal], shares: Array, cv_squared: Array) -> Mixture:
    """Mix Poisson or negative binomial laws over the distribution of their mean.

    With probability ``shares[k]`` the mean has the (m,) distributions ``latents[k]``, and the
    variance given the mean is ``mean + cv_squared[k] * mean**2``.
    """
    means, sds = np.array([[each.mean(), each.std()] for each in latents]).swapaxes(0, 1)
    noise = means + cv_squared[:, None] * (means**2 + sds**2)
    mean = shares @ means
    sd = np.sqrt(shares @ (noise + sds**2 + (means - mean) ** 2))
    # The trapezoid rule is accurate while neighbouring nodes are within the noise of each other.
    with np.errstate(divide="ignore", invalid="ignore"):
        step = np.fmin.reduce(np.sqrt(noise) / sds / 2, axis=None, initial=_STEPS[1])
    scores = np.linspace(-_REACH, _REACH, int(2 * _REACH / max(step, _STEPS[0])) + 1)
    nodes = np.vstack([each.ppf(special.ndtr(scores)[:, None]) for each in latents]).T
    weights = np.outer(shares, special.softmax(-(scores**2) / 2)).ravel()
    counts = _Counts(
        np.minimum(nodes, _MAX_MEAN), cv_squared.repeat(len(scores)), weights, mean, sd
    )
    return Mixture.average([counts], [1.0])


@dataclass(frozen=True, eq=False)
class _Counts:
    """A batch of (m,) mixtures of counts, whose components have the (m, k) means `nodes`."""

    nodes: Array
    cv_squared: Array
    weights: Array
    means: Array
    sds: Array

    def mean(self) -> Array:
        return self.means

    def std(self) -> Array:
        return self.sds

    def cdf(self, x: ArrayLike) -> Array:
        above = np.maximum(np.floor(np.asarray(x, float))[..., None] + 1, 0)
        if self.cv_squared.any():
            each = special.betainc(
                1 / self.cv_squared, above, 1 / (1 + self.cv_squared * self.nodes)
            )
        else:
            each = special.gammaincc(above, self.nodes)
        return np.select([above == 0, above == np.inf], [0.0, 1.0], each) @ self.weights

    def pmf(self, x: ArrayLike) -> Array:
        x = np.asarray(x, float)
        return np.where(x == np.floor(x), self.cdf(x) - self.cdf(x - 1), 0.0)

    pdf = pmf

    def ppf(self, q: ArrayLike) -> Array:
        q = np.asarray(q, float)
        inside = np.where((q > 0) & (q < 1), q, 0.5) + np.zeros(len(self.nodes))
        found = self._count_up(inside)
        if (large := (found == _SMALL).any(axis=tuple(range(found.ndim - 1)))).any():
            found[..., large] = replace(self, nodes=self.nodes[large])._bisect(inside[..., large])
        return np.select([q == inside, q == 0, q == 1], [found, 0.0, np.inf], np.nan)

    def _count_up(self, q: Array) -> Array:
        """Return quantiles up to `_SMALL`, from the recurrence of the probabilities."""
        cv_squared = np.maximum(self.cv_squared, _MAX_MEAN**-2)  # Poisson's law as a limit
        excess, found, total = cv_squared * self.nodes, np.zeros(q.shape), 0 * self.nodes[:, 0]
        mass, ratio = np.exp(-np.log1p(excess) / cv_squared), self.nodes / (1 + excess)
        for count in range(_SMALL):
            total += mass @ self.weights
            if (total >= q).all():
                break
            found += total < q
            mass *= ratio * ((1 + cv_squared * count) / (count + 1))
        return found

    def _bisect(self, q: Array) -> Array:
        # By Cantelli's inequality, each component's quantile lies within these.
        sd, odds = np.sqrt(self.nodes + self.cv_squared * self.nodes**2), q / (1 - q)
        lower = np.maximum((self.nodes - sd / np.sqrt(odds)[..., None]).min(axis=-1), 0)
        upper = (self.nodes + sd * np.sqrt(odds)[..., None]).max(axis=-1)
        return invert_integer_cdf(self.cdf, q, np.floor(lower), np.ceil(upper))
