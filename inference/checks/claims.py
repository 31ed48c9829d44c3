"""Check a claim about an estimator or an identity by simulation."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exactbayes.inference.checks.marginal_checks import Reference
from exactbayes.inference.checks.verdict import Rows, Validation, under
from exactbayes.inference.checks.z_scores import (
    ROUNDING,
    Row,
    Shape,
    mean_row,
    number_row,
    probability_row,
)
from exactbayes.inference.nuts.convergence import MIN_ESS
from exactbayes.models.core.answer import listed
from exactbayes.models.core.checks import as_array, as_count, as_generator, as_probability
from exactbayes.models.core.result import Marginal, check_marginals, labels
from exactbayes.models.core.types import Seed

# Beyond this share of the squared deviations in one simulation, their sum is no measure of noise.
_MAX_SHARE = 0.1
_MIN_EVENTS = 5  # expected; with fewer, seeing none at all would agree with the claim
_CANCELLED = 1e-13  # of the largest entry: what a few hundred roundings leave of it


def check_claim(
    simulate: Callable[[np.random.Generator], ArrayLike],
    *,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    distribution: Marginal | None = None,
    coverage: float | None = None,
    simulations: int = 10_000,
    seed: Seed = None,
) -> Validation:
    """Check the claimed mean, variance, sampling distribution or coverage of a statistic.

    Parameters
    ----------
    simulate
        Draws one data set from the generator and returns the statistic, a number or an array.
        For `coverage` it returns whether the interval held the true value.
    mean, variance
        Numbers, or arrays shaped like the statistic.
    distribution
        A frozen SciPy distribution, claimed for every entry of the statistic.
    """
    if mean is None and variance is None and distribution is None and coverage is None:
        raise ValueError("nothing is claimed: give a mean, variance, distribution or coverage")
    results = _repeat(simulate, simulations, seed)
    entries = results.reshape(len(results), -1).T[..., None]  # each simulation is its own chain
    names = labels("statistic", *map(range, results.shape[1:]))
    rows: Rows = {}
    problems = [f"{simulations} simulations are too few"] if simulations < MIN_ESS else []
    untrusted, notes = [], list[str]()
    for moment, claim in {"mean": mean, "variance": variance}.items():
        for name, values, claimed in zip(
            names, entries, _each(moment, claim, results), strict=False
        ):
            if moment == "mean" and np.isin(values, (0, 1)).all() and 0 < claimed < 1:
                rows[name, moment] = probability_row(values == 1, float(claimed))
                problems += _too_rare(name, claimed, values.size)
                continue
            terms = values if moment == "mean" else _variance_terms(values)
            rows[name, moment] = _empirical_row(terms, claimed)
            if _is_dominated(terms):
                problems.append(
                    f"a few simulations dominate the {moment} of {name}: it may not exist"
                )
                untrusted.append((name, moment))
    if distribution is not None:
        found, notes = _distribution_rows(names, entries, distribution)
        rows |= found
    if coverage is not None:
        rows |= _coverage_rows(names, entries, as_probability("coverage", coverage))
        problems += _too_rare("a miss", coverage, len(results))
    if constant := [name for name, x in zip(names, entries, strict=True) if np.ptp(x) == 0]:
        notes.append(f"every simulation gave the same {listed(constant)}: rarer values are unseen")
    untrusted = list(rows) if simulations < MIN_ESS else untrusted
    return Validation.judge(rows, problems, untrusted=untrusted, notes=notes)


def check_identity(
    simulate: Callable[[np.random.Generator], tuple[ArrayLike, ArrayLike]],
    *,
    simulations: int = 100,
    seed: Seed = None,
) -> Validation:
    """Check that two formulas give the same numbers, up to rounding, on random inputs.

    `simulate` draws inputs from the generator and returns the trusted value, then the claimed one.
    """
    pairs = _repeat(simulate, simulations, seed)
    if pairs.shape[1:2] != (2,):
        raise ValueError(
            "simulate must return two values of one shape: the trusted and the claimed"
        )
    trusted, claimed = (pairs[:, side].reshape(len(pairs), -1) for side in (0, 1))
    # Each entry has its own scale, so that a large one cannot hide an error in a small one. But an
    # entry that cancels to zero carries the rounding of the large ones.
    sizes = np.median(np.abs(trusted), axis=0)
    largest = sizes.max() or np.abs(trusted).mean() or 1.0
    cancelled = sizes <= _CANCELLED * largest
    rounding = np.where(cancelled, ROUNDING * largest, ROUNDING * sizes + _CANCELLED * largest)
    every = zip(
        trusted.flat, claimed.flat, np.broadcast_to(rounding, trusted.shape).flat, strict=True
    )
    worst = max((number_row(*each) for each in every), key=lambda row: abs(row.z))
    names, notes = np.array(labels("value", *map(range, pairs.shape[2:]))), []
    if cancelled.any():
        notes.append(
            f"taken for zero, and compared only to within {4 * ROUNDING * largest:.1g}: "
            + listed(names[cancelled])
        )
    if (pairs == pairs[0]).all():
        notes.append("every simulation gave the same values: does simulate use the generator?")
    relative = (rounding / np.where(cancelled, largest, sizes)).max()
    return Validation.judge(
        {("identity", "worst case"): worst},
        notes=notes,
        power=f"would catch a difference of {5 * relative:.1g} times an entry's usual size, "
        f"at any of the {len(pairs)} inputs tried",
    )


def _repeat(simulate: Callable[[np.random.Generator], Any], count: int, seed: Seed) -> NDArray:
    rng = as_generator(seed)
    results = [simulate(rng) for _ in range(as_count("simulations", count, minimum=2))]
    array = as_array("the result of simulate", results)
    if not array.size:
        raise ValueError("simulate returned no numbers")
    return array


def _too_rare(name: str, probability: float, simulations: int) -> list[str]:
    if min(probability, 1 - probability) * simulations >= _MIN_EVENTS:
        return []
    return [f"{simulations} simulations are too few to check the probability of {name}"]


def _each(name: str, claim: ArrayLike | None, results: NDArray) -> NDArray:
    """Return the claim for each entry of the statistic; nothing where there is no claim."""
    if claim is None:
        return np.empty(0)
    claim = as_array(name, claim)
    if claim.ndim and claim.shape != results.shape[1:]:
        raise ValueError(f"{name} has shape {claim.shape}, the statistic {results.shape[1:]}")
    return np.broadcast_to(claim, results.shape[1:]).ravel()


def _variance_terms(values: NDArray) -> NDArray:
    return (values - values.mean()) ** 2 * values.size / (values.size - 1)


def _empirical_row(values: NDArray, claimed: float) -> Row:
    # The sample is tilted towards the claim, not the claim towards the sample: hence the mirror.
    return mean_row(values, float(claimed), Shape.of_sample(values.flat[0] - values))


def _is_dominated(values: NDArray) -> bool:
    squares = (values - values.mean()) ** 2
    return bool(squares.max() > _MAX_SHARE * squares.sum())


def _distribution_rows(
    names: list[str], entries: NDArray, distribution: Marginal
) -> tuple[Rows, list[str]]:
    """Hold each entry against `distribution`, and say what that leaves unchecked."""
    check_marginals({"distribution": distribution})
    reference, notes = Reference("the statistic", distribution), []
    rows: Rows = {}
    for name, values in zip(names, entries, strict=True):
        found = reference.rows(values) | {"worst cdf": reference.shape_row(values)}
        rows |= under(f"{name} distribution", found)
    if "score mean" in found and "mean" not in found:
        notes.append("heavy tails: normal scores stand in for the distribution's mean and sd")
    if len(names) > 1:
        notes.append("dependence between the entries of the statistic is not checked")
    return rows, notes


def _coverage_rows(names: list[str], entries: NDArray, coverage: float) -> Rows:
    if not np.isin(entries, (0, 1)).all():
        raise ValueError("for coverage, simulate must return whether the interval held the truth")
    return {
        (name, "coverage"): probability_row(values == 1, coverage)
        for name, values in zip(names, entries, strict=True)
    }
