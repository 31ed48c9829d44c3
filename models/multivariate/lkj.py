"""The posterior under the LKJ prior: quadrature for two columns, importance sampling above."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from exactbayes.models.core.exact import Exact, Marginal
from exactbayes.models.core.protocol import Array, Draws
from exactbayes.models.multivariate import roots
from exactbayes.models.multivariate.exact import check_draw_count, labelled_fields, named_draws
from exactbayes.models.multivariate.lkj_density import LKJDensity, log_log_slope
from exactbayes.models.multivariate.lkj_modes import find_modes
from exactbayes.models.multivariate.marginals import fisher_z
from exactbayes.models.multivariate.moments import SampleMoments
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.numerics.fisher_scale import TANH
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.line import EXP, LineDensity
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import kish_size

MAX_LKJ_COLUMNS = 20
_QUADRATURE_TOLERANCE = 1e-6
_SAMPLING_TOLERANCE = 0.008
_MIN_POINTS = 2**16  # for the marginals, which need more than the evidence does
_SCALE_BINS, _LOCATION_BINS = 96, 24


class _NoVariance(LineDensity):
    """A density whose tail, beyond the last point of the integral, makes the variance infinite."""

    def std(self) -> float:
        return np.inf


@dataclass(frozen=True, eq=False)
class _LKJPosterior:
    """Marginals from the integral's weighted covariances."""

    density: LKJDensity
    integral: Integral

    def mu(self, i: int) -> Marginal:
        offset, variance = self._values["offset"][i], self._values["variance"][i]
        return _pooled(self.density.moments.centre[i], offset, variance, self.integral.weights)

    def sd(self, i: int) -> Marginal:
        log_sd = self._values["log_sd"][i]
        marginal = self.integral.marginal(log_sd, EXP)
        # Far out the density is the prior's over sd^n.
        slope = log_log_slope(self.density.prior.sd[i], 1e9 * np.exp(log_sd.max()))
        if slope - self.density.moments.n > -3 - 1e-6:
            return _NoVariance(marginal.edges, marginal.density, 0.0, 0.0, EXP)
        return marginal

    def corr(self, i: int, j: int) -> Marginal:
        return self.integral.marginal(self._values["corr"][j * (j - 1) // 2 + i], TANH)

    def partial_corr(self, i: int, j: int) -> Marginal:
        return self.integral.marginal(self._values["partial_corr"][j * (j - 1) // 2 + i], TANH)

    def gain(self, root: Array) -> Array:
        """Return how far the prior pulls mu from the sample mean, (m, k, k), for (m, k, k) roots.

        With V = cov / n and T the prior's covariance it is V (V + T)⁻¹, and mu's covariance is it
        times T.
        """
        unit = self.density.chart.unit
        scaled = root / unit[:, None]
        noise = scaled @ scaled.mT / self.density.moments.n
        total = noise + np.diag((self.density.prior.mean_sd / unit) ** 2)
        return np.linalg.solve(total, noise).mT * np.outer(unit, 1 / unit)

    @cached_property
    def _values(self) -> dict[str, Array]:
        """What the marginals are made of, each (n_quantities, n_points)."""
        batches = [self._values_at(each) for each in self.density.batches(self.integral.points)]
        return {name: np.hstack([batch[name].T for batch in batches]) for name in batches[0]}

    def _values_at(self, points: Array) -> dict[str, Array]:
        root, prior = self.density.roots(points), self.density.prior
        gain, unit, partial = self.gain(root), roots.unit_rows(root), roots.partial_root(root)
        later, earlier = np.tril_indices(root.shape[-1], -1)
        return {
            "offset": gain @ (prior.mean - self.density.moments.centre),
            "variance": np.diagonal(gain, axis1=1, axis2=2) * prior.mean_sd**2,
            "log_sd": np.log(np.linalg.norm(root, axis=-1)),
            "corr": fisher_z(unit[:, earlier], unit[:, later]),
            "partial_corr": -fisher_z(partial[:, earlier], partial[:, later]),
        }


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LKJExact(Exact):
    """The posterior under `LKJPrior`."""

    _posterior: _LKJPosterior

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw covariances from the integral's points, then each mean from its own normal."""
        post = self._posterior
        moments, prior = post.density.moments, post.density.prior
        k = len(moments.columns)
        check_draw_count(size, k)
        root = post.density.roots(post.integral.draw(size, rng))
        # Matheron's rule: update a perturbed sample mean by a perturbed prior mean.
        noise = np.matvec(root, rng.standard_normal((size, k))) / np.sqrt(moments.n)
        target = prior.mean - moments.centre + prior.mean_sd * rng.standard_normal((size, k))
        mu = moments.centre + noise + np.matvec(post.gain(root), target - noise)
        return named_draws(mu, root)


def lkj_exact(moments: SampleMoments, prior: LKJPrior) -> LKJExact:
    """Integrate the covariance out numerically, under a resolved prior."""
    k = len(moments.columns)
    if k > MAX_LKJ_COLUMNS:
        raise ValueError(
            f"data has {k} columns, and exact() under LKJPrior takes at most {MAX_LKJ_COLUMNS}: "
            "LKJPrecisionPrior and NormalInverseWishart have closed forms in any dimension"
        )
    density, peaks = find_modes(moments, prior)
    tolerance = _QUADRATURE_TOLERANCE if k == 2 else _SAMPLING_TOLERANCE
    try:
        integral = integrate(density, peaks, tolerance=tolerance, min_points=_MIN_POINTS)
    except ValueError as error:
        raise ValueError(
            f"{error}. The usual cause is a prior for the means or sds that is far from the data "
            "or very narrow: widen it, or use LKJPrecisionPrior or NormalInverseWishart"
        ) from error
    effective_draws = integral.effective_draws
    if integral.method != "quadrature":
        # The integrator's probes are simpler functions than ours, and gain more from its design.
        effective_draws = min(effective_draws, kish_size(integral.weights))
    posterior = _LKJPosterior(density, integral)
    return LKJExact(
        log_evidence=integral.log_integral,
        method=integral.method,
        error=integral.error,
        effective_draws=effective_draws,
        _posterior=posterior,
        **labelled_fields(posterior, moments.columns),
    )


def _pooled(centre: float, offset: Array, variance: Array, weights: Array) -> Mixture:
    """Merge similar components of a mixture of normals, keeping each group's mean and variance."""
    group = np.zeros(len(weights), dtype=np.intp)
    for values, count in (np.log(variance), _SCALE_BINS), (offset, _LOCATION_BINS):
        deviations = values - weights @ values
        # Bins widen away from the bulk, so that a few remote points do not coarsen them all.
        ruler = np.arcsinh(deviations / (np.sqrt(weights @ deviations**2) or 1.0))
        group = group * count + np.digitize(ruler, np.linspace(-2.5, 2.5, count - 1))
    group = np.unique(group, return_inverse=True)[1]
    mass = np.bincount(group, weights)
    mean = np.bincount(group, weights * offset) / mass
    pooled = np.bincount(group, weights * (variance + (offset - mean[group]) ** 2)) / mass
    return Mixture(centre + mean, np.sqrt(pooled), weights=mass)
