"""The marginal posteriors of a mixed model, each built when it is first used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from exactbayes.models.core.result import Marginal, labels
from exactbayes.models.core.types import Array
from exactbayes.models.mixed.exact.covariance import sds_and_correlations
from exactbayes.models.mixed.exact.posterior import MixedPosterior
from exactbayes.models.numerics.fisher_scale import TANH
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.line import EXP
from exactbayes.models.numerics.mixture import Mixture


@dataclass(frozen=True, eq=False)
class Marginals:
    """Scales are smoothed from all the integral's points; the rest are mixtures over its rule."""

    posterior: MixedPosterior
    columns: Sequence[str]

    def by_label(self) -> LazyMarginals:
        """Return the coefficients, then the scales, then the effects."""
        scales, groups = self.posterior.scales, self.posterior.groups
        builders: dict[str, Callable[[], Marginal]] = {}

        def add(names: Sequence[str], build: Callable[..., Marginal], *arguments: int) -> None:
            builders.update({name: partial(build, *arguments, j) for j, name in enumerate(names)})

        add(labels("beta", self.columns), self._coefficient)
        add(["sigma", "g"][: (not scales.known_noise) + (scales.mixing is not None)], self._scale)
        for j, group in enumerate(groups):
            add(labels(f"sd_{group.name}", group.term.columns), self._sd, j)
            add(labels(f"corr_{group.name}", group.pairs), self._correlation, j)
        for j, group in enumerate(groups):
            names = labels(f"effect_{group.name}", group.term.levels, group.term.columns)
            add(names, self._effect, j)
        return LazyMarginals(builders)

    @property
    def effective_draws(self) -> float:
        """The number of independent draws that would give marginals as accurate."""
        solution = self.posterior.solution
        if solution.integral is None:
            return np.inf
        return 1 / (1 / solution.integral.effective_draws + 1 / solution.effective_draws)

    @cached_property
    def coefficients(self) -> tuple[Array, Array]:
        """The means (K, p) and covariances (K, p, p) of beta at the nodes."""
        posterior, means, covariances = self.posterior, [], []
        for sigma, conditional in posterior.conditionals(posterior.rule.points):
            mean, covariance = conditional.coefficients()
            means.append(posterior.origin + mean @ posterior.root.T)
            covariances.append(sigma[:, None, None] ** 2 * covariance)
        return np.vstack(means), posterior.root @ np.vstack(covariances) @ posterior.root.T

    def effects(self, term: int) -> Array:
        """Return the means and the sds of a term's effects at the nodes, (2, L k, K)."""
        factor, place = self.posterior.rows.locate(term)
        moments = self._effects[factor][..., place]
        return moments.reshape(2, moments.shape[1], -1).mT

    @cached_property
    def _effects(self) -> list[Array]:
        """For each factor, the means and sds, (2, K, L, k)."""
        parts: list[list[Array]] = [[] for _ in self.posterior.rows.factors]
        for sigma, conditional in self.posterior.conditionals(self.posterior.rule.points):
            for factor, found in enumerate(parts):
                mean, covariance = conditional.effects(factor)
                sd = sigma[:, None, None] * np.sqrt(covariance.diagonal(axis1=-2, axis2=-1))
                found.append(np.array([mean, sd]))
        return [np.concatenate(found, axis=1) for found in parts]

    @cached_property
    def _covariances(self) -> list[tuple[Array, Array]]:
        roots = self.posterior.settings(self._integral.points).roots
        return list(map(sds_and_correlations, roots))

    @property
    def _integral(self) -> Integral:
        assert self.posterior.solution.integral is not None
        return self.posterior.solution.integral

    def _coefficient(self, j: int) -> Marginal:
        mean, covariance = self.coefficients
        return Mixture(mean[:, j], covariance[:, j, j] ** 0.5, weights=self.posterior.rule.weights)

    def _effect(self, term: int, j: int) -> Marginal:
        return Mixture(*self.effects(term)[:, j], weights=self.posterior.rule.weights)

    def _scale(self, j: int) -> Marginal:
        return self._integral.marginal(self._integral.points[:, j], EXP)

    def _sd(self, term: int, j: int) -> Marginal:
        return self._integral.marginal(np.log(self._covariances[term][0][:, j]), EXP)

    def _correlation(self, term: int, j: int) -> Marginal:
        return self._integral.marginal(self._covariances[term][1][:, j], TANH)
