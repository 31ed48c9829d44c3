"""The posterior under the LKJ prior: quadrature for two columns, importance sampling above."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from exactbayes.models.core.progress import progress
from exactbayes.models.core.result import Marginal
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.multivariate.classical import roots
from exactbayes.models.multivariate.classical.distributions import JointMixture
from exactbayes.models.multivariate.classical.moments import SampleMoments
from exactbayes.models.multivariate.exact.given_covariance import MeanPosterior
from exactbayes.models.multivariate.exact.lkj_density import log_log_slope
from exactbayes.models.multivariate.exact.lkj_modes import find_modes
from exactbayes.models.multivariate.exact.result import (
    LeftOut,
    MultivariateExact,
    check_draw_count,
    labelled_fields,
    named_draws,
)
from exactbayes.models.multivariate.priors import LKJPrior
from exactbayes.models.numerics.fisher_scale import TANH, fisher_z
from exactbayes.models.numerics.integrate import integrate
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.line import EXP
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.peaks import find_peaks
from exactbayes.models.numerics.thinning import kish_size, thin_mixture

MAX_LKJ_COLUMNS = 20  # 230 dimensions, where a million points barely meet the tolerance
_QUADRATURE_TOLERANCE = 1e-6  # what a lattice reaches with the points that the marginals need
_SAMPLING_TOLERANCE = 0.008  # under 1% of a Bayes factor
_MIN_POINTS = 2**16  # for the marginals, which need more than the evidence does
_MEAN_COMPONENTS = 512  # keep a mean's distribution function to about 1e-5
# Covariances in a prediction. Their spread falls as 1 / √n, so many rows need few.
_NODES_TIMES_ROWS, _FEWEST_NODES, _MOST_NODES = 5_000_000, 500, 20_000
_SHARPENING = 1e4  # a power of the density: its mode is then found to 1% of the usual error


class _LKJPosterior:
    """The integral over the covariance, and what its weighted points give."""

    def __init__(self, moments: SampleMoments, prior: LKJPrior) -> None:
        self.moments, self.prior = moments, prior
        self.density, self.peaks = find_modes(moments, prior)
        tolerance = _QUADRATURE_TOLERANCE if len(prior.sd) == 2 else _SAMPLING_TOLERANCE
        try:
            with progress("Integrating the covariance") as advance:
                self.integral = integrate(
                    self.density,
                    self.peaks,
                    tolerance=tolerance,
                    min_points=_MIN_POINTS,
                    advance=advance,
                )
        except ValueError as error:
            raise ValueError(
                f"{error}. The usual cause is a prior for the means or sds that is far from the "
                "data or very narrow: widen it, or use LKJPrecisionPrior or NormalInverseWishart"
            ) from error

    def mu(self, i: int) -> Marginal:
        offset, sd = self._values["offset"][i], np.sqrt(self._values["variance"][i])
        offset, sd, weights = thin_mixture(offset, sd, self.integral.weights, _MEAN_COMPONENTS)
        return Mixture(self.moments.centre[i] + offset, sd, weights=weights)

    def sd(self, i: int) -> Marginal:
        log_sd = self._values["log_sd"][i]
        marginal = self.integral.marginal(log_sd, EXP)
        # Beyond the integral's last point the density is the prior's over sd^n.
        slope = log_log_slope(self.prior.sd[i], 1e9 * np.exp(log_sd.max()))
        if slope - self.moments.n > -3 - 1e-6:
            return Lazy(partial(marginal.mapped, EXP), (marginal.mean(), np.inf))
        return marginal

    def corr(self, i: int, j: int) -> Marginal:
        return self.integral.marginal(self._values["corr"][j * (j - 1) // 2 + i], TANH)

    def partial_corr(self, i: int, j: int) -> Marginal:
        return self.integral.marginal(self._values["partial_corr"][j * (j - 1) // 2 + i], TANH)

    def given(self, root: Array) -> MeanPosterior:
        """Return the posterior of the mean given (m, k, k) roots of the covariance."""
        lower, prior = roots.triangular_root(root), self.prior
        return MeanPosterior.of(self.moments, lower, prior.mean, np.diag(prior.mean_sd))

    @cached_property
    def nodes(self) -> tuple[MeanPosterior, Array]:
        """Some covariances that stand for all, and their weights."""
        size = np.clip(_NODES_TIMES_ROWS // self.moments.n, _FEWEST_NODES, _MOST_NODES)
        points, weights = self.integral.rule(size)
        return self.given(self.density.roots(points)), weights

    def predictive(self) -> JointMixture:
        given, weights = self.nodes
        return JointMixture(self.moments.columns, given.mean, given.new_root, weights)

    @cached_property
    def _values(self) -> dict[str, Array]:
        """What the marginals are made of, each (n_quantities, n_points)."""
        batches = [self._values_at(each) for each in self.density.batches(self.integral.points)]
        return {name: np.hstack([batch[name].T for batch in batches]) for name in batches[0]}

    def _values_at(self, points: Array) -> dict[str, Array]:
        root, prior, scale = self.density.roots(points), self.prior, self.density.chart.unit
        # With V = cov / n and T the prior's covariance, the prior pulls mu by the gain V (V + T)⁻¹,
        # and mu's covariance is the gain times T. `given` would take thrice as long.
        scaled = root / scale[:, None]
        noise = scaled @ scaled.mT / self.moments.n
        gain = np.linalg.solve(noise + np.diag((prior.mean_sd / scale) ** 2), noise).mT
        unit, inverse = roots.unit_rows(root), roots.partial_root(root)
        later, earlier = np.tril_indices(root.shape[-1], -1)
        return {
            "offset": gain @ ((prior.mean - self.moments.centre) / scale) * scale,
            "variance": np.diagonal(gain, axis1=1, axis2=2) * prior.mean_sd**2,
            "log_sd": np.log(np.linalg.norm(root, axis=-1)),
            "corr": fisher_z(unit[:, earlier], unit[:, later]),
            "partial_corr": -fisher_z(inverse[:, earlier], inverse[:, later]),
        }


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LKJExact(MultivariateExact):
    """The posterior under `LKJPrior`."""

    _posterior: _LKJPosterior

    @property
    def mu(self) -> JointMixture:
        """The joint posterior of the mean."""
        given, weights = self._posterior.nodes
        return JointMixture(tuple(self.data.columns), given.mean, given.root, weights)

    def predictive(self) -> JointMixture:
        """Return the distribution of a new row."""
        return self._posterior.predictive()

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw covariances from the integral's points, then each mean from its own normal."""
        post = self._posterior
        check_draw_count(size, self.data.shape[1])
        given = post.given(post.density.roots(post.integral.draw(size, rng)))
        mu = given.mean + np.matvec(given.root, rng.standard_normal(given.mean.shape))
        return named_draws(mu, given.noise_root) | {"chol_corr": roots.unit_rows(given.noise_root)}

    def log_density(self, draws: Draws) -> Array:
        """Return the (m,) log posterior at values of ``mu``, ``sd`` and ``chol_corr``."""
        post, chol = self._posterior, np.asarray(draws["chol_corr"])
        root = np.asarray(draws["sd"])[..., None] * chol
        log_joint = post.density.of_sd_and_corr(root) + roots.log_jacobian(chol)
        return log_joint + post.given(root).log_density(draws["mu"]) - post.integral.log_integral

    def _mode(self) -> Draws:
        """Maximise over the means, the sds and the correlations."""
        post, (n, k) = self._posterior, self.data.shape
        if post.moments.dependence()[0] < k and 2 * post.prior.eta <= n + 2:
            raise ValueError(
                "the posterior has no mode: the sample covariance is singular, and the density "
                "rises without end towards it"
            )

        def log_profile(points: Array) -> Array:
            root = post.density.roots(points)
            values = post.density.of_sd_and_corr(root) - roots.half_log_det(post.given(root).root)
            # The auxiliary coordinates are to spare, as the others reach every covariance.
            return values - (points[:, : post.density.chart.auxiliary] ** 2).sum(axis=1) / 2

        with np.errstate(all="ignore"):
            rough = find_peaks(log_profile, [peak.location for peak in post.peaks])[0]
            best = find_peaks(lambda x: _SHARPENING * log_profile(x), rough.location)[0]
        given = post.given(post.density.roots(best.location[None]))
        return named_draws(given.mean, given.noise_root)

    def _left_out(self, rows: Array) -> tuple[LeftOut, Array]:
        given, weights = self._posterior.nodes
        return given.left_out(rows, weights), self.predictive().logpdf(rows)

    def _refit(self, moments: SampleMoments) -> JointMixture:
        require_finite_evidence(moments, self._posterior.prior)
        return _LKJPosterior(moments, self._posterior.prior).predictive()


def lkj_exact(data: pd.DataFrame, moments: SampleMoments, prior: LKJPrior) -> LKJExact:
    """Integrate the covariance out numerically, under a resolved prior."""
    require_finite_evidence(moments, prior)
    if (k := data.shape[1]) > MAX_LKJ_COLUMNS:
        raise ValueError(
            f"data has {k} columns, and exact() under LKJPrior takes at most {MAX_LKJ_COLUMNS}: "
            "LKJPrecisionPrior and NormalInverseWishart have closed forms in any dimension"
        )
    posterior = _LKJPosterior(moments, prior)
    integral = posterior.integral
    effective_draws = integral.effective_draws
    if integral.method != "quadrature":
        # The integrator's probes are simpler functions than ours, and gain more from its design.
        effective_draws = min(effective_draws, kish_size(integral.weights))
    return LKJExact(
        log_evidence=integral.log_integral,
        method=integral.method,
        error=integral.error,
        effective_draws=effective_draws,
        _posterior=posterior,
        **labelled_fields(posterior, data),
    )


def require_finite_evidence(moments: SampleMoments, prior: LKJPrior) -> None:
    """Refuse data that send the posterior to a singular covariance.

    With centred data of rank r < k, the density of the smallest eigenvalue goes to zero as its
    power eta - 1 - (n - 1 - r) / 2. Having n <= k is harmless, since then r = n - 1.
    """
    if moments.n == 1:
        return
    remedy = "drop a column, or use LKJPrecisionPrior or NormalInverseWishart"
    moments.require_spread(f"LKJPrior cannot be used: {remedy}")
    rank, involved = moments.dependence()
    if rank < len(moments.columns) and moments.n - 1 - rank >= 2 * prior.eta:
        raise ValueError(
            f"the columns {involved} of data are collinear, so under LKJPrior the evidence is "
            f"infinite and there is no posterior: {remedy}"
        )
