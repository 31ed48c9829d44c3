"""Laplace's approximation for many subsets of a generalised linear model at once."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.laplace import merge_repeats
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.prior import MAX_WIDENING, as_printed, share_of_widening
from exactbayes.models.glm.exact.span import ROUNDING, standardise
from exactbayes.models.glm.priors import DesignScaledPrior, Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.priors.coefficients import NormalPrior
from exactbayes.models.selection.exact.glm_newton import Axes, Batch, Normals

_BLOCK = 2**16  # numbers in a working array that stays in the cache
_WEAKEST = 1e-4  # singular value of unit columns whose cross-products keep eight digits
_ROUGH, _PRECISE = 1.0, 1e-9  # nats that one more of Newton's steps may still promise
_RUNG = 0.5  # of the log scale, in the search for a wider default
_RUNG_TOLERANCE = 1e-3  # under separation the evidence changes little from rung to rung
_HALF_WIDTHS = (0.1, 0.02, 0.01)  # of three parabolas, which find that scale to four digits


class Fits(NamedTuple):
    """m subsets of k columns, whose working coefficients are ``mean + z @ root``."""

    where: NDArray[np.intp]  # (m,), positions among the subsets asked for
    columns: NDArray[np.intp]  # (m, k)
    mean: Array  # (m, k)
    root: Array  # (m, k, k)
    batch: Batch
    normals: Normals


class SubsetFitter:
    """Fits subsets of the columns of `rows`, each under its own regression's prior.

    If `widens`, each subset's scale grows as in `default_prior`: on these rows, or on those of
    another fitter.

    Attributes
    ----------
    rows
        The distinct rows. Their matrix has p + 1 working columns, the last of them zero, which
        gives the empty subset something to fit.
    full_fit
        The rows' linear predictor at the mode of the model with every column.
    basis
        (p, p + 1): it turns working coefficients into those of the columns given.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        rows: Rows,
        intercept: int | None,
        prior: Prior,
        widens: Self | bool,
    ) -> None:
        self.likelihood, self.prior, self._widens = likelihood, prior, widens
        rows, size = merge_repeats(rows), rows.matrix.shape[1]
        matrix, self.basis = np.pad(rows.matrix, [(0, 0), (0, 1)]), np.eye(size, size + 1)
        centred = None if isinstance(prior, NormalPrior) else intercept
        factor, centres, units, sizes = standardise(rows._replace(matrix=matrix), centred)
        self.basis[centred or 0] -= centres
        if isinstance(prior, NormalPrior):
            units, mean = 1 / np.r_[prior.sd, 1.0], np.r_[prior.mean, 0.0]
        else:
            mean = (prior.centre or 0.0) * (np.arange(size + 1) == intercept)
        self._mean, self.basis = mean * units, self.basis / units
        self._factor, self._rounding = (factor / units).T, ROUNDING * sizes / units
        self.rows = rows._replace(matrix=np.asfortranarray((matrix - centres) / units))
        axes, triangle = np.linalg.qr(self.rows.matrix)
        self._axes, self._on_axes = Axes(axes), triangle.T
        weakest = np.linalg.svdvals(self._factor[:-1]).min()
        self._is_well_conditioned = weakest > _WEAKEST + self._rounding.sum()
        # Every subset starts from the likelihood's parabola about the fit of all the columns.
        self.full_fit = likelihood.start(rows)
        full = self._at_usual_scale(np.zeros(1, np.intp), np.arange(size)[None], _PRECISE)
        self.full_fit = full.batch.eta(full.normals.centre)[0]

    def rough_log_evidence(self, columns: NDArray[np.bool_]) -> Array:
        """Return (m,) values for (m, p) indicators, good enough to share out the work by."""
        log_evidence, own = np.empty(len(columns)), self._widens is True
        is_borrowed = isinstance(self._widens, SubsetFitter)
        for fits in self.fits(columns) if is_borrowed else self._batches(columns, _ROUGH):
            log_evidence[fits.where] = usual = fits.normals.log_evidence
            if own:
                wider, best = _ladder(fits)
                gain = best.log_evidence - usual[wider]
                log_evidence[fits.where[wider]] += _share(usual[wider], best) * gain
        return log_evidence

    def fits(self, columns: NDArray[np.bool_]) -> Iterator[Fits]:
        """Fit the subsets of (m, p) indicators, in batches of one size."""
        for fits in self._batches(columns, _PRECISE):
            if isinstance(self._widens, SubsetFitter):
                widening = self._widens.scales(columns[fits.where]) / DesignScaledPrior().scale
                fits = _refit(fits, np.arange(len(widening)), np.log(widening))
            elif self._widens:
                fits = _widen(fits)
            yield fits

    def scales(self, columns: NDArray[np.bool_]) -> Array:
        """Return the (m,) scales of the default prior."""
        scales = np.empty(len(columns))
        for fits in self.fits(columns):
            scales[fits.where] = DesignScaledPrior().scale * np.exp(fits.normals.log_sd)
        return scales

    def _batches(self, columns: NDArray[np.bool_], tolerance: float) -> Iterator[Fits]:
        columns = np.column_stack([columns, ~columns.any(axis=1)])
        sizes = columns[:, :-1].sum(axis=1)
        for size in np.unique(sizes):
            group = np.flatnonzero(sizes == size)
            step = _BLOCK // (len(self.rows.y) + columns.shape[1] ** 2) + 1
            for where in np.split(group, np.arange(step, len(group), step)):
                chosen = np.nonzero(columns[where])[1].reshape(len(where), -1)
                yield self._at_usual_scale(where, chosen, tolerance)

    def _at_usual_scale(self, where: NDArray, chosen: NDArray, tolerance: float) -> Fits:
        mean, root, columns = self._mean[chosen], self._prior_root(chosen), self._on_axes[chosen]
        distinct = len(mean) if isinstance(self.prior, NormalPrior) else 1  # or one centre for all
        at_mean = np.vecmat(mean[:distinct], columns[:distinct]) @ self._axes.columns.T
        offset = self.rows.offset + at_mean
        batch = Batch(self.likelihood, self.rows, self._axes, offset, root @ columns)
        normals = batch.laplace(batch.first_guess(self.full_fit), np.zeros(len(where)), tolerance)
        return Fits(where, chosen, mean, root, batch, normals)

    def _prior_root(self, chosen: NDArray) -> Array:
        """Return (m, k, k) roots of the prior covariance, for (m, k) numbers of columns."""
        columns = self._factor[chosen]
        if isinstance(self.prior, NormalPrior):  # on these axes, unequal units cost no digits
            return np.linalg.svd(columns.mT, full_matrices=False).Vh
        if self._is_well_conditioned and columns.any():
            return self.prior.scale * np.linalg.inv(np.linalg.cholesky(columns @ columns.mT))
        _, lengths, axes = np.linalg.svd(columns.mT, full_matrices=False)
        seen = lengths > np.linalg.norm(axes * self._rounding[chosen][:, None], axis=-1)
        # The symmetric root does not depend on the signs that the SVD happens to choose.
        return axes.mT @ (axes * (self.prior.scale / np.where(seen, lengths, 1.0))[..., None])


def _ladder(fits: Fits) -> tuple[NDArray[np.intp], Normals]:
    """Return the subsets that prefer a wider scale, and their fits at the best of some rungs."""
    centre, root = fits.normals[:2]
    # The slope of the log evidence in the log scale is E|z|² - k.
    slope = np.vecdot(centre, centre) + (root**2).sum(axis=(1, 2)) - centre.shape[1]
    wider = np.flatnonzero(slope > 1)
    best, rising = fits.normals.pick(wider), np.arange(len(wider))
    while rising.size:
        last = best.pick(rising)
        log_sd = last.log_sd + _RUNG
        rung = fits.batch.pick(wider[rising]).laplace(last.centre, log_sd, _RUNG_TOLERANCE)
        gains = (rung.log_evidence - _RUNG > last.log_evidence) & (log_sd < np.log(MAX_WIDENING))
        rising = rising[gains]
        best.put(rising, rung.pick(gains))
    return wider, best


def _share(usual: Array, wider: Normals) -> Array:
    return share_of_widening(wider.log_evidence - wider.log_sd - usual)


def _widen(fits: Fits) -> Fits:
    """Refit at the scale that `default_prior` gives each subset."""
    wider, best = _ladder(fits)
    if not wider.size:
        return fits
    batch, at = fits.batch.pick(wider), best.log_sd
    for width in _HALF_WIDTHS:
        best = batch.laplace(best.centre, at, _PRECISE)
        low, high = (
            batch.laplace(best.centre, at + x, _PRECISE).log_evidence for x in (-width, width)
        )
        bend = np.maximum(2 * best.log_evidence - low - high, 1e-12) / width**2
        move = np.clip(((high - low) / (2 * width) - 1) / bend, -_RUNG / 2, _RUNG / 2)
        at = np.clip(at + move, 0, np.log(MAX_WIDENING))
    usual = DesignScaledPrior().scale
    scales = usual * np.exp(_share(fits.normals.log_evidence[wider], best) * at)
    return _refit(fits, wider, np.log([as_printed(scale) / usual for scale in scales]))


def _refit(fits: Fits, which: NDArray[np.intp], log_sd: Array) -> Fits:
    start = fits.normals.centre[which]
    fits.normals.put(which, fits.batch.pick(which).laplace(start, log_sd, _PRECISE))
    return fits
