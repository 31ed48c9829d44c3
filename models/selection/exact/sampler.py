"""Sample the subsets where they are too many to enumerate.

An inclusion probability is the mean of the term's probability given the others, which is far less
noisy than its share of the draws. Its standard error is measured between independent chains that
start far apart, so it takes in both their autocorrelation and any disagreement.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array
from exactbayes.models.selection.exact import gibbs
from exactbayes.models.selection.exact.space import SUBSET, SubsetSpace, Survey
from exactbayes.models.selection.exact.subsets import log_prior_parts

CHAINS, DRAWS = 32, 128  # their spread gives each error to an eighth; the draws kept from each
# Standard errors of inclusion: the aim; what is worth more than the usual work; past any answer.
_AIM, _FAIR, _WORST = 0.002, 0.005, 0.01
_USUAL_WORK, _MOST_WORK = 2e10, 1.5e11  # matrix entries in one run: about 6 and 45 seconds
_MARGIN, _MAX_GROWTH = 1.5, 30  # of a run's length: over what seems needed; over the last run's
_FIRST_POWER, _LAST_POWER = 0.3, 10.0  # of the posterior, to leave a poor start; to find the top
_FEWEST_VISITS = 100  # to subsets of known weight, for a normal error in the evidence
_ALIASED = 1e-9  # a pivot of unit columns that is rounding, where some columns are collinear
_TRUSTED = 1e-3  # nats by which a log evidence from cross-products may differ from that by QR
_NEARLY_ONE = 1.01  # keeps one duplicate column from drawing all of a term's joint moves


class _Run(NamedTuple):
    states: NDArray[np.bool_]  # (chains, draws, k + 2), as `gibbs.advance` has them
    fits: Array  # (chains, draws, 3)
    chances: Array  # (chains, k), the mean conditional probabilities
    work: float


class SubsetSampler(SubsetSpace):
    """The subsets that the chains visit, numbered by their rows in a table."""

    capacity = CHAINS * DRAWS
    _visited: NDArray[np.bool_]

    def indicators(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        return self._visited[numbers]

    def survey(self, seed: int = 0) -> Survey:
        """Run ever longer, each run serving as the next one's warm-up, until errors are small."""
        rng, ones, sweeps = np.random.default_rng(seed), np.ones(DRAWS), 1
        run = self._run(self._starts(rng), np.geomspace(_FIRST_POWER, 1, DRAWS // 4), 2, rng)
        earlier = self._run(run.states[:, -1], ones[: DRAWS // 2], sweeps, rng)
        (usual, most), sweeps = np.array([_USUAL_WORK, _MOST_WORK]) / (2 * earlier.work), 2
        while True:
            run = self._run(earlier.states[:, -1], ones, sweeps, rng)
            errors = _inclusion_errors(run)
            for_aim, for_fair = _MARGIN * sweeps * (errors.max() / np.array([_AIM, _FAIR])) ** 2
            wanted = min(max(min(for_aim, usual), for_fair), most, _MAX_GROWTH * sweeps)
            if wanted < _MARGIN * sweeps:
                break
            earlier, sweeps = run, int(np.ceil(wanted))
        top = self._run(earlier.states[:, -1], np.geomspace(1, _LAST_POWER, DRAWS // 4), 1, rng)
        records, numbers = self._record([run, earlier, top])
        free, drawn = self.subsets.free, numbers[: CHAINS * DRAWS].reshape(CHAINS, DRAWS)
        self._check_digits(records[drawn[:, -1]])
        if not errors.max() <= _WORST:
            term, each = np.array(self.subsets.terms)[free][errors.argmax()], run.chances.T
            raise ValueError(
                f"the chains over the subsets disagree: they give {str(term)!r} inclusion "
                f"probabilities from {each[errors.argmax()].min():.2f} to "
                f"{each[errors.argmax()].max():.2f}. Quite different subsets fit about equally "
                "well: force or drop some terms"
            )
        inclusion, inclusion_error = self.subsets.inclusion.copy(), np.zeros(len(free))
        inclusion[free], inclusion_error[free] = run.chances.mean(axis=0).clip(0, 1), errors
        distinct, counts = np.unique_counts(drawn)
        kept = records[distinct]
        kept["log_weight"] = np.log(counts)
        return Survey(
            "Gibbs sampling",
            *_log_evidence(records[np.unique(numbers[drawn.size :])], drawn),
            inclusion,
            inclusion_error,
            records[np.argsort(-records["log_weight"], kind="stable")],
            kept,
            _effective_draws(run.states),
        )

    @cached_property
    def _target(self) -> gibbs.Target:
        subsets, free = self.subsets, self.subsets.free
        members, needs = subsets.members[free], subsets.needs[np.ix_(free, free)]
        always = np.flatnonzero(subsets.columns_of(subsets.inclusion == 1))
        terms, columns = np.nonzero(members)
        triangles = self.coordinates.triangles[:, :, np.r_[always, columns, -1]]
        products, (log_odds, by_size) = triangles.mT @ triangles, log_prior_parts(subsets)
        starts = np.r_[0, members.sum(axis=1).cumsum()]
        return gibbs.Target(
            products,
            np.r_[np.full(len(always), len(needs)), terms, len(needs) + 1],
            len(always) + starts,
            np.ascontiguousarray(needs),
            (needs | needs.T).any(axis=0),
            _partners(products[0, :-1, :-1], len(always), starts[:-1]),
            log_odds[free],
            by_size,
            self.slab.formula(self.reduction.rank, self.least_residual),
            self.reduction.rank if len(products) == 1 else len(products[0]),
            _ALIASED if self.coordinates.tolerance else 0.0,
        )

    def _starts(self, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Return subsets from the empty one to the full one, or to a column for every two rows."""
        needs, most = self._target.needs, self.scales.n / 2 / self.subsets.members.sum()
        wanted = rng.random((CHAINS, len(needs))) < np.linspace(0, min(most, 1), CHAINS)[:, None]
        return np.c_[wanted & ~(~wanted @ needs.T), np.tile([True, False], (CHAINS, 1))]

    def _run(self, starts: NDArray, powers: Array, sweeps: int, rng: np.random.Generator) -> _Run:
        """Draw from each chain once at each power, `sweeps` apart."""
        states = starts[:, None].repeat(len(powers), axis=1)
        fits, chances, work = np.empty((CHAINS, len(powers), 3)), np.zeros(starts[:, 2:].shape), 0
        with progress("Sampling subsets") as show:
            for chain, state in enumerate(starts.copy()):
                for draw, power in enumerate(powers):
                    found = gibbs.advance(self._target, state, sweeps, power, rng)
                    states[chain, draw], fits[chain, draw], work = state, found[1], work + found[2]
                    chances[chain] += found[0] / len(powers)
                show((chain + 1) / CHAINS)
        return _Run(states, fits, chances, work)

    def _record(self, runs: list[_Run]) -> tuple[NDArray, NDArray[np.intp]]:
        """Return the records of the distinct subsets, and the number of each draw's."""
        states = np.vstack([np.concatenate(run.states) for run in runs])
        fits = np.vstack([np.concatenate(run.fits) for run in runs])
        packed = np.packbits(states, axis=1)
        _, first, numbers = np.unique(packed, return_index=True, return_inverse=True, axis=0)
        chosen, records = states[first, :-2], np.zeros(len(first), SUBSET)
        self._visited = np.tile(self.subsets.inclusion == 1, (len(first), 1))
        self._visited[:, self.subsets.free] = chosen
        rank, residual, records["log_det"] = fits[first].T
        if self.slab.has_nodes:
            residual = np.maximum(residual * (rank < self.scales.n), self.least_residual)
        records["number"], records["rank"], records["residual"] = range(len(first)), rank, residual
        for block in np.array_split(records, len(records) // DRAWS + 1):
            block["log_evidence"] = special.logsumexp(self.slab.conditionals(block)[0], axis=0)
        log_prior = chosen @ self._target.log_odds + self._target.by_size[chosen.sum(axis=1)]
        records["log_weight"] = records["log_evidence"] + log_prior
        return records, numbers

    def _check_digits(self, records: NDArray) -> None:
        """Hold some subsets' evidence against QR, as cross-products square the condition number."""
        for number, log_evidence in records[["number", "log_evidence"]].tolist():
            miss = self.log_evidence_of(self._visited[number], number) - log_evidence
            if not abs(miss) < _TRUSTED:
                raise ValueError(
                    "the columns are too nearly collinear, or fit the response too closely, for "
                    "the subsets to be sampled accurately: drop some terms"
                )


def _partners(products: Array, n_always: int, starts: NDArray[np.intp]) -> Array:
    """Return cumulative chances that grow with two terms' marginal and partial correlations."""
    ridged = products + np.sqrt(_ALIASED) * np.eye(len(products))
    precision, appeal = np.linalg.inv(ridged)[n_always:, n_always:], np.zeros(1)
    for matrix in (np.linalg.inv(precision), precision):
        squares = matrix**2 / np.outer(matrix.diagonal(), matrix.diagonal())
        squares = np.maximum.reduceat(np.maximum.reduceat(squares, starts), starts, axis=1)
        np.fill_diagonal(squares, _ALIASED)
        odds = squares / (_NEARLY_ONE - squares)
        appeal = appeal + odds / odds.sum(axis=1, keepdims=True) / 2
    return np.cumsum(appeal, axis=1)


def _log_evidence(known: NDArray, drawn: NDArray[np.intp]) -> tuple[float | None, float]:
    """Divide the weight of some subsets by their share of later draws (George and McCulloch 1997).

    Returns the log and its standard error, or None where too few draws fall among them.
    """
    visits = np.isin(drawn, known["number"]).sum(axis=1)
    if visits.sum() < _FEWEST_VISITS:
        return None, 0.0
    spread = max(visits.std(ddof=1) * np.sqrt(CHAINS), 1.0)  # no count is surer than one draw
    log_share = np.log(visits.sum() / drawn.size)
    return float(special.logsumexp(known["log_weight"]) - log_share), float(spread / visits.sum())


def _inclusion_errors(run: _Run) -> Array:
    """Join the spread between the chains with what subsets that none has met could add.

    If n independent draws all miss a set, its expected mass is 1 / (n + 2), by Laplace's rule of
    succession. Leaving that mass out moves a probability by at most as much, and in every chain
    alike, so the spread cannot show it. It decides the error of a term that is nearly certain.
    """
    unmet = 1 / (_effective_draws(run.states) + 2)
    return np.hypot(run.chances.std(axis=0, ddof=1) / np.sqrt(CHAINS), unmet)


def _effective_draws(states: NDArray[np.bool_]) -> float:
    """Compare the indicators' spread between chains with that of independent draws."""
    shares, between = states.mean(axis=(0, 1)), states.mean(axis=1).var(axis=0, ddof=1).sum()
    return CHAINS * float(min(shares @ (1 - shares) / between if between else DRAWS, DRAWS))
