"""Keep a bounded part of a long stream of weighted records.

Records are rows of a structured array with a field ``log_weight``.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

_NEGLIGIBLE = 36.0  # nats below the heaviest record, past which rounding hides a weight


class Heaviest:
    """The `capacity` heaviest records."""

    def __init__(self, capacity: int, dtype: np.dtype) -> None:
        self.capacity = capacity
        self.records = np.empty(0, dtype)

    def add(self, records: NDArray) -> None:
        """Take in more of the stream; `records` stays sorted, heaviest first."""
        if len(self.records) == self.capacity:
            records = records[records["log_weight"] > self.records["log_weight"][-1]]
        pool = np.concatenate([self.records, records])
        self.records = pool[np.argsort(-pool["log_weight"])[: self.capacity]]


class Reservoir:
    """An unbiased stand-in for the stream, by the resampling of Fearnhead and Clifford.

    Records heavier than a threshold keep their weights. The others are thinned by stratified
    sampling to records that weigh the threshold, which is as low as `capacity` allows.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._parts: list[NDArray] = []
        self._log_threshold = -np.inf
        self._log_variance = -np.inf
        self._rng = np.random.default_rng(0)  # so that an exact result repeats itself

    def add(self, records: NDArray) -> None:
        """Take in more of the stream."""
        self._log_threshold = max(self._log_threshold, records["log_weight"].max() - _NEGLIGIBLE)
        self._parts.append(self._thin(records))
        if sum(map(len, self._parts)) > 3 * self.capacity:
            self._shrink()

    def finish(self) -> tuple[NDArray, float]:
        """Return the records, and a number of independent draws that are no more accurate."""
        self._shrink()
        log_total = special.logsumexp(self._parts[0]["log_weight"])
        with np.errstate(over="ignore"):
            return self._parts[0], float(np.exp(2 * log_total - self._log_variance))

    def _shrink(self) -> None:
        pool = np.concatenate(self._parts)
        if len(pool) > self.capacity:
            peak = pool["log_weight"].max()
            weights = np.sort(np.exp(pool["log_weight"] - peak))
            # Candidate j shares out the j + 1 places left by the capacity - j - 1 heaviest.
            candidates = weights.cumsum()[-self.capacity :] / np.arange(1, self.capacity + 1)
            with np.errstate(divide="ignore"):
                self._log_threshold = max(self._log_threshold, peak + np.log(candidates.min()))
            pool = self._thin(pool)
        self._parts = [pool]

    def _thin(self, records: NDArray) -> NDArray:
        excess = records["log_weight"] - self._log_threshold
        heavy = excess >= 0
        edges = np.cumsum(np.exp(np.clip(excess, -100, 0)) - heavy)  # in units of the threshold
        strata = np.arange(np.ceil(edges[-1]))
        points = strata + self._rng.random(len(strata))
        drawn = edges.searchsorted(points[points < edges[-1]])
        kept = records.take(np.r_[drawn, np.flatnonzero(heavy)])
        kept["log_weight"][: len(drawn)] = self._log_threshold
        if edges[-1] > 0:  # each stratum adds at most the variance of one draw of its weight
            added = 2 * self._log_threshold + np.log(edges[-1])
            self._log_variance = np.logaddexp(self._log_variance, added)
        return kept
