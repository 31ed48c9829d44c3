"""Independent runs of tempering and importance sampling, each checked against the others."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import cloudpickle
import numpy as np

from exactbayes.inference.marginal_likelihood.diagnostics import LARGEST_ERROR, Run, find_fault
from exactbayes.inference.marginal_likelihood.importance import Goal, importance_sample
from exactbayes.inference.marginal_likelihood.particles import Path, Walker
from exactbayes.inference.marginal_likelihood.proposal import Proposal
from exactbayes.inference.marginal_likelihood.tempering import temper
from exactbayes.inference.marginal_likelihood.weights import log_mean, normalised
from exactbayes.inference.progress import progress
from exactbayes.models.protocol import Array

N_DRAWS = 4000
_AIM, _FALLBACK = 0.004, 0.012  # standard errors, where the caller names none
# Work is counted in elementwise operations, some 1e9 a second, so a seed fixes the result.
_BUDGET, _PATIENCE = 1e11, 5e8
_THREADS_PAY = 2e7  # below this much work per sweep, threads only contend for the interpreter
_MAX_ROUNDS = 3


class Settings(NamedTuple):
    """The caller's choices; see `evidence`."""

    precision: float | None
    max_evaluations: int | None
    runs: int
    executor: Executor | None


class Integral(NamedTuple):
    """The log integral of a path's final density; `fault` says why not to trust it."""

    log_value: float
    error: float
    fault: str | None
    points: Array  # (N_DRAWS, dim), from the normalised density
    proposal: Proposal


def work_per_point(path: Path) -> float:
    """Add to the density's cost that of drawing a point and of evaluating the proposal."""
    dim = len(path.layout.order)
    return path.cost + 300 + 60 * dim + dim**2 / 4


def integrate(path: Path, settings: Settings, rng: np.random.Generator) -> Integral:
    """Run until the checks pass, with four times the particles each round, within the budget."""
    dim, work = len(path.layout.order), work_per_point(path)
    size = int(np.clip(3e7 / work, 200, 800) + 10 * dim + dim**2 / 3)
    budget = settings.max_evaluations or int(max(_BUDGET / work, 100 * size * settings.runs))
    widening = np.sqrt(settings.runs)
    goal = Goal(
        error=(settings.precision or _AIM) * widening * 0.98,
        fallback_error=(settings.precision or _FALLBACK) * widening * 0.98,
        patience=int(_PATIENCE / work / settings.runs),
        n_draws=-(-N_DRAWS // settings.runs),
    )
    earlier: list[Run] = []
    for rounds_left in range(_MAX_ROUNDS - 1, -1, -1):
        job = partial(_run, path, size, budget // settings.runs, goal)
        runs = _execute(job, rng.spawn(settings.runs), settings.executor, size * work)
        fault = find_fault(runs, earlier)
        budget -= sum(run.n_evaluations for run in runs)
        if not (fault and rounds_left) or budget < 5 * sum(run.n_tempering for run in runs):
            break
        earlier, size = earlier + runs, 4 * size
    return _pooled(runs, fault, settings.precision)


def _pooled(runs: list[Run], fault: str | None, precision: float | None) -> Integral:
    estimates = np.array([run.weighted.log_evidence for run in runs])
    error = float(np.linalg.norm(normalised(estimates) * [run.weighted.error for run in runs]))
    if fault:  # runs that disagree show that the error is at least their spread
        error = float(np.fmax(error, estimates.std(ddof=1)))
    elif not error <= (wanted := precision or LARGEST_ERROR):
        fault = f"the budget ran out at a standard error above {wanted:g}: raise max_evaluations"
    points = np.concatenate([run.weighted.draws.points for run in runs])[:N_DRAWS]
    return Integral(log_mean(estimates), error, fault, points, runs[0].weighted.proposal)


def _run(
    path: Path,
    size: int,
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
        weighted = importance_sample(walker, tempered.particles, goal)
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
