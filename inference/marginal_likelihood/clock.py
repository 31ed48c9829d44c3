"""The time limit of one call of `evidence`, and its estimate so far."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from exactbayes.inference.marginal_likelihood import weights
from exactbayes.models.core.types import Array


@dataclass
class SoFar:
    """What the parts of a call tell it while they work."""

    out_of_time: bool = False
    estimate: str = "there is no estimate of the evidence yet"


class Clock(NamedTuple):
    """A deadline, as a time of day so that other processes can read it.

    `log_mass` is that of the prior. Until it is known, an integral is no estimate of the evidence.
    """

    so_far: SoFar
    deadline: float = math.inf
    log_mass: float | None = None

    def is_up(self) -> bool:
        """Say whether the deadline has passed, and remember it if so."""
        if late := time.time() > self.deadline:
            self.so_far.out_of_time = True
        return late

    def share(self, n_parts: int) -> "Clock":
        """Return the clock for the first of `n_parts` that divide the time left."""
        now = time.time()
        return self._replace(deadline=now + (self.deadline - now) / n_parts)

    def note(self, log_weights: Array) -> None:
        """Keep the estimate from these importance weights, for the message of an interruption."""
        if self.log_mass is not None:
            value = weights.log_mean(log_weights) - self.log_mass
            error = weights.standard_error(log_weights)
            self.so_far.estimate = f"log evidence so far {value:.4f} ± {error:.2g}, NOT checked"
