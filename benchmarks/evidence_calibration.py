"""Run `evidence` over the suite with many seeds, and write docs/methods/evidence-suite.md.

``python -m benchmarks.evidence_calibration`` measures error and coverage, and validates the draws.
With ``--peers`` it times fewer runs, one at a time, beside ``pm.sample_smc`` and dynesty instead.
"""

import argparse
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

from benchmarks import evidence_peers as peers
from benchmarks.evidence_suite import SUITE, Case
from benchmarks.harness import markdown, publish
from exactbayes.inference import Evidence, evidence, validate
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.models import Exact

COMMAND = "python -m benchmarks.evidence_calibration"
SEEDS, TIMED_SEEDS = range(4000, 4012), range(3000, 3003)
PYMC_CAP, DYNESTY_CAP = 8, 6  # seconds


def runs_of(name: str) -> tuple[str, list[tuple[float, float, bool, bool]]]:
    """Return the dimensions, and each run's error, stated error, reliability and validation."""
    case, runs = SUITE[name](), []
    for seed in SEEDS:
        result = evidence(case.model, seed=(seed, *name.encode()), **case.options)
        check = validate(case.model, Exact(marginals=case.marginals), result.idata, seed=seed)
        error = result.log_evidence - case.truth
        runs.append((error, result.standard_error, result.reliable, check.verdict == "agrees"))
    return dimensions(case, result), runs


def dimensions(case: Case, result: Evidence) -> str:
    size = BatchedModel(case.model).dim
    return f"{result.sampled_dim} of {size}"


def accuracy() -> str:
    rows, every = [], []
    with ProcessPoolExecutor() as processes:
        for name, (sampled, runs) in zip(SUITE, processes.map(runs_of, SUITE), strict=True):
            rows.append([name, sampled, *summary(runs)])
            every += runs
            print(*rows[-1], sep=" | ", flush=True)
    header = ["model", "sampled", "runs", "RMS error", "worst error", "mean standard error"]
    header += ["95% intervals that cover", "flagged", "reliable but wrong", "draws validate"]
    return markdown(header, [*rows, ["**all**", "", *summary(every)]])


def summary(runs: list[tuple[float, float, bool, bool]]) -> list[object]:
    errors, standard_errors, reliable, validated = map(np.array, zip(*runs, strict=True))
    errors = np.abs(errors)
    sizes = np.sqrt(np.mean(errors**2)), errors.max(), standard_errors.mean()
    covered = np.sum(errors < 1.96 * standard_errors)
    wrong = np.sum(reliable & (errors > np.maximum(0.1, 5 * standard_errors)))
    counts = f"{covered} ({covered / len(runs):.0%})", np.sum(~reliable), wrong, validated.sum()
    return [len(runs), *(f"{size:.3f}" for size in sizes), *counts]


def ours(case: Case) -> peers.Estimator:
    def run(seed: int) -> tuple[float, float]:
        result = evidence(case.model, seed=seed, **case.options)
        return result.log_evidence, result.standard_error

    return run


PROGRAMS = {
    "ours": (ours, 60),
    "pm.sample_smc": (lambda case: peers.pymc_smc(case.model), PYMC_CAP),
    "dynesty": (lambda case: peers.dynesty(*peers.on_unit_cube(case.model)), DYNESTY_CAP),
}


def beside_peers() -> str:
    rows, covers = [], {program: [] for program in PROGRAMS}
    for name, build in SUITE.items():
        case = build()
        row = [name, dimensions(case, evidence(case.model, seed=0, **case.options))]
        for program, (prepare, cap) in PROGRAMS.items():
            row += cells(partial(prepare, case), case.truth, cap, covers[program])
        rows.append(row)
        print(*row, sep=" | ", flush=True)
    totals = [x for each in covers.values() for x in ("", "", f"{sum(each)} of {len(each)}")]
    header = [f"{program}: {what}" for program in PROGRAMS for what in ("s", "error", "covers")]
    return markdown(["model", "sampled", *header], [*rows, ["**all**", "", *totals]])


def cells(prepare: Callable[[], peers.Estimator], truth: float, cap: float, covers: list) -> list:
    """Return median seconds, RMS error and coverage, and add each run's cover to `covers`."""
    runs = []
    try:
        estimator = prepare()
        for seed in TIMED_SEEDS:
            if (run := peers.capped(estimator, seed, cap)) is None:
                break  # the other seeds would only be stopped too
            runs.append(run)
    except ModuleNotFoundError:
        return ["missing", "", ""]
    except NotImplementedError:
        return ["not applicable", "", ""]
    except Exception as failure:  # how a peer fails is part of the comparison
        return [f"raises {type(failure).__name__}", "", ""]
    if not runs:
        return [f"over {cap:g}", "", ""]
    seconds, estimates, standard_errors = np.transpose(runs)
    covers += (covered := np.abs(estimates - truth) < 1.96 * standard_errors).tolist()
    error = np.sqrt(np.mean((estimates - truth) ** 2))
    return [f"{np.median(seconds):.2g}", f"{error:.2g}", f"{covered.sum()} of {len(runs)}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", action="store_true", help="time each model beside the peers")
    if parser.parse_args().peers:
        evidence(SUITE["initval"]().model, seed=0)  # pays for the imports
        publish("methods/evidence-suite.md", "peers", beside_peers(), f"{COMMAND} --peers")
    else:
        publish("methods/evidence-suite.md", "accuracy", accuracy(), COMMAND)
