"""A PyMC model's prior and likelihood as batched functions of the variables that are sampled.

A *point* is a row that holds those variables, each on its unconstrained scale. Discrete variables
are summed out of the likelihood, and conditionally normal ones may be integrated out.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable
from pytensor.scan.op import Scan

from exactbayes.inference.graph.function import BatchedFunction, spread_rows
from exactbayes.inference.graph.mixture_components import component_shares
from exactbayes.inference.graph.model import OfPoints, gradients, join, split
from exactbayes.inference.graph.search import is_black_box
from exactbayes.inference.marginal_likelihood.marginalise.discrete import SummedOut
from exactbayes.inference.marginal_likelihood.marginalise.normal import IntegratedOut
from exactbayes.inference.marginal_likelihood.proposal.hierarchy import find_hierarchy
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout, plan_layout
from exactbayes.inference.marginal_likelihood.target import priors
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.models.core.types import Array, Draws

_TRIAL_DRAWS = 256  # enough to see a prior that loses 3% of its draws outside the support
_PATTERN_DRAWS = 6  # of those, at which the densities are tried out
# In fewer dimensions, differences cost less than building its graph; the second is for a density
# of more than `_COSTLY` operations, beside which that building is nothing.
_GRADIENT_PAYS, _COSTLY = (12, 4), 1e5


class _Continuous(NamedTuple):
    """Maps points (m, dim) to the log prior and log likelihood, with nothing marginalised.

    Attributes
    ----------
    gradient
        The gradient (m, dim) of their sum, where that is cheaper than differences.
    components
        The log shares (m, n) of the components of small mixtures, if there are any.
    """

    totals: OfPoints
    gradient: OfPoints | None
    components: OfPoints | None

    @property
    def cost(self) -> float:
        """Rough work per point, in elementwise operations."""
        return self.totals.function.cost

    def __call__(self, points: Array) -> tuple[Array, Array]:
        log_prior, log_likelihood = self.totals(points).T
        return log_prior, log_likelihood

    def draw(self, points: Array, rng: np.random.Generator) -> tuple[Array, list[NDArray]]:
        """Draw what was marginalised; return all continuous coordinates, and discrete values."""
        return points, []

    def completed(self, points: Array, rng: np.random.Generator) -> tuple[list[NDArray], Array]:
        """Return values of all the variables, and the log joint that is assumed for them."""
        return split(points, self.totals.shapes), np.add(*self(points))


type Densities = _Continuous | SummedOut | IntegratedOut  # the other two have the same interface


class Target:
    """Everything that the estimators need to know of a model.

    A point holds the continuous free variables other than `normal`, which are integrated out.

    Attributes
    ----------
    densities
        The log prior and the log likelihood at points, discrete variables summed out.
    sampler
        Draws points as PyMC draws from the prior; None where it cannot.
    draws_follow_prior
        False if the prior is known to be unnormalised, as when a Potential reshapes it.
    may_lack_constant
        True if part of the prior has a density that may not integrate to one.
    """

    def __init__(self, terms: Terms, normal: Sequence[Variable] = ()) -> None:
        self.terms, self.batched, self._normal = terms, terms.batched, normal
        self.kept = [rv for rv in self.batched.continuous if rv not in normal]
        self.centre = join(1, [self.batched.examples[rv] for rv in self.kept])[0]
        self.dim = len(self.centre)
        self._prior = [term for each, term in terms.prior.items() if each not in normal]
        self.sampler, trials = self._prior_sampler()
        near = self.centre + np.random.default_rng(0).normal(size=(2, self.dim))
        self._trials = np.vstack([near, trials[:_PATTERN_DRAWS]])
        self.densities = self._model_densities()
        self.confirm(self._trials[np.isfinite(self._trials).all(axis=1)])
        # Draws stray outside the support where PyMC cuts a distribution without renormalising it,
        # as it does a normal sd_dist. Those that overflow or underflow are no sign of that.
        strays = (np.isnan(trials).any(axis=1) & ~np.isinf(trials).any(axis=1)).any()
        model = self.batched.model
        cut = any(map(terms.lacks_constant, model.free_RVs))
        cut |= any(isinstance(rv.owner.op, pm.CAR) for rv in self.kept)  # PyMC draws it too slowly
        custom = any(priors.is_hand_written(rv, model) for rv in model.free_RVs)
        self.draws_follow_prior = terms.trusted or not (strays or cut or terms.prior_potentials)
        self.may_lack_constant = custom and not terms.trusted

    @cached_property
    def layout(self) -> FlowLayout:
        sizes = [self.batched.size([rv]) for rv in self.kept]
        constrained = [self.batched.transforms[rv] is not None for rv in self.kept]
        return plan_layout(sizes, constrained, find_hierarchy(self.batched, self.kept))

    def by_coordinate(self, of_variable: Callable[[Variable], object]) -> NDArray:
        """Return (dim,) what a function gives for the variable that each coordinate belongs to."""
        sizes = [self.batched.size([rv]) for rv in self.kept]
        return np.repeat(np.array([of_variable(rv) for rv in self.kept]), sizes)

    def name_of(self, coordinate: int) -> str:
        """Return the quoted name of a coordinate's variable, with its index."""
        names = [
            f"{rv.name}[{', '.join(map(str, index))}]" if index else rv.name
            for rv in self.kept
            for index in np.ndindex(self.batched.examples[rv].shape)
        ]
        return repr(names[coordinate])

    def transform_name(self, rv: Variable) -> str:
        """Return PyMC's name for a variable's transform, such as "logodds"; empty for none."""
        transform = self.batched.transforms[rv]
        return "" if transform is None else getattr(transform, "name", None) or "unnamed"

    def values_at(self, points: Array) -> list[NDArray]:
        """Return the inputs of a batched function: those not in the points take example values."""
        batched = self.batched
        values = {rv: np.repeat(x[None], len(points), 0) for rv, x in batched.examples.items()}
        values.update(zip(self.kept, split(points, batched.shapes_of(self.kept)), strict=True))
        return [values[rv] for rv in batched.continuous + batched.discrete]

    def log_joint(self, points: Array) -> Array:
        """Return the log of prior times likelihood, -inf where it is undefined."""
        log_joint = np.add(*self.densities(points))
        return np.where(np.isfinite(log_joint), log_joint, -np.inf)

    def confirm(self, points: Array) -> bool:
        """Hold `densities` against PyTensor's own evaluation at a few of `points` (m, dim).

        Returns
        -------
        False if they disagreed. `densities` has then been replaced by PyTensor's compiled
        function, and whatever was computed from the old one must be computed again.
        """
        if self.batched.compiled:
            return True
        rng = np.random.default_rng(0)
        with np.errstate(all="ignore"):
            completed = self.densities.completed(points[spread_rows(len(points))], rng)
            if self.batched.confirms(*completed):
                return True
        self.batched.compiled = True
        self.densities = self._model_densities()
        return False

    def prior_alone(self) -> Densities:
        """Return the densities of the model without its likelihood."""
        return self._densities([])

    def variables(self, points: Array, rng: np.random.Generator) -> Draws:
        """Return the model's variables at posterior points, drawing those that are not in them."""
        return self.batched.variables(*self.densities.draw(points, rng))

    def _model_densities(self) -> Densities:
        rest = [*(self.terms.prior[rv] for rv in self._normal), *self.terms.likelihood]
        if not self._normal:
            return self._densities(rest)
        totals = [self.terms.total(self._prior), self.terms.total(rest)]
        return IntegratedOut(self.batched, self.kept, self._normal, totals, self._trials)

    def _densities(self, likelihood: Sequence[Variable]) -> _Continuous | SummedOut:
        if self.batched.discrete:
            return SummedOut(self.batched, self._prior, likelihood)
        totals = [self.terms.total(self._prior), self.terms.total(likelihood)]
        function = self.batched.of_points(totals, self.kept)
        gradient = self._gradient(totals[0] + totals[1], function.function.cost)
        return _Continuous(function, gradient, component_shares(self.batched, totals, self.kept))

    def _gradient(self, log_joint: Variable, cost: float) -> OfPoints | None:
        is_costly = cost > _COSTLY and not self.terms.has(is_black_box)
        if self.dim < _GRADIENT_PAYS[is_costly] or self.terms.has(lambda op: isinstance(op, Scan)):
            return None  # the gradient of a scan would have to be compiled
        try:
            slopes = gradients(log_joint, self.batched.values_of(self.kept))
        except (NullTypeGradError, NotImplementedError):
            return None
        gradient = self.batched.of_points(slopes, self.kept)
        return gradient if gradient.function.cost < self.dim * cost else None

    def _prior_sampler(self) -> tuple[BatchedFunction | None, Array]:
        """Return the sampler and some of its draws; None and NaN if there is no sampler."""
        try:
            # The draws of a user's CustomDist are later held against its density.
            graphs = self.terms.prior_draws(self.kept)
            sampler = BatchedFunction([], graphs, [], custom_draws_broadcast=True)
            trials = sampler.checked(_TRIAL_DRAWS, rng=np.random.default_rng(0))
            return sampler, join(_TRIAL_DRAWS, trials)
        except (NotImplementedError, ValueError):  # no random method, or invalid parameters
            return None, np.full((1, self.dim), np.nan)
