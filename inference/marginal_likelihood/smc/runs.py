"""Independent runs of tempering and importance sampling, each checked against the others."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cloudpickle
import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from exactbayes.inference.marginal_likelihood import record
from exactbayes.inference.marginal_likelihood.clock import Clock
from exactbayes.inference.marginal_likelihood.effort import Effort, work_per_point
from exactbayes.inference.marginal_likelihood.modes import mode_search
from exactbayes.inference.marginal_likelihood.modes.peaks import LaplacePeak
from exactbayes.inference.marginal_likelihood.modes.slow import search_slowly
from exactbayes.inference.marginal_likelihood.proposal.mixture import FlowMixture
from exactbayes.inference.marginal_likelihood.record import MODES, N_DRAWS, Check, Estimate
from exactbayes.inference.marginal_likelihood.smc import diagnostics, tempering
from exactbayes.inference.marginal_likelihood.smc.diagnostics import Run
from exactbayes.inference.marginal_likelihood.smc.importance import importance_sample
from exactbayes.inference.marginal_likelihood.smc.moves import ParticleMover
from exactbayes.inference.marginal_likelihood.smc.weighted_draws import StoppingRule
from exactbayes.inference.marginal_likelihood.target.path import TemperingPath, concatenate
from exactbayes.inference.marginal_likelihood.weights import log_mean
from exactbayes.models.core.progress import Advance, progress
from exactbayes.models.core.types import Array

_AIM, _FALLBACK = 0.004, 0.015  # standard errors, where the caller names none
_EFFECTIVE, _FEW_EFFECTIVE = 0.75, 0.25  # shares of the draws; the latter under a slow black box
_THREADS_PAY = 8e6  # below this much work per sweep, threads only contend for the interpreter
_MAX_ROUNDS = 3  # the last has sixteen times the particles of the first
_MISSED_SHARE = 0.005  # of the evidence: about the standard error that is aimed for


class SmcResult(NamedTuple):
    """The log integral of a path's final density, draws from it, and a density close to it."""

    estimate: Estimate
    points: Array  # (N_DRAWS, dim)
    proposal: FlowMixture
    neglected: NDArray[np.intp] | None  # if a check failed, the points that were hardest to reach


def integrate(path: TemperingPath, effort: Effort, rng: np.random.Generator) -> SmcResult:
    """Run until the checks pass, within the budget; if they never do, report the steadiest round.

    Where tempering from the prior is costly and the climbs all reach one peak, the first round
    may start there. Any other round that fails is repeated with four times the particles.
    """
    size, budget, for_search = effort.particles(path), effort.budget(path), effort.for_search(path)
    n_climbs, goal = effort.climbs_for_laplace_start(path), _goal(path, effort)
    if path.is_slow and n_climbs:
        peaks, peak = search_slowly(path, n_climbs, rng)
    else:
        peaks = mode_search.search_modes(path, for_search, rng, n_climbs)
        peak = mode_search.sole_peak(peaks) if n_climbs else None
    budget -= n_climbs * mode_search.evaluations_per_climb(path)
    at_peak = peak and tempering.LaplaceStart(peak, effort.sweeps_from_prior(path))
    rounds: list[SmcResult] = []
    earlier: list[Run] = []
    while True:
        budget -= int(for_search)
        job = partial(_run, path, size, peaks, at_peak, budget // effort.runs, goal)
        runs = _execute(job, rng.spawn(effort.runs), effort, size * work_per_point(path))
        checks = diagnostics.check_runs(runs, earlier)
        modes = Check(MODES, "not run")
        if not record.first_fault(checks):
            points = np.concatenate([run.weighted.draws.points for run in runs])
            peaks += (aliases := mode_search.find_aliases(path, points, for_search, rng))
            modes = _check_aliases(runs, aliases) if peaks else modes
        rounds.append(_combined(runs, checks := (*checks, modes), effort.precision))
        if not record.first_fault(checks):
            return rounds[-1]
        budget -= sum(run.n_evaluations for run in runs)
        growth, hopeless = (1, None) if at_peak else (4, diagnostics.check_tails(runs).fault)
        needed = growth * (for_search + 1.5 * sum(run.n_tempering for run in runs))
        if hopeless or len(rounds) == _MAX_ROUNDS or budget < needed or effort.clock.is_up():
            return min(rounds, key=_unsteadiness)
        earlier, at_peak = earlier + runs, None
        size, for_search = growth * size, growth * for_search
        peaks += mode_search.search_modes(path, for_search, rng)


def _unsteadiness(result: SmcResult) -> tuple[bool, float]:
    """Weights with a heavy tail understate their error."""
    is_heavy = any(x.fault and x.name == record.TAIL for x in result.estimate.checks)
    return is_heavy, np.nan_to_num(result.estimate.error, nan=np.inf)


def _goal(path: TemperingPath, effort: Effort) -> StoppingRule:
    widening = 0.98 * np.sqrt(effort.runs)  # the margin is for the runs' unequal weights
    return StoppingRule(
        error=(effort.precision or _AIM) * widening,
        fallback_error=(effort.precision or _FALLBACK) * widening,
        patience=effort.patience(path) // effort.runs,
        n_draws=-(-N_DRAWS // effort.runs),
        n_effective=N_DRAWS * (_FEW_EFFECTIVE if path.is_slow else _EFFECTIVE) / effort.runs,
    )


def _check_aliases(runs: list[Run], aliases: list[LaplacePeak]) -> Check:
    """The runs were given every peak but the `aliases`, which they must have found themselves."""
    results = (run.weighted for run in runs)
    shares = (mode_search.missed_share(x.proposal, aliases, x.log_evidence) for x in results)
    return Check.that(
        MODES,
        all(share < _MISSED_SHARE for share in shares),
        "the draws missed a mode that climbing finds",
    )


def _combined(runs: list[Run], checks: tuple[Check, ...], precision: float | None) -> SmcResult:
    estimates = np.array([run.weighted.log_evidence for run in runs])
    error = float(np.linalg.norm(softmax(estimates) * [run.weighted.error for run in runs]))
    draws, neglected = concatenate([run.weighted.draws for run in runs]).take(slice(N_DRAWS)), None
    if record.first_fault(checks):  # the error is then at least the spread of the runs
        error = float(np.fmax(error, estimates.std(ddof=1)))
        neglected = diagnostics.neglected(runs, draws)
    wanted = precision or diagnostics.LARGEST_ERROR
    fault = f"the budget ran out at a standard error above {wanted:g}: raise max_evaluations"
    checks += (Check.that(record.ERROR, error <= wanted, fault),)
    estimate = Estimate(log_mean(estimates), error, checks)
    return SmcResult(estimate, draws.points, runs[0].weighted.proposal, neglected)


def _run(
    path: TemperingPath,
    size: int,
    peaks: list[LaplacePeak],
    at_peak: tempering.LaplaceStart | None,
    budget: int,
    goal: StoppingRule,
    rng: np.random.Generator,
    clock: Clock,
    stop: threading.Event | None = None,
    report: Advance = lambda fraction: None,
) -> Run:
    with np.errstate(all="ignore"):
        mover = ParticleMover(path, budget, rng, stop, clock)
        tempered = tempering.reach_posterior(mover, size, at_peak, report)
        n_tempering = mover.spent
        weighted = importance_sample(mover, tempered, peaks, goal)
    return Run(tempered, weighted, n_tempering, mover.spent)


def _run_pickled(job: bytes, clock: Clock, rng: np.random.Generator) -> Run:
    return cloudpickle.loads(job)(rng, clock)


def _execute(
    job: Callable[..., Run], rngs: list[np.random.Generator], effort: Effort, work: float
) -> list[Run]:
    """Do one run for each generator; an interruption or an error cancels the others."""
    with progress("SMC") as advance:
        if effort.executor is not None:
            pickled = cloudpickle.dumps(job)  # plain pickle cannot carry the batched functions
            return list(effort.executor.map(partial(_run_pickled, pickled, effort.clock), rngs))
        done, stop = np.zeros(len(rngs)), threading.Event()
        n_threads = 1 if work < _THREADS_PAY else min(len(rngs), os.cpu_count() or 1)

        def one(k: int) -> Run:
            def report(fraction: float) -> None:
                done[k] = 0.8 * fraction
                advance(done.mean())

            turns_left = -(-(len(rngs) - k) // n_threads)
            return job(rngs[k], effort.clock.share(turns_left), stop, report)

        if n_threads == 1:
            return [one(k) for k in range(len(rngs))]
        with ThreadPoolExecutor(n_threads) as threads:
            try:
                return list(threads.map(one, range(len(rngs))))
            finally:
                stop.set()
