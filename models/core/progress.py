"""Progress bars, on standard error where that is a terminal, and in notebooks."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

_NOTEBOOK_INTERVAL = 2.0  # seconds; a shorter job leaves no trace in the cell

type Advance = Callable[[float], None]


def progress(description: str) -> AbstractContextManager[Advance]:
    """Show a bar while the block runs, and give the block a function of the fraction done."""
    console = Console(stderr=True)
    return _in_notebook(description) if console.is_jupyter else _in_terminal(description, console)


@contextmanager
def _in_terminal(description: str, console: Console) -> Iterator[Advance]:
    columns = SpinnerColumn(), TextColumn(description), BarColumn(), TimeElapsedColumn()
    hidden = not console.is_terminal
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=hidden)
    task = bar.add_task(description, total=None)
    with bar:
        yield lambda fraction: bar.update(task, total=1.0, completed=fraction)


@contextmanager
def _in_notebook(description: str) -> Iterator[Advance]:
    """Use the browser's own bar, because rich's needs ipywidgets."""
    from IPython.display import HTML, DisplayHandle

    handle, shown, last = DisplayHandle(), False, time.monotonic()

    def advance(fraction: float) -> None:
        nonlocal shown, last
        if time.monotonic() - last > _NOTEBOOK_INTERVAL:
            bar = HTML(f'{description} <progress value="{fraction:.3f}"></progress>')
            (handle.update if shown else handle.display)(bar)
            shown, last = True, time.monotonic()

    try:
        yield advance
    finally:
        if shown:
            handle.update(HTML(""))
