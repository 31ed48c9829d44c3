"""The models of one layout: their evidences, by whichever route fits, and their posteriors."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from exactbayes.models.anova.exact import balanced
from exactbayes.models.anova.exact.contrast import ContrastIntegral
from exactbayes.models.anova.exact.integral import ModelIntegral
from exactbayes.models.anova.exact.order import OrderedIntegral
from exactbayes.models.anova.exact.posterior import Posterior
from exactbayes.models.anova.layout import Layout, cell_codes
from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.stretch import Stretch

# Standard errors of a log evidence. A log Bayes factor is then within 0.01 at 3.5 of its own, or
# within 0.001 where the design is balanced but has no strata, as with crossed random factors.
_TOLERANCE, _TOLERANCE_IF_EVEN = 2e-3, 2e-4
_NODES = 8192  # values of the g's in a posterior
_FEWEST_NODES = 32  # for an improbable model
_MAX_NUMBERS = 2**24  # in a posterior's covariance matrices
_SECONDS = 4.0  # of likelihoods for those values, of which many unlike subjects allow fewer
_NEGLIGIBLE = 1e-6  # a model with less probability is left out of an average


class Models:
    """Models are named by the positions of their terms in ``layout.fixed``."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self._origin = layout, layout.y.mean()
        centred = layout.y - self._origin
        self._unit = np.abs(centred).max() * (centred / np.abs(centred).max()).std()
        self._y = centred / self._unit
        self.strata = balanced.Strata.of(layout, self._y)
        self.full = tuple(range(len(layout.fixed)))
        (whole := self._integral(self.full)).check_noise()
        most = min(_NODES, _MAX_NUMBERS / len(self.owners) ** 2, _SECONDS / whole.engine.cost)
        self.n_nodes = max(most, 8 * _FEWEST_NODES)  # values of the g's in a posterior, roughly

    def log_evidence(self, model: Sequence[int]) -> tuple[float, float]:
        """Return a model's log evidence and its standard error."""
        if self.strata is None:
            value, error = self._integral(model).log_evidence(self._tolerance)
            return value - self._log_jacobian, error
        return self.strata.log_evidence(model) - self._log_jacobian, balanced.ERROR

    def log_evidence_under(self, stretch: Stretch) -> float:
        """Return the full model's log evidence under another prior for one contrast."""
        first, *others = self.owners[np.flatnonzero(stretch.rows)]
        if not others and np.sum(self.owners == first) == 1:  # the contrast is a whole term
            layout = self.layout.scaled(stretch.factor or 1.0, self.layout.fixed[first].name)
            kept = [j for j in self.full if stretch.factor or j != first]
            return Models(layout).log_evidence(kept)[0]
        value, _ = ContrastIntegral(self.layout, self._y, stretch).log_evidence(_TOLERANCE)
        return value - self._log_jacobian

    def log_evidence_in_order(
        self, model: Sequence[int], steps: Array, tolerance: float
    ) -> tuple[float, float]:
        """Return the part of a model's evidence in which all (m, p + 1) `steps` are positive."""
        fixed, kept = [self.layout.fixed[j] for j in model], np.isin(self.owners, [*model, -1])
        integral = OrderedIntegral(self.layout, self._y, fixed, steps[:, kept])
        value, error = integral.log_evidence(tolerance)
        return value - self._log_jacobian, error

    def posterior(self, models: Sequence[Sequence[int]], probabilities: Array) -> Posterior:
        """Average these models, whose `probabilities` sum to one."""
        matters = np.flatnonzero(probabilities > _NEGLIGIBLE)
        members = []
        for k in matters.tolist():
            size = 2 ** int(np.ceil(np.log2(max(self.n_nodes * probabilities[k], _FEWEST_NODES))))
            kept = np.isin(self.owners, [*models[k], -1])
            integral = self._integral(models[k])
            members.append(Posterior.of(integral, size, kept, float(self._origin), self._unit))
        return Posterior.average(members, probabilities[matters])

    @cached_property
    def full_posterior(self) -> Posterior:
        """The posterior with every term."""
        return self.posterior([self.full], np.ones(1))

    def marginal(self, row: Array | None) -> Marginal:
        """Return the full model's posterior of a (p + 1,) combination, or for None that of σ."""
        return self.full_posterior.sigma() if row is None else self.full_posterior.marginal(row)

    @cached_property
    def owners(self) -> Array:
        """(p + 1,) the term of each coefficient; -1 for mu, which is last."""
        return np.array([*(j for j in self.full for _ in self.layout.fixed[j].columns.T), -1])

    @cached_property
    def _tolerance(self) -> float:
        layout = self.layout
        if any(set(term.variables) - layout.factors.keys() for term in layout.fixed):
            return _TOLERANCE
        factors = list(layout.factors.values())
        crossings = [factors, *([group, *factors] for group in layout.groups.values())]
        crossings += [[group] for group in layout.groups.values()]
        uneven = any(np.ptp(np.bincount(cell_codes(each, len(layout.y)))) for each in crossings)
        return _TOLERANCE if uneven else _TOLERANCE_IF_EVEN

    @property
    def _log_jacobian(self) -> float:
        return (len(self._y) - 1) * np.log(self._unit)

    def _integral(self, model: Sequence[int]) -> ModelIntegral:
        return ModelIntegral(self.layout, self._y, [self.layout.fixed[j] for j in model])
