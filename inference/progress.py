"""Progress bars on standard error, shown only to someone who is watching."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn


@contextmanager
def progress(description: str) -> Iterator[Callable[[float], None]]:
    """Show a bar while the block runs, and yield a function that takes the fraction done."""
    console = Console(stderr=True)
    columns = SpinnerColumn(), TextColumn(description), BarColumn(), TimeElapsedColumn()
    watched = console.is_terminal or console.is_jupyter
    bar = Progress(
        *columns, console=console, transient=True, redirect_stdout=False, disable=not watched
    )
    task = bar.add_task(description, total=None)
    with bar:
        yield lambda fraction: bar.update(task, total=1.0, completed=fraction)


@contextmanager
def quiet_pymc() -> Iterator[None]:
    """Hold back PyMC's running commentary on calls that the user did not make."""
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)
