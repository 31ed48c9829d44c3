"""Measure the memory that a block of code allocates."""

import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace


@contextmanager
def traced():
    """Yield a record whose `peak`, in bytes, is set when the block ends."""
    memory = SimpleNamespace()
    tracemalloc.start()
    try:
        yield memory
        memory.peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def peak_bytes(job):
    """Run a job, and return the most that it held at once."""
    with traced() as memory:
        job()
    return memory.peak
