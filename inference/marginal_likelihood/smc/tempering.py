"""Carry particles from the prior to the posterior by raising the likelihood to a growing power.

This is the SMC sampler of Del Moral, Doucet and Jasra (2006), with each step chosen to halve the
effective sample size. It finds where the posterior's mass is. It also estimates the evidence, but
too roughly to serve as more than a check.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from exactbayes.inference.marginal_likelihood.modes.peaks import LaplacePeak
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.smc.unwinding import fit_unwound
from exactbayes.inference.marginal_likelihood.target.path import Particles, concatenate
from exactbayes.inference.marginal_likelihood.weights import kish_size, log_mean, resample
from exactbayes.models.core.progress import Advance
from exactbayes.models.core.types import Array

FEWEST_POSSIBLE = 50  # draws; they miss a piece with a tenth of a region's mass once in 200 times
_KEPT = 0.5  # the share of the effective sample size that a step in the power leaves
_GOOD_FIT = 0.6  # an acceptance rate above which one flow is enough
_FEWEST_SWEEPS = 35  # in which tempering from the prior has a fair chance to end
_LARGEST_BATCH = 2**21  # numbers held at once


class TemperingResult(NamedTuple):
    """Equally weighted particles at `power`, which is 1 unless the budget ran out."""

    particles: Particles
    power: float
    log_evidence: float
    n_stages: int
    n_possible: int  # draws from the start that had a positive likelihood
    from_prior: bool  # or else from a peak
    fitting: (
        FlowLayout | None
    )  # the layout of the last proposal, if that was one flow and fitted well


class LaplaceStart(NamedTuple):
    """The posterior's one peak, and the sweeps of the particles to spend before resorting to it."""

    peak: LaplacePeak
    sweeps_from_prior: float


def reach_posterior(
    mover: ParticleMover, size: int, at_peak: LaplaceStart | None, report: Advance
) -> TemperingResult:
    """Temper from the prior; if that takes too long, from the normal approximation at the peak."""
    if at_peak is None:
        return _temper(mover, size, report)
    path, budget = mover.path, mover.budget
    if at_peak.sweeps_from_prior >= _FEWEST_SWEEPS:
        mover.budget = min(budget, int(at_peak.sweeps_from_prior * size))
        tempered, mover.budget = _temper(mover, size, report), budget
        if tempered.power == 1:
            return tempered
    mover.path = path._replace(start=at_peak.peak.as_proposal())
    tempered, mover.path = _temper(mover, size, report), path
    return tempered._replace(particles=mover.evaluate(tempered.particles.points), from_prior=False)


def _temper(mover: ParticleMover, size: int, report: Advance) -> TemperingResult:
    """Run adaptive tempered SMC with `size` particles."""
    particles, log_evidence = _start(mover, size)
    power, n_stages, layout, n_possible = 0.0, 0, mover.path.layout, len(particles.points)
    next_search, failed_searches = 1, 0  # for clusters, which is costly and mostly in vain
    while power < 1 and (mover.spent < mover.budget or not n_stages):
        step = _next_step(particles.log_ratio, 1 - power)
        power = 1.0 if step == 1 - power else power + step
        log_evidence += log_mean(step * particles.log_ratio)
        weights = softmax(step * particles.log_ratio)
        search = n_stages >= next_search and (mover.acceptance < _GOOD_FIT or not failed_searches)
        proposal = fit_unwound(mover.path, particles.points, weights, layout, search)
        if search:
            failed_searches = 0 if len(proposal.flows) > 1 else failed_searches + 1
            next_search = n_stages + min(1 + failed_searches, 4)
            layout = proposal.flows[0].layout if failed_searches else layout  # may be reversed
        survivors = particles.take(resample(weights, size, mover.rng.random()))
        particles = mover.mix(survivors, proposal, power)
        n_stages += 1
        report(power**0.2)
    fits = mover.acceptance >= _GOOD_FIT and len(proposal.flows) == 1
    fitting = layout if fits else None
    return TemperingResult(particles, power, log_evidence, n_stages, n_possible, True, fitting)


def _start(mover: ParticleMover, size: int) -> tuple[Particles, float]:
    """Draw until half of `size` points have a positive likelihood; also return their log share."""
    found, n_found, n_drawn = [], 0, 0
    largest = max(size, _LARGEST_BATCH // mover.path.dim)
    while n_found < size / 2:
        allowed = mover.budget * (3 / 4 if 0 < n_found < FEWEST_POSSIBLE else 1 / 3)
        if n_drawn and mover.spent >= allowed:
            break
        batch = min(max(size, n_drawn), largest)
        drawn = mover.evaluate(mover.path.draw_start(batch, mover.rng))
        found.append(drawn.take(drawn.log_ratio > -np.inf))
        n_found, n_drawn = n_found + len(found[-1].points), n_drawn + batch
    if n_found < 2:
        raise ValueError(
            f"the likelihood is zero or undefined at {n_drawn - n_found} of {n_drawn} draws from "
            "the prior: check the model with model.debug(), or raise max_evaluations"
        )
    return concatenate(found), np.log(n_found / n_drawn)


def _next_step(log_ratio: Array, room: float) -> float:
    """Solve on a log scale, since the first step can be 1e-20 under a wide prior."""
    centred = log_ratio - log_ratio.max()

    def surplus(log_step: float) -> float:
        return kish_size(np.exp(np.exp(log_step) * centred)) - _KEPT * len(centred)

    if surplus(np.log(room)) >= 0:
        return room
    smallest = np.log(0.1) - np.log(-np.quantile(centred, 0.1, method="lower"))
    return min(room, np.exp(brentq(surplus, smallest, np.log(room), xtol=0.01)))
