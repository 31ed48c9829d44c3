"""Independent runs of tempering and importance sampling, each checked against the others."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cloudpickle
import numpy as np

from exactbayes.inference.marginal_likelihood.diagnostics import (
    LARGEST_ERROR,
    Run,
    find_fault,
    wild_weights,
)
from exactbayes.inference.marginal_likelihood.effort import Effort, work_per_point
from exactbayes.inference.marginal_likelihood.importance import Goal, importance_sample
from exactbayes.inference.marginal_likelihood.particles import Path, Walker
from exactbayes.inference.marginal_likelihood.peaks import Peak
from exactbayes.inference.marginal_likelihood.proposal import Proposal
from exactbayes.inference.marginal_likelihood.record import Estimate
from exactbayes.inference.marginal_likelihood.scouting import scout
from exactbayes.inference.marginal_likelihood.tempering import temper
from exactbayes.inference.marginal_likelihood.weights import log_mean, normalised
from exactbayes.inference.progress import progress
from exactbayes.models.protocol import Array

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
    """Run until the checks pass, with four times the particles each round, within the budget."""
    size, budget, scouting = effort.particles(path), effort.budget(path), effort.scouting(path)
    widening = 0.98 * np.sqrt(effort.runs)  # the margin is for the runs' unequal weights
    goal = Goal(
        error=(effort.precision or _AIM) * widening,
        fallback_error=(effort.precision or _FALLBACK) * widening,
        patience=effort.patience(path) // effort.runs,
        n_draws=-(-N_DRAWS // effort.runs),
    )
    earlier: list[Run] = []
    peaks: list[Peak] = []
    for rounds_left in range(_MAX_ROUNDS - 1, -1, -1):
        peaks += scout(path, scouting, rng)
        budget -= int(scouting)
        job = partial(_run, path, size, peaks, budget // effort.runs, goal)
        runs = _execute(job, rng.spawn(effort.runs), effort.executor, size * work_per_point(path))
        fault = find_fault(runs, earlier)
        budget -= sum(run.n_evaluations for run in runs)
        next_round = 4 * scouting + 6 * sum(run.n_tempering for run in runs)
        if not (fault and rounds_left) or budget < next_round or wild_weights(runs):
            break
        earlier, size, scouting = earlier + runs, 4 * size, 4 * scouting
    points = np.concatenate([run.weighted.draws.points for run in runs])[:N_DRAWS]
    return Integral(_pooled(runs, fault, effort.precision), points, runs[0].weighted.proposal)


def _pooled(runs: list[Run], fault: str | None, precision: float | None) -> Estimate:
    estimates = np.array([run.weighted.log_evidence for run in runs])
    error = float(np.linalg.norm(normalised(estimates) * [run.weighted.error for run in runs]))
    if fault:  # runs that disagree show that the error is at least their spread
        error = float(np.fmax(error, estimates.std(ddof=1)))
    elif not error <= (wanted := precision or LARGEST_ERROR):
        fault = f"the budget ran out at a standard error above {wanted:g}: raise max_evaluations"
    return Estimate(log_mean(estimates), error, fault)


def _run(
    path: Path,
    size: int,
    peaks: list[Peak],
    budget: int,
    goal: Goal,
    rng: np.random.Generator,
    stop: threading.Event | None = None,
    report: Callable[[float], None] = lambda fraction: None,
) -> Run:
    with np.errstate(all="ignore"):
        walker = Walker(path, budget, rng, stop)
        tempered = temper(walker, size, report)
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
