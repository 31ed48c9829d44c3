"""The checks that an SMC estimate must pass to be called reliable."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from exactbayes.inference.marginal_likelihood.importance import HEAVY_TAIL, Weighted
from exactbayes.inference.marginal_likelihood.particles import Particles
from exactbayes.inference.marginal_likelihood.pool import log_weights_of
from exactbayes.inference.marginal_likelihood.tempering import Tempered

LARGEST_ERROR = 0.025  # beyond this, too few weights count for their variance to be known
_FALSE_ALARM = 1e-3
_UNREACHED = 0.01  # share of the posterior
_WITNESSES = 1000


class Run(NamedTuple):
    """One independent run, with the evaluations that its tempering and the whole of it took."""

    tempered: Tempered
    weighted: Weighted
    n_tempering: int
    n_evaluations: int


def find_fault(runs: list[Run], earlier: list[Run]) -> str | None:
    """Return why the runs cannot be trusted, or None; `earlier` runs serve as witnesses."""
    if min(run.tempered.power for run in runs) < 1:
        return (
            "the budget ran out before the particles reached the posterior: raise max_evaluations"
        )
    return (
        wild_weights(runs)
        or _disagreement(runs)
        or _unreached_mass(runs, earlier)
        or _lost_mass(runs)
    )


def wild_weights(runs: list[Run]) -> str | None:
    """Report weights with a heavy tail, which understate their error even after refits."""
    if (shape := max(run.weighted.tail for run in runs)) <= HEAVY_TAIL:
        return None
    return (
        f"the importance weights have a heavy tail (Pareto shape {shape:.2f}), so part of the "
        "posterior, such as the neck of a funnel, is out of reach: reparameterise the model"
    )


def _disagreement(runs: list[Run]) -> str | None:
    estimates = np.array([run.weighted.log_evidence for run in runs])
    precisions = np.array([run.weighted.error for run in runs]) ** -2.0
    scatter = precisions @ (estimates - precisions @ estimates / precisions.sum()) ** 2
    if chdtrc(len(runs) - 1, scatter) > _FALSE_ALARM:
        return None
    return (
        f"independent runs differ by {np.ptp(estimates):.2g}, more than their errors allow: the "
        "posterior may have modes or tails that some of them missed"
    )


def _unreached_mass(runs: list[Run], earlier: list[Run]) -> str | None:
    """Look for posterior draws that lie where a run's proposal never went.

    Runs that each miss a different one of several equal modes agree on a wrong number; this is
    what catches them. A draw was out of reach if it outweighs all that the run itself drew.
    """
    best = max(run.weighted.log_evidence for run in runs)
    # An earlier run that found far less evidence was not in the posterior at all.
    credible = runs + [run for run in earlier if run.weighted.log_evidence > best - 2]
    for run in runs:
        groups = [other.weighted.witnesses for other in credible]
        groups += [other.weighted.draws for other in credible if other is not run]
        share = max(_share_outweighing(group, run.weighted) for group in groups)
        if share > _UNREACHED + 2 * run.weighted.error:
            return (
                f"{share:.0%} of one run's posterior draws lie where another's proposal does not "
                "reach: the posterior has modes or tails that are hard to cover"
            )
    return None


def _share_outweighing(particles: Particles, weighted: Weighted) -> float:
    thinned = particles.take(slice(None, None, -(-len(particles.points) // _WITNESSES)))
    log_weights = log_weights_of(thinned, weighted.proposal, weighted.prior_share)
    return float(np.mean(log_weights > weighted.largest_log_weight + np.log(1.5)))


def _lost_mass(runs: list[Run]) -> str | None:
    """Compare with tempering, whose estimate still counts mass that its particles later left."""
    excess = min(run.tempered.log_evidence - run.weighted.log_evidence for run in runs)
    # Each stage adds 1/size to the variance if the moves mix perfectly, and they do not.
    variance = max(4 * run.tempered.n_stages / len(run.tempered.particles.points) for run in runs)
    if excess < 0.5 + 4 * np.sqrt(variance):
        return None
    return f"tempering finds {excess:.2g} more log evidence than importance sampling does"
