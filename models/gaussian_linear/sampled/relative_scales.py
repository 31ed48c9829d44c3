"""A sampling form's scales and correlations, in coordinates where zero is a fair start."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.sampled.group_effects import stacked_scale_priors
from exactbayes.models.priors.scale import ScalePrior

_PLAUSIBLE = 0.01, 0.99  # a start outside these quantiles of a prior could stall a chain


class RelativeScales(NamedTuple):
    """k positive variables with priors of one family, sampled as multiples of (k,) `pilots`."""

    name: str
    priors: Sequence[ScalePrior]
    pilots: Array

    @classmethod
    def near(cls, name: str, priors: Sequence[ScalePrior], guesses: Iterable[float]) -> Self:
        """Take `guesses` as the pilots, as far as the priors allow."""
        pilots = [
            np.clip(x, *each.ppf(_PLAUSIBLE)) for each, x in zip(priors, guesses, strict=True)
        ]
        return cls(name, priors, np.array(pilots))

    def add_to_model(self) -> Any:
        """Add the multiples to the open model, and return the (k,) variables themselves."""
        scaled = [prior.scaled(1 / x) for prior, x in zip(self.priors, self.pilots, strict=True)]
        distribution, settings = stacked_scale_priors(scaled)
        data = {key: pm.Data(f"{key}_of_{self.name}", x) for key, x in settings.items()}
        return distribution(self.name, **data) * pm.Data(f"pilot_{self.name}", self.pilots)

    def at(self, draws: Draws) -> tuple[Array, float]:
        """Return the (m, k) variables, and their log volume for a unit volume of the multiples."""
        return draws[self.name] * self.pilots, np.log(self.pilots).sum()


class PartialCorrelations(NamedTuple):
    """The Cholesky factor of a (k, k) LKJ correlation, from independent beta variables.

    They are the partial correlations of Lewandowski, Kurowicka and Joe (2009), whose logits have
    lighter tails than PyMC's coordinates. With `eta` None the factor is the identity.
    """

    name: str
    k: int
    eta: float | None

    def add_to_model(self) -> Any:
        """Add the variables to the open model, and return the factor."""
        if self.eta is None:
            return np.eye(self.k)
        column = np.tril_indices(self.k, -1)[1]
        shape = pm.Data(f"shape_of_{self.name}", self.eta + (self.k - 2 - column) / 2)
        return self._factor(pt, pm.Beta(self.name, shape, shape))[0]

    def at(self, draws: Draws) -> tuple[Array, Array | float]:
        """Return the (m, k, k) factors, and the log Jacobian of the entries below the diagonal."""
        if self.eta is None:
            return np.eye(self.k), 0.0
        factor, log_length = self._factor(np, draws[self.name])
        return factor, np.tril(np.log(2) + log_length, -1).sum(axis=(1, 2))

    def _factor(self, xp: Any, share: Any) -> tuple[Any, Any]:
        """Each entry takes its partial correlation's part of the length that its row has left."""
        below, place = np.tri(self.k, k=-1), np.zeros((self.k, self.k), int)
        place[np.tril_indices(self.k, -1)] = np.arange(below.sum())
        partial = (2 * share[..., place] - 1) * below
        # A product of matrices would take a second longer to compile.
        log_length = (xp.log1p(-(partial**2))[..., None, :] * below).sum(axis=-1) / 2
        return (partial + np.eye(self.k)) * xp.exp(log_length), log_length
