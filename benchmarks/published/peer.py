"""Time ``pm.sample`` on a published model, under a cap."""

import multiprocessing
import time

import pymc as pm

from benchmarks.published import MODELS

PEER_CAP = 15  # seconds


def sample_when_warm(name: str, report) -> None:
    multiprocessing.set_start_method(None, force=True)  # PyMC's workers start as for a user
    model = MODELS[name].build()[0]
    options = {"progressbar": False, "quiet": True, "random_seed": 1}
    pm.sample(5, tune=5, chains=1, model=model, compute_convergence_checks=False, **options)
    report.send("warm")
    start = time.perf_counter()
    pm.sample(chains=4, cores=2, model=model, **options)
    report.send(time.perf_counter() - start)


def peer_seconds(name: str) -> float | None:
    """Time ``pm.sample`` in a process of its own, which is stopped at the cap."""
    context = multiprocessing.get_context("spawn")
    reports, report = context.Pipe(duplex=False)
    (process := context.Process(target=sample_when_warm, args=(name, report))).start()
    report.close()
    reports.recv()
    seconds = reports.recv() if reports.poll(PEER_CAP) else None
    process.kill()
    process.join()
    return seconds
