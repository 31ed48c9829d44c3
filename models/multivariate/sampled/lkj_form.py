"""The sampling form under the LKJ prior.

PyMC's coordinates for a correlation matrix are themselves strongly correlated when the columns are,
and form a funnel when n <= k. Here the covariance is (basis @ B)(basis @ B)' for a lower-triangular
B. The basis holds the principal axes of the standardised data, least variance first, so that B is
near the identity and the entries that the data cannot see are free of those that they can. The one
free variable holds B's standardised entries, with the prior that the LKJ model induces on them. The
mean is integrated out, and drawn when the draws are restored.

With few rows each sd is uncertain, and scales many entries of B at once. So the variable starts
with k auxiliary log precisions t, where ν exp(t) sd² is χ²(ν) with ν = 2η + k - 1. They take over
that scaling in the columns of B that the data leave to the prior, and change no other marginal.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.sampled.group_effects import stacked_scale_priors
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.multivariate.sampled.conjugate_forms import (
    covariance_summaries,
    fixed,
    log_factor_jacobian,
    lower_root,
    split_scales,
    sufficient_statistics,
)


@dataclass(frozen=True, eq=False)
class _Pilot:
    """A rough fit that sets the coordinates. All but `mean` and `unit` is in units of `unit`."""

    prior: LKJPrior
    n: int
    mean: Array
    unit: Array
    scatter_root: Array
    axes: Array
    axis_sd: Array
    data_precision: Array  # (k,), of the entries in each column of B when its diagonal is 1
    prior_precision: Array  # (k,), of the entries in each row

    @classmethod
    def fit(cls, data: Array, prior: LKJPrior) -> Self:
        n, k = data.shape
        mean, scatter_root = sufficient_statistics(data)
        medians = np.array([each.ppf(0.5) for each in prior.sd])
        unit = np.linalg.norm(scatter_root, axis=1) / np.sqrt(n - 1) if n > 1 else medians
        # A prior that holds mu away from the sample mean adds a direction to the scatter.
        miss = np.sqrt(n) * (mean - prior.mean) / (1 + n * (prior.mean_sd / unit) ** 2)
        axes, lengths, _ = np.linalg.svd(np.c_[scatter_root, miss] / unit[:, None])
        axes, scatter = axes[:, ::-1], lengths[::-1] ** 2
        # The variance along each axis, were the prior the Wishart with the same correlations.
        df = 2 * prior.eta + k - 1
        excess = n - 1 - df
        total = abs(excess) + np.sqrt(excess**2 + 4 * df * scatter)
        variance = 2 * scatter / total if excess > 0 else total / (2 * df)
        precisions = scatter / variance, df * variance
        scaled = scatter_root / unit[:, None]
        return cls(prior, n, mean, unit, scaled, axes, np.sqrt(variance), *precisions)

    @property
    def df(self) -> float:
        return 2 * self.prior.eta + len(self.unit) - 1

    @property
    def basis(self) -> Array:
        return self.axes * self.axis_sd

    @property
    def prior_share(self) -> Array:
        """How far the prior rather than the data holds each column of B, from 0 to 1."""
        return self.prior_precision / (self.prior_precision + self.data_precision)

    @property
    def width(self) -> Array:
        """Roughly the posterior sd of the log of B's diagonal."""
        return (1 + 2 * (self.data_precision + self.prior_precision)) ** -0.5

    def draw_prior(self, _: Array, rng: np.random.Generator, size: Any = None) -> Array:
        """Draw covariances from the prior, and return their coordinates, (*size, d)."""
        batch = () if size is None else tuple(size)
        m, k = int(np.prod(batch)), len(self.unit)
        rows = np.tril(rng.standard_normal((m, k, k)))
        rows[:, range(k), range(k)] = np.sqrt(rng.chisquare(self.df - np.arange(k), (m, k)))
        sd = np.column_stack([each.ppf(rng.random(m)) for each in self.prior.sd]) / self.unit
        roots = rows * (sd / np.linalg.norm(rows, axis=2))[..., None]
        lower = lower_root(np.linalg.solve(self.basis, roots))
        t = np.log(rng.chisquare(self.df, (m, k)) / self.df / sd**2)
        scaling = lower_root(self.axes.T * np.exp(-t / 2)[:, None, :])
        change = (scaling - np.eye(k)) * np.outer(1 / self.axis_sd, self.axis_sd)
        for c, share in enumerate(self.prior_share):
            column = lower[:, c:, c : c + 1]
            column[:] = np.linalg.solve(np.eye(k - c) + share * change[:, c:, c:], column)
        diagonal, (i, j) = np.diagonal(lower, axis1=1, axis2=2), np.tril_indices(k, -1)
        precision = self.data_precision[j] / (diagonal[:, i] * diagonal[:, j]) ** 2
        below = lower[:, i, j] * np.sqrt(precision + self.prior_precision[i])
        return np.hstack([t, np.log(diagonal) / self.width, below]).reshape(*batch, -1)

    def restore(self, draws: Draws, rng: np.random.Generator) -> Completion:
        """Return the variables of ``to_pymc()``, drawing mu given each covariance."""
        roots, k = draws["root"], len(self.unit)
        # Least squares on the sample mean and the prior mean, each whitened.
        prior_weight = self.unit / self.prior.mean_sd
        from_prior = np.broadcast_to(np.diag(prior_weight), roots.shape)
        design = np.concatenate([np.sqrt(self.n) * np.linalg.inv(roots), from_prior], axis=1)
        orthogonal, upper = np.linalg.qr(design)
        noise = rng.standard_normal((len(roots), k))
        target = orthogonal[:, k:].mT @ ((self.prior.mean - self.mean) / self.prior.mean_sd)
        offset = np.linalg.solve(upper, (target + noise)[..., None])[..., 0]
        precision_root = np.abs(np.linalg.diagonal(upper)) / self.unit
        log_mu = (np.log(precision_root / np.sqrt(2 * np.pi)) - noise**2 / 2).sum(axis=1)

        sd, chol = split_scales(roots)
        half = self.df / 2 * np.exp(draws["z"][:, :k]) * sd**2
        log_t = (self.df / 2 * np.log(half) - half - special.gammaln(self.df / 2)).sum(axis=1)
        from_textbook = (k * np.log(sd) - np.log(self.unit)).sum(axis=1) + log_factor_jacobian(chol)
        restored = {"mu": self.mean + self.unit * offset, "chol_corr": chol}
        return Completion(
            restored | covariance_summaries((self.unit * sd)[..., None] * chol),
            log_mu - log_t + from_textbook - self._log_jacobian(draws["z"]),
        )

    def _log_jacobian(self, z: Array) -> Array:
        """Return that of half the covariance's diagonal and its other entries, at fixed t."""
        k = len(self.unit)
        (i, j), log_diagonal = np.tril_indices(k, -1), self.width * z[:, k : 2 * k]
        pairs = log_diagonal[:, i] + log_diagonal[:, j]
        precision = self.data_precision[j] * np.exp(-2 * pairs) + self.prior_precision[i]
        growth = np.linalg.diagonal(lower_root(self.axes.T * np.exp(-z[:, None, :k] / 2))) - 1
        below = np.log1p(growth[:, i] * self.prior_share[j]) - np.log(precision) / 2
        log_diagonal += np.log1p(growth * self.prior_share)
        constant = (k + 1) * np.log(self.axis_sd).sum() + np.log(self.width).sum()
        return log_diagonal @ np.arange(k + 1, 1, -1) + below.sum(axis=1) + constant


class _Graph:
    """The terms of the log density at coordinates z; the numbers join the open model as data."""

    def __init__(self, pilot: _Pilot) -> None:
        prior, n, unit, k = pilot.prior, pilot.n, pilot.unit, len(pilot.unit)
        self.k, (self.rows, self.columns) = k, np.tril_indices(k, -1)
        sd_priors = [each.scaled(1 / size) for each, size in zip(prior.sd, unit, strict=True)]
        self.distribution, settings = stacked_scale_priors(sd_priors)
        log_basis = np.linalg.slogdet(pilot.basis)[1]
        numbers = {
            "width": pilot.width,
            "data_precision": pilot.data_precision[self.columns],
            "prior_precision": pilot.prior_precision[self.rows],
            "basis": pilot.basis,
            "axes": pilot.axes,
            "to_basis": np.outer(1 / pilot.axis_sd, pilot.axis_sd),
            "prior_share": pilot.prior_share,
            "prior_share_below": np.tril(np.ones((k, k)), -1) * pilot.prior_share,
            "half_df": pilot.df / 2,
            # |cov|^(η - 1), and the Jacobian from the covariance to the log diagonal of B.
            "diagonal_power": 2 * prior.eta - 1 + k - np.arange(k),
            "prior_constant": _log_lkj_constant(prior.eta, k)
            + (2 * prior.eta - 1 + k) * log_basis
            + np.log(pilot.width).sum()
            + k * (pilot.df / 2 * np.log(pilot.df / 2) - special.gammaln(pilot.df / 2)),
            "scatter_root": np.linalg.solve(pilot.basis, pilot.scatter_root),
            "df": n - 1,
            "mean_prior_cov": np.diag(n * (prior.mean_sd / unit) ** 2),
            "mean_miss": np.sqrt(n) * (pilot.mean - prior.mean) / unit,
            "constant": -n * np.log(np.sqrt(2 * np.pi) * unit).sum() - (n - 1) * log_basis,
        }
        self.data = {name: fixed(name, x) for name, x in numbers.items()}
        self.settings = {key: fixed(f"sd_{key}", x) for key, x in settings.items()}

    def factor(self, z: Any) -> tuple[Any, Any, Any]:
        """Return B, the log of its diagonal, and the log Jacobian of its other entries."""
        k, data = self.k, self.data
        log_diagonal = data["width"] * z[k : 2 * k]
        pairs = log_diagonal[self.rows] + log_diagonal[self.columns]
        precision = data["data_precision"] * pt.exp(-2 * pairs) + data["prior_precision"]
        lower = pt.zeros((k, k))[self.rows, self.columns].set(z[2 * k :] / pt.sqrt(precision))
        lower += np.eye(k) * pt.exp(log_diagonal)
        scaling = pt.linalg.cholesky((data["axes"].T * pt.exp(-z[:k])) @ data["axes"]) - np.eye(k)
        lower += (scaling * data["to_basis"]) @ lower * data["prior_share"]
        growth = pt.diagonal(scaling)
        log_jacobian = pt.log1p(growth[:, None] * data["prior_share_below"]).sum()
        log_diagonal += pt.log1p(growth * data["prior_share"])
        return lower, log_diagonal, log_jacobian - pt.log(precision).sum() / 2

    def root(self, z: Any) -> Any:
        """Return a root of the covariance."""
        return self.data["basis"] @ self.factor(z)[0]

    def log_prior(self, z: Any, _: Any) -> Any:
        _, log_diagonal, log_jacobian = self.factor(z)
        sd = pt.sqrt((self.root(z) ** 2).sum(axis=1))
        log_sd_prior = pm.logp(self.distribution.dist(**self.settings), sd, warn_rvs=False)
        # The LKJ's sd^(1 - ν) and the auxiliaries' sd^ν leave one power of the sd.
        t = z[: self.k]
        by_column = log_sd_prior + pt.log(sd) + self.data["half_df"] * (t - pt.exp(t) * sd**2)
        by_column += self.data["diagonal_power"] * log_diagonal
        return by_column.sum() + log_jacobian + self.data["prior_constant"]

    def log_likelihood(self, z: Any) -> Any:
        """Return the log density of the scatter and of the sample mean, with mu integrated out."""
        (lower, log_diagonal, _), root = self.factor(z), self.root(z)
        spread = pt.linalg.solve_triangular(lower, self.data["scatter_root"], lower=True)
        mean_root = pt.linalg.cholesky(root @ root.T + self.data["mean_prior_cov"])
        miss = pt.linalg.solve_triangular(mean_root, self.data["mean_miss"], lower=True)
        by_column = self.data["df"] * log_diagonal + pt.log(pt.diagonal(mean_root)) + miss**2 / 2
        return self.data["constant"] - by_column.sum() - (spread**2).sum() / 2


def lkj_form(data: Array, prior: LKJPrior) -> SamplingForm:
    """Return the form for (n, k) `data` under a resolved prior."""
    pilot, k = _Pilot.fit(data, prior), data.shape[1]
    with pm.Model() as model:
        graph = _Graph(pilot)
        z = pm.CustomDist(
            "z",
            np.zeros(k * (k + 3) // 2),  # only tells PyMC the variable's length
            logp=graph.log_prior,
            random=pilot.draw_prior,
            signature="(d)->(d)",
        )
        pm.Deterministic("root", graph.root(z))
        pm.Potential("likelihood", graph.log_likelihood(z))
    return SamplingForm(model, pilot.restore, by_algebra=("mu",))


def _log_lkj_constant(eta: float, k: int) -> float:
    """Return the log normalising constant of Lewandowski, Kurowicka and Joe, from their vine."""
    level = np.arange(1, k)
    shape = eta + (k - 1 - level) / 2
    return float(-(k - level) @ ((2 * shape - 1) * np.log(2) + special.betaln(shape, shape)))
