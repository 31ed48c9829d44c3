"""A PyMC model's prior and likelihood as batched functions of its continuous variables."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Variable

from exactbayes.inference.batched import BatchedFunction
from exactbayes.inference.batched_model import BatchedModel, join, split
from exactbayes.inference.batched_sums import summed
from exactbayes.inference.marginal_likelihood import priors
from exactbayes.inference.marginal_likelihood.discrete import SummedOut
from exactbayes.inference.marginal_likelihood.layout import Layout, plan_layout
from exactbayes.inference.marginal_likelihood.proposal import Proposal
from exactbayes.models.protocol import Array, Draws

_TRIAL_DRAWS = 256


class _Continuous(NamedTuple):
    """The log prior and the log likelihood of a model without discrete variables."""

    function: BatchedFunction
    shapes: list[tuple[int, ...]]

    @property
    def cost(self) -> float:
        return self.function.cost

    def __call__(self, points: Array) -> tuple[Array, Array]:
        log_prior, log_likelihood = self.function(len(points), *split(points, self.shapes))
        return log_prior, log_likelihood


type Densities = _Continuous | SummedOut


class FromPrior(NamedTuple):
    """The path from the prior, drawn exactly, to the posterior."""

    layout: Layout
    densities: Densities
    sampler: BatchedFunction

    @property
    def cost(self) -> float:
        return self.densities.cost

    def draw_start(self, size: int, rng: np.random.Generator) -> Array:
        return join(size, self.sampler(size, rng=rng))

    def log_densities(self, points: Array) -> tuple[Array, Array]:
        return self.densities(points)


class FromProposal(NamedTuple):
    """The path from a fitted density to the product of a prior and a likelihood."""

    layout: Layout
    densities: Densities
    start: Proposal

    @property
    def cost(self) -> float:
        return self.densities.cost

    def draw_start(self, size: int, rng: np.random.Generator) -> Array:
        return self.start.draw(size, rng)

    def log_densities(self, points: Array) -> tuple[Array, Array]:
        log_start = self.start.log_density(points)
        return log_start, np.add(*self.densities(points)) - log_start


class Target:
    """Everything that the estimators need to know of a model.

    Attributes
    ----------
    densities
        Maps points (m, dim) to the log prior and the log likelihood, discrete variables summed out.
    sampler
        Draws points as PyMC draws from the prior; None where it cannot.
    draws_follow_prior
        False if a Potential or a transform reshapes the prior, which the draws ignore.
    hand_written
        True if part of the prior is a ``CustomDist`` that nobody has vouched for.
    caveat
        Why no estimate for this model can be called reliable, if that is so.
    """

    def __init__(
        self, model: pm.Model, potentials: priors.Potentials, trusted: bool = False
    ) -> None:
        prior_potentials, self.caveat = priors.split_potentials(model, potentials)
        self.batched = BatchedModel(model, priors.integrable_transforms(model))
        terms = self.batched.log_terms()
        self._prior_terms = [terms.pop(each) for each in model.free_RVs + prior_potentials]
        self.densities = self._densities(list(terms.values()))
        self.sampler, strays = self._prior_sampler()
        reshaped = strays or prior_potentials or priors.is_cut_by_transform(model)
        self.draws_follow_prior = trusted or not reshaped
        self.hand_written = not trusted and priors.is_hand_written(model)

    @property
    def layout(self) -> Layout:
        sizes = [int(np.prod(shape)) for shape in self.batched.shapes]
        transforms = [self.batched.transforms[rv] for rv in self.batched.continuous]
        return plan_layout(sizes, [transform is not None for transform in transforms])

    def log_joint(self, points: Array) -> Array:
        """Return the log of prior times likelihood, -inf where it is undefined."""
        log_joint = np.add(*self.densities(points))
        return np.where(np.isfinite(log_joint), log_joint, -np.inf)

    def prior_alone(self) -> Densities:
        """Return the densities of the model without its likelihood."""
        return self._densities([])

    def variables(self, points: Array, rng: np.random.Generator) -> Draws:
        """Return the model's variables at `points`, drawing any discrete ones given them."""
        summing = self.densities if isinstance(self.densities, SummedOut) else None
        return self.batched.variables(points, summing.draw(points, rng) if summing else ())

    def _densities(self, likelihood_terms: Sequence[Variable]) -> Densities:
        if self.batched.discrete:
            return SummedOut(self.batched, self._prior_terms, likelihood_terms)
        values = [self.batched.values[rv] for rv in self.batched.continuous]
        totals = [
            pt.add(np.float64(0), *(summed(term, values) for term in terms), 0)
            for terms in (self._prior_terms, likelihood_terms)
        ]
        return _Continuous(self.batched.function(totals), self.batched.shapes)

    def _prior_sampler(self) -> tuple[BatchedFunction | None, bool]:
        """Return the sampler, if any, and whether its draws stray outside the prior's support.

        They do where PyMC cuts a distribution without renormalising it, as it does a normal
        ``sd_dist``. Draws that overflow or underflow are no sign of that.
        """
        rng, unconstrained = np.random.default_rng(0), self.batched.unconstrained()
        try:
            sampler = BatchedFunction([], unconstrained, [])
            points = join(_TRIAL_DRAWS, sampler(_TRIAL_DRAWS, rng=rng))
        except (NotImplementedError, ValueError):  # no random method, or invalid parameters
            return None, True
        strays = np.isnan(points).any(axis=1) & ~np.isinf(points).any(axis=1)
        return sampler, bool(strays.any())
