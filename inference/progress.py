"""Keep PyMC's own progress reports out of the way."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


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
