"""The closed-form posterior under the normal-inverse-Wishart, of which LKJPrecisionPrior is one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.polynomial import chebyshev
from scipy import linalg, special

from exactbayes.models.core.result import Exact, Marginal
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.multivariate.classical.distributions import JointT
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.exact.result import (
    LeftOut,
    MultivariateExact,
    check_draw_count,
    labelled_fields,
    named_draws,
)
from exactbayes.models.multivariate.priors import LKJPrecisionPrior, NormalInverseWishart
from exactbayes.models.numerics.distributions import InverseChi
from exactbayes.models.numerics.fisher_scale import TANH, fisher_z, hotelling_series, log_cosh
from exactbayes.models.numerics.line import LineDensity, integrate_line
from exactbayes.models.numerics.mixture import Mixture

_LEAST_REMAINDER = 1e-6  # of the scatter's determinant without a row; less would keep few digits
_NODES = chebyshev.chebpts1(16)  # on a unit stretch of Fisher's scale they give twelve digits


@dataclass(frozen=True, eq=False)
class _Conjugate:
    """cov ~ InverseWishart(df, root @ root.T), and mu ~ N(mean, cov / mean_weight)."""

    mean: Array
    mean_weight: float
    df: float
    root: Array

    def updated(self, moments: SampleMoments) -> Self:
        weight, shift = self.mean_weight + moments.n, moments.centre - self.mean
        between = np.sqrt(self.mean_weight * moments.n / weight) * shift[:, None]
        root = roots.triangular_root(between, moments.scatter_root, self.root)
        mean = moments.centre - self.mean_weight / weight * shift
        return type(self)(mean, weight, self.df + moments.n, root)

    def log_normaliser(self) -> float:
        k = len(self.mean)
        log_powers = self.df * np.log(2) + np.log(2 * np.pi / self.mean_weight)
        log_gamma = special.multigammaln(self.df / 2, k)
        return log_gamma + k / 2 * log_powers - self.df * roots.half_log_det(self.root)

    def student(self, columns: pd.Index, rows: int) -> JointT:
        """Return the distribution of the mean plus the noise of 0 or 1 `rows`."""
        df, share = self.column_df, rows + 1 / self.mean_weight
        return JointT(tuple(columns), self.mean, self.root * np.sqrt(share / df), df)

    def mu(self, i: int) -> Marginal:
        scale = np.linalg.norm(self.root[i]) / np.sqrt(self.mean_weight * self.column_df)
        return Mixture(self.mean[i], scale, self.column_df)

    def sd(self, i: int) -> Marginal:
        return InverseChi(self.column_df, float(np.linalg.norm(self.root[i])))

    def corr(self, i: int, j: int) -> Marginal:
        # The pair's own covariance is inverse-Wishart, and inverting a 2 × 2 matrix only turns
        # the sign of its correlation.
        centre = fisher_z(*roots.unit_rows(self.root[[i, j]]))
        return wishart_correlation(float(centre), self.column_df + 1)

    def partial_corr(self, i: int, j: int) -> Marginal:
        return wishart_correlation(-float(fisher_z(*self._partial_root[[i, j]])), self.df)

    @property
    def column_df(self) -> float:
        return self.df - len(self.mean) + 1

    @cached_property
    def _partial_root(self) -> Array:
        return roots.partial_root(self.root)


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class WishartExact(MultivariateExact):
    """The posterior under `NormalInverseWishart` or `LKJPrecisionPrior`."""

    _prior: _Conjugate
    _posterior: _Conjugate

    @property
    def posterior(self) -> NormalInverseWishart:
        """The posterior's settings, which can serve as the prior for further data."""
        post = self._posterior
        prior = NormalInverseWishart(post.mean, post.mean_weight, post.df, post.root @ post.root.T)
        return prior.laid_out_for(tuple(self.data.columns))

    @property
    def mu(self) -> JointT:
        """The joint posterior of the mean."""
        return self._posterior.student(self.data.columns, 0)

    def predictive(self) -> JointT:
        """Return the distribution of a new row."""
        return self._posterior.student(self.data.columns, 1)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each marginal's mean, sd, median and equal-tailed interval of mass `prob`."""
        post, names = self._posterior, list(self.marginals)
        vectors = {name: self.marginals[name] for name in names[: 2 * len(post.mean)]}
        table = Exact(marginals=vectors).summary(prob)
        corr = _summaries(_centres(roots.unit_rows(post.root)), post.column_df + 1, prob)
        partial = _summaries(-_centres(roots.partial_root(post.root)), post.df, prob)
        return pd.DataFrame(np.vstack([table, corr, partial]), names, table.columns)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw the covariance by Bartlett's decomposition, then the mean."""
        post, k = self._posterior, len(self._posterior.mean)
        check_draw_count(size, k)
        bartlett, index = np.tril(rng.standard_normal((size, k, k))), np.arange(k)
        bartlett[:, index, index] = np.sqrt(rng.chisquare(post.df - k + 1 + index, (size, k)))
        root = post.root @ np.linalg.inv(bartlett)
        noise = rng.standard_normal((size, k)) / np.sqrt(post.mean_weight)
        # An upper root of the precision, in the units in which its prior is Wishart(df, I).
        upper = (bartlett @ linalg.solve_triangular(post.root, self._prior.root, lower=True)).mT
        return named_draws(post.mean + np.matvec(root, noise), root) | {
            "wishart_diagonal": (upper**2).sum(axis=-1),
            "wishart_chol_corr": roots.unit_rows(upper)[:, ::-1, ::-1],
        }

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) log posterior at values of the free variables of ``to_pymc()``."""
        post, k, scale = self._posterior, len(self._posterior.mean), self._prior.root
        diagonal, chol = (np.asarray(draws[f"wishart_{x}"]) for x in ("diagonal", "chol_corr"))
        upper = np.sqrt(diagonal)[..., None] * chol[..., ::-1, ::-1]
        whitener = upper.mT @ linalg.solve_triangular(scale, np.eye(k), lower=True)
        squares = ((whitener @ post.root) ** 2).sum(axis=(-2, -1))
        squares += post.mean_weight * (np.matvec(whitener, draws["mu"] - post.mean) ** 2).sum(-1)
        log_density = (post.df - k) * roots.half_log_det(whitener) - squares / 2
        # From the precision to the Wishart's own units, and on to its diagonal and correlation.
        log_jacobian = (k - 1) / 2 * np.log(diagonal).sum(axis=-1) + roots.log_jacobian(chol)
        log_jacobian -= (k + 1) * roots.half_log_det(scale)
        return log_density + log_jacobian - post.log_normaliser()

    def _mode(self) -> Draws:
        post = self._posterior
        return named_draws(post.mean[None], post.root[None] / np.sqrt(post.df + len(post.mean) + 2))

    def _left_out(self, rows: Array) -> tuple[LeftOut, Array]:
        """Take each row out of the posterior's scale, which is a change of rank one."""
        post, k = self._posterior, rows.shape[1]
        miss, growth = rows - post.mean, post.mean_weight / (post.mean_weight - 1)
        scores = linalg.solve_triangular(post.root, miss.T, lower=True)
        remainder = 1 - growth * (scores**2).sum(axis=0)
        log_remainder = np.log(np.where(remainder > _LEAST_REMAINDER, remainder, np.nan))
        constant = special.gammaln(post.df / 2) - special.gammaln((post.df - k) / 2)
        constant -= roots.half_log_det(post.root) + k / 2 * np.log(np.pi * growth)
        squares = np.abs((post.root**2).sum(axis=1) - growth * miss**2)
        sd = np.sqrt(growth * squares * (1 / (post.df - k - 2) if post.df > k + 2 else np.inf))
        each = LeftOut(constant + (post.df - 1) / 2 * log_remainder, rows - growth * miss, sd)
        return each, self.predictive().logpdf(rows)

    def _refit(self, moments: SampleMoments) -> JointT:
        return self._prior.updated(moments).student(self.data.columns, 1)


def wishart_exact(
    data: pd.DataFrame, moments: SampleMoments, settings: NormalInverseWishart | LKJPrecisionPrior
) -> WishartExact:
    """Update a resolved prior."""
    if isinstance(settings, LKJPrecisionPrior):
        df, root = 2 * settings.eta + data.shape[1] - 1, np.diag(1 / settings.scale)
    else:
        df, root = settings.df, np.linalg.cholesky(settings.scale)
    prior = _Conjugate(settings.mean, settings.mean_weight, df, root)
    posterior = prior.updated(moments)
    log_ratio = posterior.log_normaliser() - prior.log_normaliser()
    return WishartExact(
        log_evidence=log_ratio - data.size / 2 * np.log(2 * np.pi),
        method="closed form",
        _prior=prior,
        _posterior=posterior,
        **labelled_fields(posterior, data),
    )


def wishart_correlation(centre: float, df: float) -> LineDensity:
    """Return the correlation in a Wishart(df) matrix whose scale has correlation tanh(centre).

    This is Fisher's distribution of a sample correlation, in Hotelling's form, over z = artanh r.
    """

    def log_density(z: Array) -> Array:
        series = hotelling_series(df + 0.5, (1 + np.tanh(centre) * np.tanh(z)) / 2)
        return log_cosh(z) / 2 - (df - 0.5) * log_cosh(z - centre) + np.log(series)

    return integrate_line(log_density, centre, 1 / np.sqrt(df)).mapped(TANH)


def _centres(unit_root: Array) -> Array:
    """Return artanh of each pair's correlation, in the order of the marginals."""
    return np.hstack([fisher_z(row, unit_root[i + 1 :]) for i, row in enumerate(unit_root)])


def _summaries(centres: Array, df: float, prob: float) -> Array:
    """Summarise `wishart_correlation` at (m,) centres, by interpolation where they are many."""

    def direct(places: Array) -> Array:
        marginals = {str(k): wishart_correlation(z, df) for k, z in enumerate(places)}
        return Exact(marginals=marginals).summary(prob).to_numpy()

    rows, stretches = np.empty((len(centres), 5)), np.round(centres)
    for middle in np.unique(stretches):
        if (own := stretches == middle).sum() <= len(_NODES):
            rows[own] = direct(centres[own])
        else:
            series = chebyshev.chebfit(_NODES, direct(middle + _NODES / 2), len(_NODES) - 1)
            rows[own] = chebyshev.chebval(2 * (centres[own] - middle), series).T.clip(-1, 1)
    return rows
