"""Run the benchmarks, each in a process of its own, and write the table in the docs.

``python -m benchmarks linear gp`` runs some of them and only prints.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.harness import Cost, Row, markdown, publish, rows_of

MODULES = [
    "evidence",
    "linear",
    "mixed",
    "point_null",
    "selection",
    "anova",
    "logistic",
    "counts",
    "grouped_glm",
    "multivariate",
    "gp",
    "whole_validation",
    "command_line",
]
HEADER = ["job", "peer", "ours (s)", "peer (s)", "ratio", "target", "our error", "peer's error"]


def cells(row: Row) -> list[str]:
    if row.theirs is None:
        theirs, ratio = "missing", ""
    else:
        speed_up = row.theirs.seconds / row.ours.seconds
        digits = f"{speed_up:,.0f}" if speed_up >= 100 else f"{speed_up:.3g}"
        theirs, ratio = (
            f"{row.theirs.seconds:.3g}",
            digits + (" (short)" if speed_up < row.target else ""),
        )
    timing = [f"{row.ours.seconds:.3g}", theirs, ratio, f"{row.target:.3g}"]
    return [row.job, row.peer, *timing, error(row.ours), error(row.theirs)]


def error(cost: Cost | None) -> str:
    return "" if cost is None or cost.error is None else f"{cost.error:.2g}"


def main(names: list[str]) -> None:
    table = []
    for name in names or MODULES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = [cells(row) for row in process.submit(rows_of, name).result()]
        print(markdown(HEADER, rows), flush=True)
        table += rows
    if not names:
        publish("benchmarks.md", "peers", markdown(HEADER, table), "make bench")


if __name__ == "__main__":
    main(sys.argv[1:])
