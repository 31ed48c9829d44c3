"""Simulation-based calibration, sharpened by the exact posterior of every simulated data set.

Ranks of the true parameters give one number per fit. The exact posterior turns every draw into a
normal score of known distribution, so one fit tells as much as hundreds of ranks.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr
from numpy.typing import NDArray
from scipy import stats

from exactbayes.inference.checks.marginal_checks import Reference
from exactbayes.inference.checks.verdict import Rows, Validation, under
from exactbayes.inference.checks.z_scores import Row, number_row
from exactbayes.inference.nuts.convergence import (
    convergence_problems,
    count_divergences,
    thin_to_independent,
)
from exactbayes.inference.nuts.sampler import sample
from exactbayes.inference.progress import quiet_pymc
from exactbayes.inference.trace import labelled_draws, posterior_tree
from exactbayes.models.core.checks import as_count, as_generator, check_known
from exactbayes.models.core.progress import progress
from exactbayes.models.core.protocol import Family
from exactbayes.models.core.types import Seed

_MAX_FAILED_SHARE = 0.1  # some data sets from a vague prior are hard for any sampler
_NOT_CALIBRATED = (
    "only the location and spread of each marginal are checked: `validate` checks their shapes, "
    "their dependence and the evidence"
)

type Sampler = Callable[[Family, int], xr.DataTree]


class _Fit(NamedTuple):
    ranks: dict[str, float]  # of the true value among the draws, from 0 to 1
    scores: dict[str, dict[str, Row]]
    problems: list[str]


def calibrate(
    model: Family,
    sampler: Sampler | None = None,
    *,
    fits: int = 50,
    seed: Seed = None,
    executor: Executor | None = None,
) -> Validation:
    """Run a sampler on data sets drawn from the model's prior, and check all the fits together.

    Parameters
    ----------
    model
        One of the library's models, with proper priors. Its prior and predictors stay as they are.
    sampler
        Called as ``sampler(model, seed)``, returning a DataTree; the library's NUTS by default.
    executor
        Spreads the fits over workers, without changing the result.

    Returns
    -------
    Rows under ``"ranks of ..."`` are classical calibration, and the others compare the draws with
    the exact posteriors. ``idata.posterior`` holds the ranks, one draw for each fit.
    """
    if not isinstance(model, Family):
        raise ValueError("model must be one of the library's models, which can take new data")
    exact = model.exact()
    if exact.arbitrary_constant:
        raise ValueError(f"data cannot be drawn from an improper prior: {exact.arbitrary_constant}")
    if not exact.marginals:
        raise ValueError("the model has no free parameter to calibrate")
    rng, fits = as_generator(seed), as_count("fits", fits)
    truths, data_sets = _simulate(model, list(exact.marginals), fits, rng)
    run = partial(_fit, model, sampler or _nuts)
    results = []
    with progress("Calibrating") as advance:
        seeds = rng.integers(2**31, size=fits).tolist()
        for fit in (executor.map if executor else map)(run, truths, data_sets, seeds):
            results.append(fit)
            advance(len(results) / fits)
    return _judge(results)


def _nuts(model: Family, seed: int) -> xr.DataTree:
    return sample(model, seed=seed, compute_convergence_checks=False)


@quiet_pymc()
def _simulate(
    model: Family, names: list[str], fits: int, rng: np.random.Generator
) -> tuple[list[dict[str, float]], list[dict[str, NDArray]]]:
    prior = pm.sample_prior_predictive(
        fits,
        model=model.to_pymc(),
        random_seed=rng,
        return_inferencedata=False,
        compile_kwargs={"mode": "FAST_COMPILE"},  # too few draws to repay compiling
    )
    parameters = {name: x[None] for name, x in prior.items() if name not in model.observed}
    truth = labelled_draws(posterior_tree(model, parameters))
    return (
        [{name: truth[name][0, fit] for name in names} for fit in range(fits)],
        [{name: prior[name][fit] for name in model.observed} for fit in range(fits)],
    )


def _fit(
    model: Family,
    sampler: Sampler,
    truth: Mapping[str, float],
    observed: Mapping[str, NDArray],
    seed: int,
) -> _Fit:
    # Leaving a data set out for what it is, whatever the truth behind it, biases no rank.
    try:
        replicate = model.with_observed(observed)
        exact = replicate.exact()
        references = {n: Reference(n, exact.marginals[n], exact.effective_draws) for n in truth}
    except ValueError as error:
        return _Fit({}, {}, [f"no exact answer: {error}"])
    idata = sampler(replicate, seed)
    sampled = labelled_draws(idata)
    for name in truth:
        check_known("quantity", name, sampled)
    draws = {name: sampled[name].astype(float) for name in truth}
    ties = np.random.default_rng([seed, 1])  # not the sampler's own stream
    return _Fit(
        {name: _rank(truth[name], values, ties) for name, values in draws.items()},
        {name: references[name].score_rows(values) for name, values in draws.items()},
        convergence_problems(draws, count_divergences(idata)),
    )


def _rank(truth: float, draws: NDArray, rng: np.random.Generator) -> float:
    """Return a rank that is uniform on (0, 1) for a right sampler, breaking ties at random."""
    thinned = thin_to_independent(draws)
    below, equal = (thinned < truth).sum(), (thinned == truth).sum()
    return (below + rng.random() * (equal + 1)) / (thinned.size + 1)


def _judge(results: list[_Fit]) -> Validation:
    done = [fit for fit in results if fit.ranks]
    failed = [fit for fit in results if fit.problems]
    remarks = [
        f"{len(failed)} of {len(results)} fits failed, such as: {f.problems[0]}" for f in failed
    ]
    if not done:
        raise ValueError(remarks[0])
    ranks = {name: np.array([[fit.ranks[name] for fit in done]]) for name in done[0].ranks}
    uniform = Reference("a rank", stats.uniform())
    rows: Rows = {}
    for name in ranks:
        rows |= under(name, _exact_rows(name, done))
        # Transposed, each rank is a chain of its own, which says that they are independent.
        rows |= under(f"ranks of {name}", uniform.score_rows(ranks[name].T))
    too_many_failed = len(failed) > _MAX_FAILED_SHARE * len(results)
    posterior = xr.Dataset(
        {"rank": (("chain", "draw", "quantity"), np.stack(list(ranks.values()), axis=-1))},
        {"quantity": list(ranks)},
    )
    return Validation.judge(
        rows,
        remarks[:1] if too_many_failed else [],
        unlisted_tests=2 * len(ranks) * len(done),
        notes=[*([] if too_many_failed else remarks[:1]), _NOT_CALIBRATED],
        idata=xr.DataTree.from_dict({"posterior": posterior}),
    )


def _exact_rows(name: str, fits: list[_Fit]) -> dict[str, Row]:
    """Pool the fits, for a bias that they share; take the worst, for one that varies by fit."""
    trusted = [fit.scores[name] for fit in fits if not fit.problems]
    if not trusted:
        return {}
    means = np.array([scores["score mean"][:3] for scores in trusted])
    sds = np.array([scores["score sd"][:3] for scores in trusted])
    # Sums of variances stay unbiased where sums of standard deviations would not.
    variances = np.c_[sds[:, :2] ** 2, 2 * sds[:, 0] * sds[:, 2]]
    rows = {"score mean": _pooled(means), "score variance": _pooled(variances)}
    every = (row for scores in trusted for row in scores.values())
    return rows | {"worst fit": max(every, key=lambda row: abs(row.z))}


def _pooled(fits: NDArray) -> Row:
    """Average independent fits, (n_fits, 3): exact value, estimate, error."""
    exact, estimate, error = fits.T
    return number_row(exact.mean(), estimate.mean(), np.hypot.reduce(error) / len(fits))
