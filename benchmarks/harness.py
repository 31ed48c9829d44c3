"""Time our code and a peer's side by side.

A benchmark module has a function ``rows()`` that yields `Row`s. It imports each peer inside the
function that runs it, so that a peer which is not installed is reported as missing.
"""

import compileall
import importlib
import multiprocessing
import os
import platform
import re
import statistics
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Cost(NamedTuple):
    """Seconds for one job (or per 1000 effective draws), and the result's absolute error."""

    seconds: float
    error: float | None = None


class Row(NamedTuple):
    """One job, done by us and by a peer; `theirs` is None where the peer is missing."""

    job: str
    peer: str
    ours: Cost
    theirs: Cost | None
    target: float  # the speed ratio that we aim for


def as_installed() -> None:
    """Write our bytecode, as pip wrote the peers', even under PYTHONDONTWRITEBYTECODE."""
    for folder in "cli", "inference", "models":
        compileall.compile_dir(ROOT / folder, quiet=1)


def rows_of(module: str) -> list[Row]:
    """Run one benchmark module. PyMC's workers start as they would in a user's own script."""
    as_installed()
    multiprocessing.set_start_method(None, force=True)
    return list(importlib.import_module(f"benchmarks.{module}").rows())


def caches_in(folder: str) -> dict[str, str]:
    """Return the environment variables that give a new process its own compile caches."""
    return {"PYTENSOR_FLAGS": f"base_compiledir={folder}", "NUMBA_CACHE_DIR": folder}


def timed[T](job: Callable[[], T], repeats: int = 3, warm_up: bool = True) -> tuple[float, T]:
    """Return the median wall time of a job, and its last result."""
    if warm_up:
        job()
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = job()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), result


def if_installed(peer: Callable[[], Cost]) -> Cost | None:
    """Run a peer's job, or return None where the peer is not installed."""
    try:
        return peer()
    except ModuleNotFoundError:
        return None


def run_r(package: str, script: str) -> list[float]:
    """Run an R script with `package` loaded, and return the numbers that it prints."""
    load = f"if (!suppressMessages(require({package}))) quit(status = 77)\n"
    try:
        done = subprocess.run(["Rscript", "-"], input=load + script, capture_output=True, text=True)
    except FileNotFoundError as error:
        raise ModuleNotFoundError("R") from error
    if done.returncode == 77:
        raise ModuleNotFoundError(package)
    done.check_returncode()
    return [float(number) for number in done.stdout.split()]


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def publish(page: str, marker: str, table: str, command: str) -> None:
    """Put a table, with its command and hardware, between a docs page's two `marker` comments."""
    cpu = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else []
    software = ", ".join(f"{name} {version(name)}" for name in ("pymc", "nutpie", "numpy"))
    method = (
        f"Measured in one run of `{command}` on {os.cpu_count()} cores of "
        f"{names[0] if names else platform.machine()}, with Python {platform.python_version()}, "
        f"{software}."
    )
    path, fence = ROOT / "docs" / page, f"<!-- {marker} -->"
    before, _, after = path.read_text("utf-8").split(fence)
    path.write_text(f"{before}{fence}\n\n{table}\n\n{method}\n\n{fence}{after}", "utf-8")
