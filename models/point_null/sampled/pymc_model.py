"""The spike-and-slab model as it is written down (Kuo and Mallick 1998).

Each slab has a variable of its own, and Bernoulli indicators select the one that the data see.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.distributions.transforms import Interval

from exactbayes.models.point_null.sampled.likelihood import Likelihood, Tensor, as_tensors, log_sum
from exactbayes.models.point_null.sampled.magnifier import REACH, Magnifier
from exactbayes.models.point_null.sampled.slabs import (
    CutSlab,
    enumerate_cases,
    log_side_probabilities,
)
from exactbayes.models.point_null.sampled.slice_steps import take_slice_steps
from exactbayes.models.point_null.settings import BetaSlab, Region, Slab, SpikeAndSlab, StudentSlab

# `pm.Truncated` subtracts two probabilities, which leaves ten digits of a mass this small.
_LEAST_LOG_MASS = np.log(1e-6)
_HEAVY_TAILS = 1e6  # scales: so far out a Student t's tails are packed too, as if on a log scale
_LOG_SPREAD = 1.5  # about the sd of the log or the logit of any slab that has been cut


def spike_and_slab(
    priors: Sequence[SpikeAndSlab], likelihood: Likelihood, observed: Mapping[str, NDArray]
) -> pm.Model:
    """Return the model whose indicators are free Bernoulli variables."""
    with pm.Model() as model:
        parameters = []
        for prior in priors:
            if prior.prior_null:
                pm.Bernoulli(prior.indicator, prior.prior_null)
            if len(prior.alternatives) == 2:
                pm.Bernoulli("is_above", logit_p=np.diff(log_side_probabilities(prior))[0])
            value, *others = _candidates(prior)
            for index, other in enumerate(others, start=1):
                value = pt.switch(pt.eq(prior.region_index(model), index), other, value)
            parameters.append(pm.Deterministic(prior.name, value))
            take_slice_steps(*(model[name] for name in prior.slab_variables.values()))
        _observe(likelihood, observed, parameters)
    return model


def summed_out(
    priors: Sequence[SpikeAndSlab], likelihood: Likelihood, observed: Mapping[str, NDArray]
) -> pm.Model:
    """Return the same model with no discrete variable, so that NUTS alone can sample it.

    The case is that with the largest sum of its log probability, given the slab variables and the
    data, and a Gumbel variable. These have the prior under which each case has its own prior
    probability, and their posterior is standard whatever the rest: the indicators are summed out.
    """
    cases, log_priors = enumerate_cases(priors)
    with pm.Model() as model:
        candidates = map(_candidates, priors, likelihood.estimates())
        values = [pt.stack(each)[k] for each, k in zip(candidates, cases.T, strict=True)]
        log_joint = log_priors + _log_likelihoods(likelihood, observed, values)
        log_chances = log_joint - log_sum(log_joint)
        gumbels = pm.CustomDist(
            "gumbels",
            log_priors,
            log_chances,
            class_name="TiltedGumbel",
            signature="(k),(k)->(k)",
            random=_draw_gumbels,
            logp=_log_gumbels,
            support_point=lambda rv, *_: pt.zeros_like(rv),
        )
        case = pt.argmax(log_chances + gumbels)
        for prior, value, index in zip(priors, values, cases.T, strict=True):
            pm.Deterministic(prior.name, value[case])
            if prior.prior_null:
                pm.Deterministic(prior.indicator, pt.constant(1 * (index == 0))[case])
        _observe(likelihood, observed, [model[prior.name] for prior in priors])
    return model


def _log_gumbels(gumbels: Tensor, log_priors: Tensor, log_chances: Tensor) -> Tensor:
    tilt = (log_priors - log_chances)[pt.argmax(log_chances + gumbels)]
    return tilt - (gumbels + pt.exp(-gumbels)).sum()


def _draw_gumbels(
    log_priors: NDArray, log_chances: NDArray, rng: np.random.Generator, size: Tensor
) -> NDArray:
    """Draw the winner from its prior, and then a race of exponential times that it wins."""
    noise = rng.gumbel(size=(3, *(size or ()), log_priors.shape[-1]))
    is_winner = (scores := log_priors + noise[0]) == scores.max(axis=-1, keepdims=True)
    return -np.logaddexp(log_chances - noise[1, ..., :1], np.where(is_winner, -np.inf, -noise[2]))


def _observe(likelihood: Likelihood, observed: Mapping[str, NDArray], parameters: list) -> None:
    def observe(name: str, family: Any, *arguments: Tensor, **options: Any) -> Tensor:
        values = _values(likelihood, observed, name)
        dims = "obs" if values.ndim else None
        data = pm.Data(f"{name}_data", values, dims=dims)
        return family(name, *arguments, **options, observed=data, dims=dims)

    as_tensors(likelihood).state(observe, *parameters)


def _log_likelihoods(
    likelihood: Likelihood, observed: Mapping[str, NDArray], parameters: list
) -> Tensor:
    """Return the log probability of the data for each of several values of the parameters."""
    terms = []

    def observe(name: str, family: Any, *arguments: Tensor, **options: Any) -> Tensor:
        values = _values(likelihood, observed, name)
        terms.append(pm.logp(family.dist(*arguments, **options), values.reshape(-1, 1)).sum(axis=0))
        return pt.constant(values)

    as_tensors(likelihood).state(observe, *parameters)
    return sum(terms)


def _values(likelihood: Likelihood, observed: Mapping[str, NDArray], name: str) -> NDArray:
    """Take a statistic as this side formed it; as floats, or `pm.Data` would wrap it to 32 bits."""
    return np.array(getattr(likelihood, name, observed[name]), float)


def _candidates(prior: SpikeAndSlab, estimate: tuple[float, float] | None = None) -> list[Tensor]:
    """Add the slab variables, magnified around any `estimate`; return the value on each region."""
    values = [pt.constant(np.array(prior.null.lower, float))] if prior.null.is_point else []
    for k, name in prior.slab_variables.items():
        slab, region = prior.slab, prior.regions[k]
        options = {"transform": _magnifier(slab, region, *estimate)} if estimate else {}
        values.append(_slab(name, slab, region, **options))
    return values


def _magnifier(slab: Slab, region: Region, estimate: float, error: float) -> Magnifier:
    """Place the estimate on PyMC's unconstrained scale: a logit or a log, if there are bounds."""
    if isinstance(slab, StudentSlab) and region == slab.support:
        return Magnifier(estimate, error, slab.scale * (1 if slab.df == np.inf else _HEAVY_TAILS))
    error = min(error, np.ptp(region) / 4)
    gaps = np.maximum([estimate - region.lower, region.upper - estimate], error)
    gaps = np.where(np.isfinite(gaps), np.minimum(gaps, np.ptp(region) - error), np.nan)
    logs = np.log(gaps) * [1, -1 if np.isfinite(region.lower) else 1]
    spread = _LOG_SPREAD
    if isinstance(slab, BetaSlab) and region == slab.support:
        spread = np.sqrt(1 / slab.a + 1 / slab.b)
    return Magnifier(np.nansum(logs), np.nansum(np.log1p(REACH * error / gaps)) / REACH, spread)


def _slab(name: str, slab: Slab, region: Region, **options: Magnifier) -> Tensor:
    """Add a variable that has the slab's distribution, cut to the region."""
    settings: dict[str, Tensor]
    origin, span = 0.0, 1.0
    if isinstance(slab, BetaSlab):
        if slab.a == slab.b == 1:
            return pm.Uniform(name, *np.array(region), **options)
        origin, span = slab.support.lower, np.ptp(slab.support)
        family, settings = pm.Beta, {"alpha": slab.a, "beta": slab.b}
    elif slab.df == 1:
        family, settings = pm.Cauchy, {"alpha": slab.location, "beta": slab.scale}
    else:
        family, settings = pm.Normal, {"mu": slab.location, "sigma": slab.scale}
        if slab.df < np.inf:
            family, settings["nu"] = pm.StudentT, slab.df
    settings = {key: np.array(value, float) for key, value in settings.items()}
    if region == slab.support and span == 1:
        return family(name, **settings, **options)
    whole, cut = family.dist(**settings), CutSlab(slab, region)
    lower, upper = (np.array(end) if np.isfinite(end) else None for end in region)
    if span == 1 and cut.log_mass > _LEAST_LOG_MASS:
        inside = _Inside(lower, upper)
        return pm.Truncated(name, whole, lower, upper, default_transform=inside, **options)
    start = np.median(cut.draw(np.random.default_rng(0), 101)[0])
    return pm.CustomDist(
        name,
        *settings.values(),
        class_name=("Truncated" if span == 1 else "Stretched") + family.__name__,
        random=lambda *_, rng, size: cut.draw(rng, size)[0],
        logp=lambda x, *_: pt.switch(
            (x >= region.lower) & (x <= region.upper),
            pm.logp(whole, (x - origin) / span) - np.log(span) - cut.log_mass,
            -np.inf,
        ),
        support_point=lambda rv, *_: pt.full_like(rv, start),
        default_transform=Interval(lower, upper),
        **options,
    )


class _Inside(Interval):
    """PyMC starts `pm.Truncated` on a bound that is its centre, and at times outside the bounds."""

    def forward(self, *arguments: Tensor) -> Tensor:
        return pt.switch(abs(value := super().forward(*arguments)) < np.inf, value, 0)
