"""Independent runs of tempering and importance sampling, each checked against the others."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cloudpickle
import numpy as np

from exactbayes.inference.marginal_likelihood.effort import Effort, work_per_point
from exactbayes.inference.marginal_likelihood.modes.mode_search import (
    MODES,
    check_modes,
    evaluations_per_climb,
    find_aliases,
    scout,
    sole_peak,
)
from exactbayes.inference.marginal_likelihood.modes.peaks import Peak
from exactbayes.inference.marginal_likelihood.proposal.mixture import Proposal
from exactbayes.inference.marginal_likelihood.record import Check, Estimate
from exactbayes.inference.marginal_likelihood.reliability.diagnostics import (
    LARGEST_ERROR,
    Run,
    check_runs,
    check_tails,
)
from exactbayes.inference.marginal_likelihood.smc.importance import importance_sample
from exactbayes.inference.marginal_likelihood.smc.particles import Walker
from exactbayes.inference.marginal_likelihood.smc.tempering import Shortcut, reach_posterior
from exactbayes.inference.marginal_likelihood.smc.weighted_draws import Goal
from exactbayes.inference.marginal_likelihood.smc.weights import log_mean, normalised
from exactbayes.inference.marginal_likelihood.target.paths import Path
from exactbayes.inference.progress import progress
from exactbayes.models.core.protocol import Array

N_DRAWS = 4000
_AIM, _FALLBACK = 0.004, 0.015  # standard errors, where the caller names none
_THREADS_PAY = 8e6  # below this much work per sweep, threads only contend for the interpreter
_MAX_ROUNDS = 3


class Integral(NamedTuple):
    """The log integral of a path's final density, draws from it, and a density close to it."""

    estimate: Estimate
    points: Array  # (N_DRAWS, dim)
    proposal: Proposal


def integrate(path: Path, effort: Effort, rng: np.random.Generator) -> Integral:
    """Run until the checks pass, within the budget; if they never do, report the steadiest round.

    Where tempering from the prior is costly and the climbs all reach one peak, the first round
    may start there. Any other round that fails is repeated with four times the particles.
    """
    size, budget, scouting = effort.particles(path), effort.budget(path), effort.scouting(path)
    n_climbs, goal = effort.climbs_for_shortcut(path), _goal(path, effort)
    peaks = scout(path, scouting, rng, n_climbs)
    budget -= n_climbs * evaluations_per_climb(path)
    peak = sole_peak(peaks) if n_climbs else None
    shortcut = peak and Shortcut(peak, effort.sweeps_from_prior(path))
    rounds: list[Integral] = []
    earlier: list[Run] = []
    while True:
        budget -= int(scouting)
        job = partial(_run, path, size, peaks, shortcut, budget // effort.runs, goal)
        runs = _execute(job, rng.spawn(effort.runs), effort.executor, size * work_per_point(path))
        checks = check_runs(runs, earlier)
        if not any(check.fault for check in checks):
            peaks += (aliases := _aliases(path, runs, scouting, rng))
            checks += (_modes(runs, peaks, aliases),)
        else:
            checks += (Check(MODES, "not run"),)
        rounds.append(_pooled(runs, checks, effort.precision))
        if not any(check.fault for check in checks):
            return rounds[-1]
        budget -= sum(run.n_evaluations for run in runs)
        growth, hopeless = (1, None) if shortcut else (4, check_tails(runs).fault)
        needed = growth * (scouting + 1.5 * sum(run.n_tempering for run in runs))
        if hopeless or len(rounds) == _MAX_ROUNDS or budget < needed:
            return min(rounds, key=lambda each: np.nan_to_num(each.estimate.error, nan=np.inf))
        earlier, size, scouting, shortcut = earlier + runs, growth * size, growth * scouting, None
        peaks += scout(path, scouting, rng)


def _goal(path: Path, effort: Effort) -> Goal:
    widening = 0.98 * np.sqrt(effort.runs)  # the margin is for the runs' unequal weights
    return Goal(
        error=(effort.precision or _AIM) * widening,
        fallback_error=(effort.precision or _FALLBACK) * widening,
        patience=effort.patience(path) // effort.runs,
        n_draws=-(-N_DRAWS // effort.runs),
    )


def _aliases(path: Path, runs: list[Run], scouting: float, rng: np.random.Generator) -> list[Peak]:
    points = np.concatenate([run.weighted.draws.points for run in runs])
    return find_aliases(path, points, scouting, rng)


def _modes(runs: list[Run], peaks: list[Peak], aliases: list[Peak]) -> Check:
    """The runs were given every peak but the `aliases`, which they must have found themselves."""
    checks = [
        check_modes(run.weighted.proposal, aliases, run.weighted.log_evidence) for run in runs
    ]
    failed = (check for check in checks if check.fault)
    return next(failed, Check(MODES, "passed" if peaks else "not run"))


def _pooled(runs: list[Run], checks: tuple[Check, ...], precision: float | None) -> Integral:
    estimates = np.array([run.weighted.log_evidence for run in runs])
    error = float(np.linalg.norm(normalised(estimates) * [run.weighted.error for run in runs]))
    if any(
        check.fault for check in checks
    ):  # runs that disagree show that the error is at least their spread
        error = float(np.fmax(error, estimates.std(ddof=1)))
    wanted = precision or LARGEST_ERROR
    fault = f"the budget ran out at a standard error above {wanted:g}: raise max_evaluations"
    checks += (Check.that("standard error", error <= wanted, fault),)
    points = np.concatenate([run.weighted.draws.points for run in runs])[:N_DRAWS]
    return Integral(Estimate(log_mean(estimates), error, checks), points, runs[0].weighted.proposal)


def _run(
    path: Path,
    size: int,
    peaks: list[Peak],
    shortcut: Shortcut | None,
    budget: int,
    goal: Goal,
    rng: np.random.Generator,
    stop: threading.Event | None = None,
    report: Callable[[float], None] = lambda fraction: None,
) -> Run:
    with np.errstate(all="ignore"):
        walker = Walker(path, budget, rng, stop)
        tempered = reach_posterior(walker, size, shortcut, report)
        n_tempering = walker.spent
        weighted = importance_sample(walker, tempered, peaks, goal)
    return Run(tempered, weighted, n_tempering, walker.spent)


def _run_pickled(job: bytes, rng: np.random.Generator) -> Run:
    return cloudpickle.loads(job)(rng)


def _execute(
    job: Callable[..., Run], rngs: list[np.random.Generator], executor: Executor | None, work: float
) -> list[Run]:
    """Do one run for each generator; an interruption or an error cancels the others."""
    with progress("SMC") as advance:
        if executor is not None:
            pickled = cloudpickle.dumps(job)  # plain pickle cannot carry the batched functions
            futures = [executor.submit(_run_pickled, pickled, rng) for rng in rngs]
            try:
                return [future.result() for future in futures]
            finally:
                for future in futures:
                    future.cancel()
        done, stop = np.zeros(len(rngs)), threading.Event()

        def one(k: int) -> Run:
            def report(fraction: float) -> None:
                done[k] = 0.8 * fraction
                advance(done.mean())

            return job(rngs[k], stop, report)

        if work < _THREADS_PAY:
            return [one(k) for k in range(len(rngs))]
        with ThreadPoolExecutor(min(len(rngs), os.cpu_count() or 1)) as threads:
            try:
                return list(threads.map(one, range(len(rngs))))
            finally:
                stop.set()
