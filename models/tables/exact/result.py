"""The exact result of a test of a table."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.line import EXP, LineDensity
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.point_null.exact.result import HypothesisTestExact, hypothesis_probabilities
from exactbayes.models.tables.exact import contrasts
from exactbayes.models.tables.exact.evidence import conjugates, gamma_rate, log_evidences
from exactbayes.models.tables.settings import Table

_MOST_SHARES = 200  # cells; the marginals of more would be too many to read


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class ContingencyExact(HypothesisTestExact):
    """The posterior of a table. ``share[i, j]`` is the probability of column j within row i.

    If the columns are fixed, it is ``share[j, i]``, of row i within column j.
    """

    _table: Table

    @classmethod
    def of(cls, table: Table) -> Self:
        """Weigh the two hypotheses."""
        null, alternative, error = log_evidences(table)
        if table.side:  # by symmetry each side has half of the prior
            side = contrasts.log_odds_ratio(table.counts + table.concentration, table.side)
            error += side.error + 16 * np.spacing(abs(side.log_integral))
            alternative += side.log_integral + np.log(2)
        log_priors = np.log(table.prior_null), np.log1p(-table.prior_null)
        marginals: dict[str, Any] = {}
        result = cls(
            marginals=marginals,
            log_evidence=np.logaddexp(null + log_priors[0], alternative + log_priors[1]),
            method="quadrature" if table.side else "closed form",
            error=float(error),
            dims={"share": list(table.coords)},
            coords=table.coords,
            log_bf10=float(alternative - null),
            prior_null=table.prior_null,
            _table=table,
        )
        marginals |= result._marginals()
        return result

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the variables of ``to_pymc()``; those that H0 leaves idle have their prior."""
        table, is_null = self._table, rng.random(size) < self.prob_null
        draws: dict[str, Any] = {"is_null": 1 * is_null}
        for name, shapes in self._posterior_shapes(is_null).items():
            x = rng.gamma(shapes)
            draws[name] = x / (gamma_rate(table) + 1 if x.ndim == 1 else x.sum(-1, keepdims=True))
        own = draws["share_h1"]
        ordered = self._draw_one_sided(own, ~is_null, rng) if table.side else own
        share = np.where(is_null[:, None, None], own[:, [table.largest_row]], ordered)
        draws["share"] = share
        if table.counts.shape == (2, 2):
            draws["log_odds_ratio"] = _log_odds_ratio(share)
        if table.with_risk_difference:
            draws["risk_difference"] = share[:, 1, 1] - share[:, 0, 1]
        return draws

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) joint log posterior at values of the free variables of ``to_pymc()``."""
        table, is_null, draws = self._table, np.asarray(draws["is_null"], bool), dict(draws)
        log_odds = special.logit(self.prior_null) - self.log_bf10
        total = special.log_expit(np.where(is_null, log_odds, -log_odds))
        if table.side:
            own = draws["share_h1"]
            is_kept = is_null | (table.side * _log_odds_ratio(own) >= 0)
            draws["share_h1"] = np.where(is_kept[:, None, None], own, own[:, ::-1])
            total -= ~is_null * (self._log_odds_ratio.log_integral + np.log(2))
        for name, shapes in self._posterior_shapes(is_null).items():
            x = draws[name]
            if shapes.ndim == 1:
                total += stats.gamma.logpdf(x, shapes, scale=1 / (gamma_rate(table) + 1))
                continue
            terms = (special.xlogy(shapes - 1, x) - special.gammaln(shapes)).sum(axis=-1)
            total += (terms + special.gammaln(shapes.sum(-1))).reshape(len(x), -1).sum(axis=1)
        return total

    def _posterior_shapes(self, is_null: NDArray[np.bool_]) -> dict[str, Array]:
        """Return each variable's (m, ...) Dirichlet or gamma shapes, given m hypotheses."""
        null, alternative = (
            {name: np.add(*pair) for name, pair in each.items()} for each in conjugates(self._table)
        )
        is_largest = np.arange(len(self._shapes))[:, None] == self._table.largest_row
        null["share_h1"] = np.where(is_largest, null["share_h1"], self._table.concentration)
        return {name: np.stack([alternative[name], null[name]])[1 * is_null] for name in null}

    @property
    def slab(self) -> LineDensity:
        """The posterior of the log odds ratio of a 2 × 2 table, given H1."""
        if self._shapes.shape != (2, 2):
            raise NoOddsRatioError("only a 2 × 2 table has one odds ratio")
        return self._log_odds_ratio

    @property
    def slab_prior(self) -> LineDensity:
        """The prior of the log odds ratio of a 2 × 2 table, given H1."""
        if self._shapes.shape != (2, 2):
            raise NoOddsRatioError("only a 2 × 2 table has one odds ratio")
        return contrasts.log_odds_ratio(self._shapes - self._table.counts, self._table.side)

    @property
    def odds_ratio(self) -> LineDensity:
        """The posterior of p[0, 0] p[1, 1] / (p[0, 1] p[1, 0]), given H1."""
        return self.slab.mapped(EXP)

    @property
    def _shapes(self) -> Array:
        return self._table.counts + self._table.concentration

    @cached_property
    def _log_odds_ratio(self) -> LineDensity:
        return contrasts.log_odds_ratio(self._shapes, self._table.side)

    def _marginals(self) -> dict[str, Any]:
        table, marginals = self._table, {}
        weights = hypothesis_probabilities(self.log_bf10, self.prior_null)
        if table.counts.shape == (2, 2):
            marginals["log_odds_ratio"] = Lazy(partial(self._averaged, "slab"))
        if table.with_risk_difference:
            marginals["risk_difference"] = Lazy(partial(self._averaged, "risk_difference"))
        elif table.counts.size <= _MOST_SHARES:
            pooled = np.add(*conjugates(table)[0]["share_h1"])
            shapes = np.stack(np.broadcast_arrays(pooled, self._shapes), axis=-1)
            rest = shapes.sum(axis=1, keepdims=True) - shapes
            cells = (
                labels("share", *table.coords.values()),
                shapes.reshape(-1, 2),
                rest.reshape(-1, 2),
            )
            for name, a, b in zip(*cells, strict=True):
                marginals[name] = Lazy(partial(_beta_mixture, a, b, weights))
        return marginals | {"is_null": Mixture([0, 1], 0, weights=weights[::-1])}

    def _averaged(self, contrast: str) -> Mixture:
        weights = hypothesis_probabilities(self.log_bf10, self.prior_null)
        return Mixture.average([Mixture(0.0, 0.0), getattr(self, contrast)], weights)

    def _draw_one_sided(self, p: Array, used: NDArray[np.bool_], rng: np.random.Generator) -> Array:
        """Draw the (size, 2, 2) rows in H1's order, and put them where `used` in `p` in either."""
        contrast = self.slab.ppf(rng.random(used.sum()))
        first = contrasts.draw_first_logit(self._shapes, contrast, rng)
        ordered = p.copy()
        ordered[used] = special.expit(np.multiply.outer(np.c_[first, first + contrast], [-1, 1]))
        is_swapped = used & (rng.random(len(p)) < 0.5)
        p[:] = np.where(is_swapped[:, None, None], ordered[:, ::-1], ordered)
        return ordered


class NoOddsRatioError(ValueError, AttributeError):
    """A larger table has no such attribute."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class TwoProportionExact(ContingencyExact):
    """The posterior of two rates. Every contrast is of B against A."""

    @cached_property
    def risk_difference(self) -> LineDensity:
        """The posterior of B's rate less A's, given H1."""
        return contrasts.risk_difference(self._shapes, self._table.side)

    @cached_property
    def prob_b_better(self) -> float:
        """P(B's rate is the higher | data), given that the rates differ in either direction."""
        return min(float(np.exp(contrasts.log_odds_ratio(self._shapes, 1).log_integral)), 1.0)


def _beta_mixture(a: Array, b: Array, weights: tuple[float, float]) -> Mixture:
    return Mixture.of(stats.beta(a, b), weights)


def _log_odds_ratio(p: Array) -> Array:
    return np.log(p[:, 1, 1] / p[:, 1, 0]) - np.log(p[:, 0, 1] / p[:, 0, 0])
