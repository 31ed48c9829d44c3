"""The sum over the subsets of a generalised linear model, by importance sampling.

Laplace's approximation to every subset shares out the points, and is a control variate for the
subsets that get none. The estimates are unbiased however poor that approximation is.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.evidence import log_kernel
from exactbayes.models.numerics.integral import log_sum
from exactbayes.models.selection.exact.glm_fits import SubsetFitter
from exactbayes.models.selection.exact.reservoir import Reservoir
from exactbayes.models.selection.exact.subsets import count_by_size, log_prior_parts
from exactbayes.models.selection.subset_prior import SubsetPrior

MAX_TERMS, MAX_WORK = 20, 3e10  # free terms; subsets times rows times columns: a few minutes
MAX_COLUMNS = 100  # every kept point has a number for each
REPLICATES = 32  # independent estimates, whose spread gives each error to an eighth
_PACKET = 8  # points that a subset gets at a time, in mirrored pairs
_INCLUSION_ERROR, _EVIDENCE_ERROR = 7e-4, 2e-3  # standard errors at which the work stops
_WORST_ERROR = 0.005 / 3  # of an inclusion probability, past which there is no answer
_SUBSET_ERROR = 4e-3  # of one subset's own log evidence
_FIRST_WORK, _MOST_WORK = 3e7, 3e9  # points times rows: about 0.3 s and 30 s
_FEWEST_POINTS, _KEPT_POINTS = 2**13, 2**17  # for quantiles, however many or few the rows
_OVERHEAD = 50  # rows that cost as much as drawing a point
_DEFENSIVE = 0.1  # the share of points that go by the root of a subset's weight
_DF, _SKEWED_DF = 40.0, 8.0  # of the proposals, which are Student's t
_PACKETS_AT_ONCE = 2048  # with their roots, they fill a working array


class Sum(NamedTuple):
    """Estimates with their standard errors; `probability` is by subset, and noisy where small."""

    log_evidence: float
    error: float
    inclusion: Array
    inclusion_error: Array
    probability: Array
    points: NDArray  # records of a `log_weight`, `subset`, `replicate` and working `coefficients`


class Subsets(NamedTuple):
    """M subsets, as (M, n_terms) indicators, with Laplace's rough log evidence."""

    fitter: SubsetFitter
    prior: SubsetPrior
    included: NDArray[np.bool_]
    rough: Array

    @classmethod
    def of(cls, fitter: SubsetFitter, prior: SubsetPrior) -> Self:
        """Fit every subset of positive probability."""
        included = cls.listed(fitter, prior)
        with progress("Fitting every subset"):
            rough = fitter.rough_log_evidence(prior.columns_of(included))
        return cls(fitter, prior, included, rough)

    @staticmethod
    def listed(fitter: SubsetFitter, prior: SubsetPrior) -> NDArray[np.bool_]:
        """List the subsets, unless fitting them all would take too long."""
        n_rows, n_free, size = len(fitter.rows.y), prior.free.sum(), len(fitter.basis)
        remedy = "force or drop some terms, or state a prior and draw with sample(model)"
        if n_free > MAX_TERMS or size > MAX_COLUMNS:
            raise ValueError(
                f"{n_free} free terms and {size} columns are too many to enumerate in this family: "
                f"the limits are {MAX_TERMS} and {MAX_COLUMNS}; {remedy}"
            )
        if (count := count_by_size(prior).sum()) * n_rows * size > MAX_WORK:
            raise ValueError(
                f"{count:,.0f} subsets, {n_rows:,} distinct rows and {size} columns are too many "
                f"to enumerate: the limit on their product is {MAX_WORK:.0e}; {remedy}"
            )
        return prior.permitted()

    def under(self, prior: SubsetPrior) -> Self:
        """Return the subsets of another prior, from among these if it only settles free terms."""
        if (prior.inclusion != self.prior.inclusion)[~self.prior.free].any():
            return self.of(self.fitter, prior)
        kept = (self.included == prior.inclusion)[:, ~prior.free].all(axis=1)
        return type(self)(self.fitter, prior, self.included[kept], self.rough[kept])

    def log_prior(self) -> Array:
        """Return the (M,) log prior probabilities."""
        log_odds, by_size = log_prior_parts(self.prior)
        return self.included @ log_odds + by_size[self.included[:, self.prior.free].sum(axis=1)]

    def total(self) -> Sum:
        """Sum over the subsets, with ever more points until the errors are small."""
        cost, rng = len(self.fitter.rows.y) + _OVERHEAD, np.random.default_rng(0)
        points = np.clip(_FIRST_WORK / cost, _FEWEST_POINTS, _KEPT_POINTS)
        most = max(_MOST_WORK / cost, 16 * _FEWEST_POINTS)
        while True:
            with progress("Integrating the subsets"):
                found = self._estimate(int(points / REPLICATES / _PACKET), rng)
            worst = float(found.inclusion_error.max())
            excess = max(worst / _INCLUSION_ERROR, found.error / _EVIDENCE_ERROR)
            if excess <= 1 or points >= most:
                break
            points = min(points * np.clip(1.5 * excess**2, 2, 30), most)
        if not worst <= _WORST_ERROR:
            raise ValueError(
                f"the inclusion probabilities keep a standard error of {worst:.1g}, as the "
                "posteriors are far from normal: state a narrower prior, force or drop some terms, "
                "or draw from the posterior with sample(model)"
            )
        return found

    def log_evidence_of(self, included: NDArray[np.bool_]) -> tuple[Array, Array]:
        """Return the log evidence of each of (m, n_terms) subsets, and its standard error."""
        (log_evidence, error), rng = np.zeros((2, len(included))), np.random.default_rng(0)
        active, cost = np.arange(len(included)), _PACKET * (len(self.fitter.rows.y) + _OVERHEAD)
        packets = int(np.clip(_FIRST_WORK / cost / len(active), REPLICATES / 2, 4 * REPLICATES))
        while active.size:
            logs = self._weigh(included, active.repeat(packets), rng).reshape(-1, packets)
            log_evidence[active] = log_sum(logs, axis=1) - np.log(packets)
            error[active] = np.exp(logs - log_evidence[active, None]).std(axis=1) / packets**0.5
            active, packets = active[error[active] > _SUBSET_ERROR], 4 * packets
            if active.size * packets * cost > _MOST_WORK / 10:
                break
        return log_evidence + self.fitter.likelihood.fixed(self.fitter.rows), error

    def _estimate(self, packets: int, rng: np.random.Generator) -> Sum:
        log_prior = self.log_prior()
        log_total = special.logsumexp(self.rough + log_prior)
        rough = np.exp(self.rough + log_prior - log_total)
        shares = (1 - _DEFENSIVE) * rough + _DEFENSIVE * rough**0.5 / np.sum(rough**0.5)
        strata = (np.arange(packets) + rng.random((REPLICATES, packets))) / packets
        edges = shares.cumsum()
        picks = edges.searchsorted(strata.ravel() * edges[-1])
        log_factors = log_prior[picks] - log_total - np.log(shares[picks] * len(picks))
        reservoir = Reservoir(_KEPT_POINTS)

        def keep(where: NDArray[np.intp], log_weights: Array, points: Array) -> None:
            fields = [("log_weight", float), ("subset", np.intp), ("replicate", np.intp)]
            records = np.empty(
                log_weights.shape, [*fields, ("coefficients", float, points.shape[2:])]
            )
            records["log_weight"] = log_weights + log_factors[where, None]
            records["subset"], records["replicate"] = picks[where, None], where[:, None] // packets
            records["coefficients"] = points
            reservoir.add(records.ravel())

        weights = np.exp(self._weigh(self.included, picks, rng, keep) + log_factors)
        expected = rough[picks] / shares[picks] / len(picks)
        ratio = weights.sum() / expected.sum()
        excess = weights / ratio - expected
        probability = rough + np.bincount(picks, excess, len(rough))
        inclusion = np.clip(probability @ self.included, 0, 1)
        deviations = np.column_stack([self.included[picks] - inclusion, np.ones(len(picks))])
        each = (deviations * excess[:, None]).reshape(REPLICATES, packets, -1).sum(axis=1)
        errors, free = each.std(axis=0, ddof=1) * REPLICATES**0.5, self.prior.free
        return Sum(
            float(log_total + np.log(ratio) + self.fitter.likelihood.fixed(self.fitter.rows)),
            float(errors[-1]),
            np.where(free, inclusion, self.prior.inclusion),
            errors[:-1] * free,
            probability,
            reservoir.finish()[0],
        )

    def _weigh(
        self, included: NDArray, picks: NDArray, rng: np.random.Generator, keep: Any = None
    ) -> Array:
        """Draw a packet from each subset in `picks`, and return the logs of their mean weights.

        `keep` is shown positions (m,) in `picks`, with log weights (m, 8) and points (m, 8, p + 1).
        """
        fitter, (distinct, which) = self.fitter, np.unique_inverse(picks)
        logs = np.empty(len(picks))
        for fits in fitter.fits(self.prior.columns_of(included[distinct])):
            normals, df = fits.normals, np.full(len(fits.where), _DF)
            if (skewed := np.flatnonzero(fits.batch.skewness(normals) > 1)).size:
                normals.put(skewed, fits.batch.pick(skewed).propagate(normals.pick(skewed)))
                df[skewed] = _SKEWED_DF
            theirs = np.flatnonzero(np.isin(which, fits.where))
            for where in np.array_split(theirs, len(theirs) // _PACKETS_AT_ONCE + 1):
                own = fits.where.searchsorted(which[where])
                z, log_weights = _propose(*normals.pick(own)[:3], df[own, None], rng)
                points = np.zeros((len(where), _PACKET, fitter.basis.shape[1]))
                values = fits.mean[own, None] + z @ fits.root[own]
                np.put_along_axis(points, fits.columns[own, None], values, axis=2)
                with np.errstate(over="ignore"):
                    kernel = log_kernel(fitter.likelihood, fitter.rows, np.concatenate(points))
                log_weights = np.fmax(log_weights + kernel.reshape(-1, _PACKET), -1e300)
                logs[where] = log_sum(log_weights, axis=1) - np.log(_PACKET)
                if keep:
                    keep(where, log_weights, points)
        return logs


def _propose(
    centre: Array, root: Array, log_sd: Array, df: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Draw a packet (m, 8, k) from each t; return it with the log of prior over proposal."""
    m, k = centre.shape
    t = rng.standard_normal((m, _PACKET // 2, k))
    t *= np.sqrt(df / rng.chisquare(df, t.shape[:2]))[..., None]
    t = np.concatenate([t, -t], axis=1)
    z = centre[:, None] + t @ root
    volume = np.log(np.diagonal(root, 0, 1, 2)).sum(axis=1) - k * log_sd
    height = special.gammaln((df + k) / 2) - special.gammaln(df / 2) - k / 2 * np.log(df / 2)
    proposal = height - (df + k) / 2 * np.log1p(np.vecdot(t, t) / df)
    return z, volume[:, None] - np.vecdot(z, z) * np.exp(-2 * log_sd)[:, None] / 2 - proposal
