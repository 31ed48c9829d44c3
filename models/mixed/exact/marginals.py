"""The marginal posteriors of a mixed model, each built when it is first used."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from exactbayes.models.core.result import Marginal, labels
from exactbayes.models.core.types import Array
from exactbayes.models.mixed.exact.covariance import sds_and_correlations
from exactbayes.models.mixed.exact.posterior import LEAST_SD, MixedPosterior
from exactbayes.models.numerics.fisher_scale import TANH
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.lazy import Lazy, LazyMarginals
from exactbayes.models.numerics.line import EXP
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import Rule, resample, thin_mixture

# The least that mixtures over the nodes were worth in trials: up to four scales, and beyond.
_DRAWS_BY_RULE = 5e4, 1e4
_MOST_MOMENTS = 10**6  # nodes times effects: their quantiles then take about a second
_SECONDS = 0.5  # of likelihoods; the effects at a node cost a few times as much
_COMPONENTS = 512  # of an effect's marginal, whose distribution function then errs by 1e-4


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

        for name, row in zip(labels("beta", self.columns), np.eye(len(self.columns)), strict=True):
            builders[name] = partial(self.combination, row)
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
        by_rule = _DRAWS_BY_RULE[solution.integral.points.shape[1] > 4]
        limits = solution.integral.effective_draws, solution.effective_draws, by_rule
        return 1 / sum(1 / each for each in limits)

    @cached_property
    def rule_of_effects(self) -> Rule:
        """Many nodes, if affordable: as an sd nears zero, its effects peak too sharply for few."""
        posterior = self.posterior
        count = sum(n_levels * k for n_levels, k in posterior.engine.shapes)
        size = int(min(_MOST_MOMENTS / count, _SECONDS / posterior.engine.cost))
        if size < 10 * len(posterior.rule.weights):
            return posterior.rule
        return resample(self._integral.points, self._integral.weights, size)

    @cached_property
    def coordinates(self) -> tuple[Array, Array]:
        """The means (K, p) and covariances (K, p, p) of the coefficients' z at the nodes."""
        means, covariances = [], []
        for sigma, conditional in self.posterior.conditionals(self.posterior.rule.points):
            mean, covariance = conditional.coefficients()
            means.append(mean)
            covariances.append(sigma[:, None, None] ** 2 * covariance)
        return np.vstack(means), np.vstack(covariances)

    def combination(self, row: Array) -> Marginal:
        """Return the posterior of ``row @ beta``."""
        (means, covariances), posterior = self.coordinates, self.posterior
        along = row @ posterior.root
        loc, sd = row @ posterior.origin + means @ along, np.sqrt(covariances @ along @ along)
        return Mixture(loc, sd, weights=posterior.rule.weights)

    def effects(self, term: int) -> Array:
        """Return the means and the sds of a term's effects at the nodes, (2, L k, K)."""
        factor, place = self.posterior.rows.locate(term)
        moments = self._effects[factor][..., place]
        return moments.reshape(2, moments.shape[1], -1).mT

    @cached_property
    def _effects(self) -> list[Array]:
        """For each factor, the means and sds, (2, K, L, k)."""
        parts: list[list[Array]] = [[] for _ in self.posterior.rows.factors]
        for sigma, conditional in self.posterior.conditionals(self.rule_of_effects.points):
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

    def _effect(self, term: int, j: int) -> Marginal:
        mean, sd = self.effects(term)[:, j]
        mean, sd, weights = thin_mixture(mean, sd, self.rule_of_effects.weights, _COMPONENTS)
        return Mixture(mean, sd, weights=weights)

    def _scale(self, j: int) -> Marginal:
        found = self._integral.marginal(self._integral.points[:, j], EXP)
        if j == 0 or (slopes := len(self.posterior.z_mean)) > 3:
            return found
        # The density of g falls as its power -(slopes + 3) / 2, which no points could show.
        return Lazy(partial(found.mapped, EXP), (found.mean() if slopes > 1 else np.inf, np.inf))

    def _sd(self, term: int, j: int) -> Marginal:
        return self._integral.marginal(np.log(self._covariances[term][0][:, j].clip(LEAST_SD)), EXP)

    def _correlation(self, term: int, j: int) -> Marginal:
        return self._integral.marginal(self._covariances[term][1][:, j], TANH)
