"""``--exact-only`` on a small file, in a new process, beside importing pandas and scipy.stats."""

import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Row, timed

_EXAMPLES = Path(__file__).resolve().parents[1] / "notebooks" / "data"
_COMMANDS = (
    "linear cars.csv dist~speed",
    "test sleep.csv extra~group",
    "select mtcars.csv mpg~wt+hp+qsec+disp+am",
    "logistic mtcars.csv am~wt",
    "mvn cars.csv",
    "gp cars.csv dist~speed",
)


def _new_process(*arguments: str) -> Cost:
    command = [sys.executable, *arguments]
    seconds, _ = timed(
        lambda: subprocess.run(command, cwd=_EXAMPLES, check=True, capture_output=True)
    )
    return Cost(seconds)


def rows() -> Iterator[Row]:
    """Time each command from the start of Python to its exit."""
    imports = _new_process("-c", "import pandas, scipy.stats")
    for line in _COMMANDS:
        ours = _new_process("-m", "exactbayes.cli", *shlex.split(line), "--exact-only")
        job = f"`exactbayes {line.split()[0]} --exact-only`, small file, new process"
        yield Row(job, "importing pandas and scipy.stats", ours, imports, target=1 / 1.3)
