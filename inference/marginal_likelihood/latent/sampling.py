"""Importance sampling of θ, with the effects integrated afresh at every draw.

An unbiased estimate of the likelihood in place of its value leaves the estimate of the evidence
unbiased, and the spread of the weights includes its noise (Tran, Scharth, Pitt and Kohn 2013). The
weighted draws of θ, each with one node chosen by its weight, follow the exact joint posterior.
"""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

import cloudpickle
import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from exactbayes.inference.graph.model import split
from exactbayes.inference.marginal_likelihood import weights
from exactbayes.inference.marginal_likelihood.effort import Effort
from exactbayes.inference.marginal_likelihood.latent import search
from exactbayes.inference.marginal_likelihood.latent.chart import Softplus, with_linear_scales
from exactbayes.inference.marginal_likelihood.latent.conditional import (
    Conditional,
    Integrals,
    Marginal,
)
from exactbayes.inference.marginal_likelihood.latent.lattice import Rule
from exactbayes.inference.marginal_likelihood.latent.structure import Effects
from exactbayes.inference.marginal_likelihood.latent.transport import Transport, fit_transport
from exactbayes.inference.marginal_likelihood.modes import mode_search
from exactbayes.inference.marginal_likelihood.prior_mass import path_and_prior_mass
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout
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

_SIZES = 1, 2, 3, 5, 7, 11, 17, 31, 61, 127, 251  # of the rules: primes, as a lattice needs
# Scales of normal densities, which suit large groups, and of logistic ones, which suit small.
_SHAPES = (1.0, False), (1.15, False), (1.4, False), (0.75, True), (1.0, True)
_NESTED = (1.0, False, 5), (1.0, False, 7), (1.0, False, 11)  # with nodes for each leaf
_AIM, _FALLBACK = 0.004, 0.02  # standard errors, where the caller names none
_PATIENCE = 1.5e8  # the work worth doing for more precision than a decision needs
_BUDGET = 50_000  # draws by default: enough where one in twenty counts
_HOPELESS = 30.0  # a variance of the weights at which that budget cannot give a usable error
_CLIMBS, _DRAWS = 3, 500  # for each of the caller's runs; fewer draws would not show their tail
_MAX_FITS = 5  # of the proposal, each to the draws from the one before
_WIDER, _WIDE_SHARE = 2.5, 0.25  # the former in sds of a normal point's log distance
_N_EXTREME = 48  # draws beyond which the density is tried
_UNSOUND = 0.01  # the share of the draws whose integrals may have failed
_NEGLIGIBLE = 1e-5  # nats: far below any stated error
_CHUNK = 250  # draws in one thread's turn


class _Sample:
    """All the weights from one proposal, and a weighted sample of bounded size.

    The proposal and its `points` are in the coordinates that the transport starts from.
    """

    def __init__(self, job: Callable, transport: Transport, proposal: FlowMixture) -> None:
        self._job, self._transport, self.proposal = job, transport, proposal
        self.points, self.log_weights, self.n_unsound = np.empty((0, proposal.dim)), np.empty(0), 0
        self._kept: list[Array] = []  # rows of the log weight, the log density, θ and x

    @property
    def variance(self) -> float:
        """The relative variance of one weight."""
        return len(self.points) * weights.standard_error(self.log_weights) ** 2

    @property
    def is_light(self) -> bool:
        return weights.tail_index(self.log_weights) <= HEAVY_TAIL

    def grow(self, size: int, rng: np.random.Generator) -> None:
        points, log_jacobian = self._transport(z := self.proposal.draw(size, rng))
        log_proposal = self.proposal.log_density(z)
        found = self._job(np.array_split(points, -(-size // _CHUNK)), rng)
        log_weights = np.fmax(found.log_joint + log_jacobian - log_proposal, -np.inf)
        # The proposal's wide components reach absurd values, where a failure loses nothing.
        is_near = log_proposal > np.median(log_proposal) - 4 * np.sqrt(2 + self.proposal.dim)
        self.n_unsound += np.sum(is_near & ~found.sound)
        self._kept.append(np.column_stack([log_weights, found.at_x, points, found.x]))
        self.log_weights = np.concatenate([self.log_weights, log_weights])
        self.points = np.vstack([self.points, z])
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


def _in_parallel(
    integrate: Callable, executor: Executor | None, chunks: list[Array], rng: np.random.Generator
) -> Integrals:
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
        if executor:  # plain pickle cannot carry the batched functions
            integrate = partial(_unpickled, cloudpickle.dumps(integrate))
        parts = list((executor or threads).map(integrate, chunks, rng.spawn(len(chunks))))
    return Integrals(*map(np.concatenate, zip(*parts, strict=True)))


def _unpickled(integrate: bytes, points: Array, rng: np.random.Generator) -> Integrals:
    with threadpool_limits(1):
        return cloudpickle.loads(integrate)(points, rng)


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
    drawn = drawn[np.isfinite(drawn).all(axis=1)]
    peak, is_alone = search.find_peak(target, drawn, _CLIMBS * effort.runs)
    if peak is None:
        return None
    effort = effort.given(mass)
    sample = _sample(target, fit_transport(with_linear_scales(peak)), effort, rng)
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
    rivals = [each for each in aliases if each.converged and not peak.holds(each.centre)]
    is_alone &= sum(np.exp(each.log_mass - log_joint) for each in rivals) < _AIM
    error = float(np.hypot(weights.standard_error(sample.log_weights), mass.error))
    checks = (
        *mass.checks,
        _check_modes(effects, is_alone, search.has_one_mode(conditional, points[few], rng)),
        edges.check_edges(target, np.unique(points, axis=0), _N_EXTREME),
        *_check_sample(sample, effects, effort.precision or LARGEST_ERROR),
    )
    estimate = Estimate(log_joint - mass.log_value, error, checks, "latent", target.dim)
    scales = singularities.check_scales(target, points, estimate)
    roles = Check.that(POTENTIALS, not terms.caveat, terms.caveat or "")
    checks = scales, penalties.check_penalties(target, points, rng), *checks, roles
    return estimate._replace(checks=checks), batched.variables(whole)


def _sample(
    target: Marginal, transport: Transport, effort: Effort, rng: np.random.Generator
) -> _Sample:
    """Draw until the error is small enough; where the weights are uneven, refit and start anew."""
    conditional, layout = target.densities, target.layout._replace(hierarchy=None, pooled=False)
    budget = effort.max_evaluations or int(
        _BUDGET * max(1, _FALLBACK / (effort.precision or 1)) ** 2
    )
    conditional.fit_shift(rng)
    rule, noise = _choose_rule(conditional, transport, rng)
    patience = _PATIENCE / (conditional.cost + rule.n_nodes * conditional.effects.cost)
    job = partial(_in_parallel, partial(conditional.integrate, rule), effort.executor)
    good_fit = 1 + target.dim / 20 + 2 * noise  # a variance that a refit seldom improves enough
    hopeless = max(_HOPELESS, budget * (effort.precision or LARGEST_ERROR) ** 2)
    # Loose scales can trade places along a thin ridge, of which the peak shows no sign.
    is_loose = any(isinstance(each, Softplus) for each in transport.chart.maps)
    wide = FlowMixture.standard(layout, np.exp(_WIDER / np.sqrt(2 * target.dim)))
    proposal, tried = FlowMixture.standard(layout), list[tuple[float, FlowMixture]]()
    for n_fits in range(_MAX_FITS + 1):
        pilot = min(_DRAWS * 2**n_fits, N_DRAWS)
        if is_last := n_fits == _MAX_FITS or budget < 4 * pilot:
            proposal = min(tried, key=lambda pair: pair[0])[1] if tried else proposal
        allowed = hopeless if is_last else good_fit * 1.5**n_fits
        sample = _Sample(
            job, transport, proposal.joined(wide, _WIDE_SHARE) if is_loose else proposal
        )
        is_filled = _fill(sample, (pilot, patience, budget), allowed, effort, rng)
        budget -= len(sample.points)
        is_over = is_last or budget < pilot or effort.clock.is_up() or np.isinf(sample.variance)
        if is_over or (is_filled and sample.is_light):
            break
        tried.append((sample.variance, proposal))
        proposal = _refit(sample, layout)
    return sample


def _fill(
    sample: _Sample,
    sizes: tuple[int, float, int],
    allowed: float,
    effort: Effort,
    rng: np.random.Generator,
) -> bool:
    """Draw until the error is small enough; False if the variance proves larger than `allowed`.

    `sizes` are the fewest draws, the most that are spent on extra precision, and the most of all.
    """
    fewest, patience, budget = sizes
    size = max(2, min(fewest, budget))
    with progress("Importance sampling") as advance:
        while (missing := size - len(sample.points)) > 0:
            sample.grow(min(missing, N_DRAWS // 2), rng)
            effort.clock.note(sample.log_weights)
            variance, can_refit = sample.variance, len(sample.points) >= 40 * sample.proposal.dim
            if effort.clock.is_up() or np.isinf(variance) or (variance > allowed and can_refit):
                return False
            needed = variance / (0.98 * (effort.precision or _FALLBACK)) ** 2
            cheap = min(max(N_DRAWS, 0 if effort.precision else variance / _AIM**2), patience)
            wanted = max(needed, cheap, fewest, _DRAWS * effort.runs)
            size = min(_CHUNK * int(np.ceil(wanted / _CHUNK)), budget)
            advance(min(1, len(sample.points) / size))
    return True


def _refit(sample: _Sample, layout: FlowLayout) -> FlowMixture:
    """Fit to the weighted draws, with the weights flattened until enough of them count."""
    for power in 0.8 ** np.arange(30):
        shares = softmax(power * sample.log_weights)
        if weights.kish_size(shares) > len(shares) / 5:
            break
    return fit_proposal(sample.points, shares, layout, search=False)


def _choose_rule(
    conditional: Conditional, transport: Transport, rng: np.random.Generator
) -> tuple[Rule, float]:
    """Return the rule that needs the least work in all, and the variance of its log estimate."""
    sizes = conditional.effects.sizes
    repeats = int(np.clip(500 / len(sizes), 3, 8))  # many groups average out
    points = transport(rng.standard_normal((4, len(transport.centre))))[0].repeat(repeats, axis=0)

    def noise(rule: Rule) -> float:
        by_group = conditional.integrate(rule, points, rng).by_group.reshape(4, repeats, -1)
        return float(np.fmin(by_group.var(axis=1, ddof=1).mean(axis=0).sum(), 100))

    newton, best, least = conditional.cost / conditional.effects.cost, (Rule(1), 100.0), np.inf
    shapes: list[tuple] = [*_SHAPES, *(_NESTED if conditional.effects.leaves.size else ())]
    for size, shape in itertools.product(_SIZES, shapes):
        rule = Rule(size, *shape)
        if shape not in shapes or newton + rule.n_nodes > least or (rule.logistic and size < 5):
            continue
        # Noise counts several times: it is measured roughly, and thickens the weights' tail.
        if (work := (newton + rule.n_nodes) * np.exp(4 * (variance := noise(rule)))) < least:
            best, least = (rule, variance), work
        elif sizes.mean() > 2 and variance > 2 * best[1] and shape in _SHAPES[1:]:  # too wide
            shapes.remove(shape)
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
            sample.is_light,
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
