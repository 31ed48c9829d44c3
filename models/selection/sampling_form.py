"""The density of the indicators, with the coefficients integrated out by PyTensor.

Gibbs updates flip one bit at a time, which exchanges two correlated predictors only through an
unlikely model with both or neither. So the free variable is a longer vector of fair bits: one for
each free term, and one for each closely correlated pair. A term is in when an odd number of its
bits are set, so flipping a pair's bit is a swap. A term that lacks a lower term is out whatever its
bits, so no setting is impossible. A Potential turns the implied prior into the stated one.

SMC needs no swaps, but continuous variables: there each free term is in when its score is positive.
"""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.protocol import Array, SamplingForm, unproven
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma
from exactbayes.models.selection.frame import Frame, frame_of, span
from exactbayes.models.selection.restore import restore
from exactbayes.models.selection.subset_prior import SubsetPrior

if TYPE_CHECKING:
    from exactbayes.models.selection.model import SpikeSlabRegression

_CLOSE = 0.6  # the correlation from which two terms get a bit that swaps them


def build_form(model: SpikeSlabRegression) -> SamplingForm:
    """Return the form; the noise sd stays free under the default slab, and g under JZS."""
    frame, flips = frame_of(model), _flips(model)
    with pm.Model() as form:
        reach = pm.Data("flips", flips)
        bits = pm.Bernoulli("bits", 0.5, shape=reach.shape[0])
        _weigh_subset(model, frame, pt.mod(bits @ reach, 2))
    with pm.Model() as continuous:
        reach = pm.Data("flips", flips[flips.sum(axis=1) <= 1])
        scores = pm.Normal("scores", shape=reach.shape[0])
        _weigh_subset(model, frame, (scores > 0) @ reach)
    return SamplingForm(
        form,
        unproven(partial(restore, model, frame, flips)),
        for_smc=SamplingForm(continuous, unproven(partial(restore, model, frame, flips))),
    )


def _weigh_subset(model: SpikeSlabRegression, frame: Frame, chosen: Any) -> None:
    """Add the Potential of `chosen`, (n_terms,): one for a free term that is in unless barred."""
    subsets, n_barred = model.subsets, 0
    if subsets.needs.any():
        barred = pt.minimum(pm.Data("needs", 1.0 * subsets.needs) @ (1 - chosen), 1)
        chosen, n_barred = chosen * (1 - barred), barred.sum()
    always = pm.Data("always", subsets.columns_of(subsets.inclusion == 1) * frame.slabbed)
    mask = always + chosen @ pm.Data("members", 1.0 * subsets.members)
    likelihood = _log_likelihood(model, frame, mask)
    pm.Potential("collapsed", likelihood + _log_prior_ratio(subsets, chosen, n_barred))


def _flips(model: SpikeSlabRegression) -> Array:
    """Return (n_bits, n_terms), with ones at the terms that each bit switches."""
    subsets = model.subsets
    single = np.eye(len(subsets.terms))[subsets.free]
    if len(single) == 0:  # samplers need something to move
        return np.zeros((1, len(subsets.terms)))
    centred = model.candidates.matrix - model.candidates.matrix.mean(axis=0)
    lengths = np.linalg.norm(centred, axis=0)
    unit = centred / np.where(lengths > 0, lengths, 1)
    columns = np.abs(unit.T @ unit)
    members = subsets.members[subsets.free]
    closeness = np.array([[columns[np.ix_(a, b)].max() for b in members] for a in members])
    np.fill_diagonal(closeness, 0)
    pairs = {
        tuple(sorted((term, row.argmax())))
        for term, row in enumerate(closeness)
        if row.max() > _CLOSE
    }
    return np.vstack([single, *(single[a] + single[b] for a, b in sorted(pairs))])


def _log_prior_ratio(subsets: SubsetPrior, chosen: Any, n_barred: Any) -> Any:
    """Return the log of the stated prior of a subset over the chance that fair bits give it."""
    log_odds, by_size = subsets.log_probability
    by_size = pm.Data("by_size", by_size + subsets.free.sum() * np.log(2))
    size = chosen.sum().astype("int64")
    return chosen @ pm.Data("log_odds", log_odds) + by_size[size] - n_barred * np.log(2)


def _log_likelihood(model: SpikeSlabRegression, frame: Frame, mask: Any) -> Any:
    """Return the log density of y given the subset and any free scale."""
    prior, n = model.prior, _number("n", len(model.y))
    data, log_unit = pm.Data("data", frame.data), _number("log_unit", np.log(frame.unit))
    if frame.prior is not None:
        log_det, squares = _least_squares(data, mask)
        prior_log_det, prior_squares = _least_squares(pm.Data("prior", frame.prior), mask)
        log_det, squares = log_det - prior_log_det + n * log_unit, squares - prior_squares
        if isinstance(prior, NormalInverseGamma):
            shape = _number("shape", prior.shape)  # in the frame's unit the scale equals it
            normaliser = shape * pt.log(shape) - pt.gammaln(shape)
            return normaliser + _over_variance(n, shape, 2 * shape + squares) - log_det
        return -(n * np.log(2 * np.pi) + squares) / 2 - log_det

    rank, residual = _rank_and_residual(data, mask, frame.tolerance)
    explained = _number("total", frame.data[:, -1] @ frame.data[:, -1]) - residual
    if isinstance(prior, GPrior | JZSPrior):
        flat = _number("flat", 1 - frame.slabbed.min())
        if isinstance(prior, GPrior):
            g = _number("g", prior.g)
        else:
            g = _number("typical_g", len(model.y) * prior.scale**2)
            g = pm.Deterministic("g", g * pm.InverseGamma("relative_g", 0.5, 0.5))
        log_det = (rank * pt.log1p(g) + flat * pt.log(n)) / 2 + (n - flat) * log_unit
        return _over_variance(n - flat, 0.0, residual + explained / (1 + g)) - log_det
    variance = pm.HalfNormal("relative_sigma") ** 2
    log_det = (n - rank) * pt.log(variance) + rank * pt.log(variance + n) + 2 * n * log_unit
    return -(n * np.log(2 * np.pi) + log_det + residual / variance + explained / (variance + n)) / 2


def _over_variance(n: Any, shape: Any, squares: Any) -> Any:
    """Integrate ``(2 pi v)^(-n/2) v^(-shape - 1) exp(-squares / 2v)`` over v; return the log."""
    power = n / 2 + shape
    return pt.gammaln(power) - power * pt.log(squares / 2) - n / 2 * np.log(2 * np.pi)


def _least_squares(triangle: Any, mask: Any) -> tuple[Any, Any]:
    """Return the log determinant of the chosen columns' factor, and the sum of squares left."""
    # A unit row of its own for each other column keeps the shape fixed, and changes neither.
    kept = pt.concatenate([mask, pt.ones(1)])
    upper = pt.linalg.qr(pt.concatenate([triangle * kept, pt.diag(1 - kept)]), mode="r")
    pivots = pt.abs(pt.diagonal(upper))
    return pt.log(pivots[:-1]).sum(), pivots[-1] ** 2


def _rank_and_residual(triangle: Any, mask: Any, tolerance: float) -> tuple[Any, Any]:
    if not tolerance:
        return mask.sum(), _least_squares(triangle, mask)[1]
    fit = span(pt, triangle[:-1, :-1], mask, _number("tolerance", tolerance))
    missed = pt.where(fit.inside, 0.0, triangle[:-1, -1] @ fit.axes)
    return fit.inside.sum(), missed @ missed + triangle[-1, -1] ** 2


def _number(name: str, value: Any) -> Any:
    return pm.Data(name, np.array(value, float))
