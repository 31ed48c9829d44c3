"""Importance sampling of θ, with the effects integrated afresh at every draw.

An unbiased estimate of the likelihood in place of its value leaves the estimate of the evidence
unbiased, and the spread of the weights includes its noise (Tran, Scharth, Pitt and Kohn 2013). The
weighted draws of θ, each with one node chosen by its weight, follow the exact joint posterior.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.special import softmax

from exactbayes.inference.graph.model import split
from exactbayes.inference.marginal_likelihood import weights
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.latent import search
from exactbayes.inference.marginal_likelihood.latent.conditional import Conditional, Marginal
from exactbayes.inference.marginal_likelihood.latent.lattice import Rule
from exactbayes.inference.marginal_likelihood.latent.structure import Effects
from exactbayes.inference.marginal_likelihood.modes import mode_search
from exactbayes.inference.marginal_likelihood.prior_mass import path_and_prior_mass
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture, fit_proposal
from exactbayes.inference.marginal_likelihood.record import (
    MODES,
    N_DRAWS,
    POTENTIALS,
    Check,
    Estimate,
)
from exactbayes.inference.marginal_likelihood.reliability import edges, penalties, singularities
from exactbayes.inference.marginal_likelihood.smc.diagnostics import LARGEST_ERROR
from exactbayes.inference.marginal_likelihood.smc.importance import HEAVY_TAIL
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array, Draws

_SIZES = 3, 5, 7, 11, 17, 31, 61, 127, 251  # of the rules: primes, as a lattice needs
# Scales of normal densities, which suit large groups, and of logistic ones, which suit small.
_SHAPES = (1.0, False), (1.15, False), (1.4, False), (0.75, True), (1.0, True)
_REPEATS = 32  # estimates whose spread measures the noise of a rule
_AIM, _FALLBACK = 0.004, 0.015  # standard errors, where the caller names none
_PATIENCE = 1.5e8  # the work worth doing for more precision than a decision needs
_BUDGET = 60_000  # draws by default: enough where one in twenty counts
_MAX_FITS = 5  # of the proposal, each to the draws from the one before
_GOOD_FIT, _FAIR_FIT = 0.6, 3.0  # variances of the weights: not worth a refit, or a second try
_LIGHT_TAIL = 0.45  # a Pareto shape in a pilot that more draws seldom show to be heavy
_MAX_ROUNDS = 3  # of the final draws, while their weights have a heavy tail
_UNSOUND = 0.01  # the share of the draws whose integrals may have failed
_NEGLIGIBLE = 1e-5  # nats: far below any stated error
_CHUNK = 250  # draws in one thread's turn


class _Sample:
    """All the weights from one proposal, and a weighted sample of bounded size."""

    def __init__(self, conditional: Conditional, rule: Rule, proposal: FlowMixture) -> None:
        self._conditional, self._rule, self.proposal = conditional, rule, proposal
        self.points, self.log_weights, self.n_unsound = np.empty((0, proposal.dim)), np.empty(0), 0
        self._kept: list[Array] = []  # rows of the log weight, the log density, θ and x

    @property
    def variance(self) -> float:
        """The relative variance of one weight."""
        return len(self.points) * weights.standard_error(self.log_weights) ** 2

    def grow(self, size: int, rng: np.random.Generator) -> None:
        with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
            chunks = list(threads.map(self._chunk, rng.spawn(-(-size // _CHUNK))))
        self.n_unsound += sum(n_unsound for _, n_unsound in chunks)
        self._kept += (new := [rows for rows, _ in chunks])
        self.log_weights = np.concatenate([self.log_weights, *(x[:, 0] for x in new)])
        self.points = np.vstack([self.points, *(x[:, 2 : 2 + self.proposal.dim] for x in new)])
        if sum(map(len, self._kept)) > 2 * N_DRAWS:
            self.resample(rng)

    def resample(self, rng: np.random.Generator) -> list[Array]:
        """Return equally weighted posterior draws: their log density, θ and x."""
        shares = softmax(np.concatenate([rows[:, 0] for rows in self._kept]))
        chosen = weights.resample(np.nan_to_num(shares, nan=1.0), N_DRAWS, rng.random())
        rows = [row for part in self._kept for row in part]
        self._kept = [draws := np.array([rows[k] for k in chosen])]
        draws[:, 0] = weights.log_sum(self.log_weights) - np.log(N_DRAWS)
        return [draws[:, 1], *np.split(draws[:, 2:], [self.proposal.dim], axis=1)]

    def _chunk(self, rng: np.random.Generator) -> tuple[Array, int]:
        with np.errstate(all="ignore"):
            points = self.proposal.draw(_CHUNK, rng)
            found = self._conditional.integrate(points, self._rule, rng)
            log_proposal = self.proposal.log_density(points)
            log_weights = np.fmax(found.log_joint - log_proposal, -np.inf)
        # The proposal's wide components reach absurd values, where a failure loses nothing.
        is_near = log_proposal > np.median(log_proposal) - 4 * np.sqrt(2 + self.proposal.dim)
        rows = np.column_stack([log_weights, found.at_x, points, found.x])
        return rows, int(np.sum(is_near & ~found.sound))


def integrate_effects(
    terms: Terms, effects: Effects, effort: Effort, rng: np.random.Generator
) -> tuple[Estimate, Draws] | None:
    """Return the log evidence with its checks, and posterior draws.

    None if there is no peak, or if the density that was integrated proves not to be the model's.
    """
    target = Marginal(terms, effects)
    path, mass = path_and_prior_mass(target, effort.for_half(), rng)
    conditional, batched = target.densities, target.batched
    drawn = path.draw_start(200, rng)  # for starting points, and their quartiles
    peak, is_alone = search.find_peak(target, drawn[np.isfinite(drawn).all(axis=1)])
    if peak is None:
        return None
    effort = effort.given(mass)
    sample = _sample(target, peak, effort, rng)
    at_x, points, x = sample.resample(rng)
    whole, few = effects.completed(points, x), slice(None, None, N_DRAWS // 8)
    some = slice(None, None, N_DRAWS // 100)
    gaps = effects.log_densities(points[some], x[some]).sum(axis=1) - at_x[some]
    if not (np.abs(gaps) < _NEGLIGIBLE).all():
        return None  # the groups meet after all
    if not batched.confirms(split(whole[few], batched.shapes), at_x[few]):
        return None
    log_joint = weights.log_mean(sample.log_weights)
    aliases = mode_search.find_aliases(path, points, 0, rng)
    is_alone &= mode_search.missed_share(sample.proposal, aliases, log_joint) < _AIM
    error = float(np.hypot(weights.standard_error(sample.log_weights), mass.error))
    checks = (
        *mass.checks,
        _check_modes(effects, is_alone, search.has_one_mode(conditional, points[few], rng)),
        edges.check_edges(target, points),
        *_check_sample(sample, effects, effort.precision or LARGEST_ERROR),
    )
    estimate = Estimate(log_joint - mass.log_value, error, checks, "latent", target.dim)
    scales = singularities.check_scales(target, points, estimate)
    roles = Check.that(POTENTIALS, not terms.caveat, terms.caveat or "")
    checks = scales, penalties.check_penalties(target, points, rng), *checks, roles
    return estimate._replace(checks=checks), batched.variables(whole)


def _sample(
    target: Marginal, peak: search.Peak, effort: Effort, rng: np.random.Generator
) -> _Sample:
    """Improve the proposal while that pays, then draw afresh until the error is small enough."""
    conditional, spent = target.densities, 0
    budget = effort.max_evaluations or int(
        _BUDGET * max(1, _FALLBACK / (effort.precision or 1)) ** 2
    )
    pilot, near = 400 + 20 * target.dim, peak.draw(2000 + 150 * target.dim, rng)
    proposal = fit_proposal(near, np.ones(len(near)), target.layout, search=False)
    conditional.fit_shift(rng)
    rule, noise = _choose_rule(conditional, peak, rng)
    patience = _PATIENCE / (conditional.cost / 2 + rule.size * conditional.effects.cost)
    best = sample = _Sample(conditional, rule, proposal)
    for n_fits in range(_MAX_FITS):
        sample.grow(min(pilot, budget - spent), rng)
        spent += len(sample.points)
        best = min(best, sample, key=lambda each: each.variance)
        is_enough = _GOOD_FIT * (1 + n_fits) + 2 * noise if best is sample else _FAIR_FIT
        is_light = weights.tail_index(best.log_weights) < _LIGHT_TAIL
        if (
            (best.variance < is_enough and is_light)
            or spent + 3 * pilot > budget
            or effort.clock.is_up()
        ):
            break
        sample, pilot = _Sample(conditional, rule, _refit(target, sample)), min(2 * pilot, N_DRAWS)
    proposal = best.proposal
    for _ in range(_MAX_ROUNDS):  # fresh draws, since the pilot was chosen for its even weights
        _fill(sample := _Sample(conditional, rule, proposal), effort, patience, budget - spent, rng)
        spent += len(sample.points)
        is_light = weights.tail_index(sample.log_weights) <= HEAVY_TAIL
        if is_light or spent + N_DRAWS > budget or effort.clock.is_up():
            break
        proposal = _refit(target, sample)
    return sample


def _fill(
    sample: _Sample, effort: Effort, patience: float, budget: int, rng: np.random.Generator
) -> None:
    """Draw until the error is small enough, budget or time is spent, or the tail proves heavy."""
    size = max(1, min(N_DRAWS, budget))
    with progress("Importance sampling") as advance:
        while (missing := size - len(sample.points)) > 0:
            sample.grow(min(missing, N_DRAWS // 2), rng)
            effort.clock.note(sample.log_weights)
            if effort.clock.is_up() or (
                len(sample.points) >= N_DRAWS
                and weights.tail_index(sample.log_weights) > HEAVY_TAIL
            ):
                return
            needed = sample.variance / (0.98 * (effort.precision or _FALLBACK)) ** 2
            cheap = 0 if effort.precision else min(sample.variance / _AIM**2, patience)
            size = int(max(1, min(max(needed, cheap, N_DRAWS), budget)))
            advance(min(1, len(sample.points) / size))


def _refit(target: Marginal, sample: _Sample) -> FlowMixture:
    """Fit to the weighted draws, with the weights flattened until enough of them count."""
    for power in 0.8 ** np.arange(30):
        shares = softmax(power * sample.log_weights)
        if weights.kish_size(shares) > len(shares) / 5:
            break
    return fit_proposal(sample.points, shares, target.layout, search=False)


def _choose_rule(
    conditional: Conditional, peak: search.Peak, rng: np.random.Generator
) -> tuple[Rule, float]:
    """Return the rule that needs the least work in all, and the variance of its log estimate."""
    points = peak.draw(4, rng).repeat(_REPEATS // 4, axis=0)

    def noise(rule: Rule) -> float:
        by_group = conditional.integrate(points, rule, rng).by_group.reshape(4, _REPEATS // 4, -1)
        return float(np.fmin(by_group.var(axis=1, ddof=1).mean(axis=0).sum(), 100))

    if (alone := noise(Rule(1))) < _NEGLIGIBLE:  # the effects are normal
        return Rule(1), alone
    newton, best, least = 4 * (1 + conditional.band.n_colours), (Rule(1), 100.0), np.inf
    shapes = list(_SHAPES)
    for size in _SIZES:
        if newton + size > least:
            break
        noises = [noise(Rule(size, *shape)) for shape in shapes]
        k = int(np.argmin(noises))
        # Noise counts several times over: it is measured roughly, and thickens the weights' tail.
        if (work := (newton + size) * np.exp(4 * noises[k])) < least:
            best, least = (Rule(size, *shapes[k]), noises[k]), work
        shapes = [x for x, v in zip(shapes, noises, strict=True) if size < 17 or v < 2 * noises[k]]
    return best


def _check_modes(effects: Effects, is_alone: bool, has_one_mode: bool) -> Check:
    fault = (
        "the posterior has several modes, as when a sign or the labels of components can change: "
        "identify the model, with a positive or an ordered prior"
        if not is_alone
        else f"{_names(effects)} can take several separate values given the other parameters: "
        "identify the effects, or use a prior and a likelihood with one peak"
    )
    return Check.that(MODES, is_alone and has_one_mode, fault)


def _check_sample(sample: _Sample, effects: Effects, wanted: float) -> tuple[Check, ...]:
    shape, names = weights.tail_index(sample.log_weights), _names(effects)
    return (
        Check.that(
            "integrals of the effects",
            sample.n_unsound <= _UNSOUND * len(sample.points),
            f"the density of {names} has no smooth peak, or is undefined near it: let a link "
            "function keep the parameters valid, or use method='bridge'",
        ),
        Check.that(
            "tail of the weights",
            shape <= HEAVY_TAIL,
            f"the importance weights have a heavy tail (Pareto shape {shape:.2f}), because the "
            f"posterior of {names}, or of the rest, is far from normal: use method='bridge'",
        ),
        Check.that(
            "standard error",
            weights.standard_error(sample.log_weights) <= wanted,
            f"the budget ran out at a standard error above {wanted:g}: raise max_evaluations",
        ),
    )


def _names(effects: Effects) -> str:
    return ", ".join(repr(rv.name) for rv in effects.latent)
