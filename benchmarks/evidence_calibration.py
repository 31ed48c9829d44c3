"""Run `evidence` over the suite with many seeds, and write docs/evidence-suite.md.

``python -m benchmarks.evidence_calibration`` measures error and coverage. With ``--peers`` it
times one run a model beside ``pm.sample_smc`` and dynesty instead.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks import evidence_peers as peers
from benchmarks.evidence_suite import SUITE, Case
from benchmarks.harness import Cost, markdown, publish, timed
from exactbayes.inference import evidence

COMMAND = "python -m benchmarks.evidence_calibration"
SEEDS = range(1000, 1008)
PYMC_CAP, DYNESTY_CAP = 12, 6  # seconds


def one_run(name: str, seed: int) -> tuple[float, float, bool]:
    case = SUITE[name]()
    result = evidence(case.model, seed=(seed, *name.encode()), **case.options)
    return result.log_evidence - case.truth, result.standard_error, result.reliable


def accuracy() -> str:
    rows, every = [], []
    with ProcessPoolExecutor() as processes:
        pending = {name: processes.map(partial(one_run, name), SEEDS) for name in SUITE}
        for name, results in pending.items():
            runs = list(results)
            rows.append([name, *summary(runs)])
            every += runs
            print(*rows[-1], sep=" | ", flush=True)
    header = ["model", "runs", "RMS error", "worst error", "mean standard error"]
    header += ["95% intervals that cover", "flagged", "reliable but wrong"]
    return markdown(header, [*rows, ["**all**", *summary(every)]])


def summary(runs: list[tuple[float, float, bool]]) -> list[object]:
    errors, standard_errors, reliable = map(np.array, zip(*runs, strict=True))
    errors = np.abs(errors)
    sizes = np.sqrt(np.mean(errors**2)), errors.max(), standard_errors.mean()
    covered = np.sum(errors < 1.96 * standard_errors)
    wrong = np.sum(reliable & (errors > np.maximum(0.1, 5 * standard_errors)))
    coverage = f"{covered} ({covered / len(runs):.0%})"
    return [len(runs), *(f"{size:.3f}" for size in sizes), coverage, np.sum(~reliable), wrong]


def beside_peers() -> str:
    rows = []
    for name, build in SUITE.items():
        case = build()
        ours = cells(time_ours, case)
        pymc = cells(lambda case: peers.pymc_smc(case.model, case.truth, PYMC_CAP), case)
        rows.append([name, *ours, *pymc, *cells(time_dynesty, case)])
        print(rows[-1], flush=True)
    programs = "ours", "pm.sample_smc", "dynesty"
    return markdown(["model", *(f"{p}: {what}" for p in programs for what in ("s", "error"))], rows)


def time_ours(case: Case) -> Cost:
    seconds, result = timed(lambda: evidence(case.model, seed=1, **case.options), 1, warm_up=False)
    return Cost(seconds, abs(result.log_evidence - case.truth))


def time_dynesty(case: Case) -> Cost:
    return peers.dynesty(*peers.on_unit_cube(case.model), case.truth, DYNESTY_CAP)


def cells(program: Callable[[Case], Cost], case: Case) -> list[str]:
    try:
        seconds, error = program(case)
    except ModuleNotFoundError:
        return ["missing", ""]
    except NotImplementedError:
        return ["not applicable", ""]
    except Exception as failure:  # how a peer fails is part of the comparison
        return [f"raises {type(failure).__name__}", ""]
    return [f"over {seconds:g}", ""] if error is None else [f"{seconds:.2g}", f"{error:.2g}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="time one run a model beside peers")
    if parser.parse_args().peers:
        evidence(SUITE["initval"]().model, seed=0)  # pays for the imports
        publish("evidence-suite.md", "peers", beside_peers(), f"{COMMAND} --peers")
    else:
        publish("evidence-suite.md", "accuracy", accuracy(), COMMAND)
