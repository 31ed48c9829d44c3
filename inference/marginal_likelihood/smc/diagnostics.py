"""The checks that an SMC estimate must pass to be called reliable."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from exactbayes.inference.marginal_likelihood import record
from exactbayes.inference.marginal_likelihood.record import Check
from exactbayes.inference.marginal_likelihood.smc import importance, tempering
from exactbayes.inference.marginal_likelihood.target.path import Particles

LARGEST_ERROR = 0.025  # beyond this, too few weights count for their variance to be known
_FALSE_ALARM = 1e-3  # it costs only another round
_UNREACHED = 0.01  # share of the posterior, and so the bias in nats, that is let pass
_N_COMPARED = 1000  # draws from each run: enough to see that share
_N_NEGLECTED = 80  # draws: 2% of a result's


class Run(NamedTuple):
    """One independent run, with the evaluations that its tempering and the whole of it took."""

    tempered: tempering.TemperingResult
    weighted: importance.ImportanceResult
    n_tempering: int
    n_evaluations: int


def check_runs(runs: list[Run], earlier: list[Run]) -> tuple[Check, ...]:
    """Check runs against each other; `earlier` runs add their draws to the check of coverage."""
    reached = Check.that(
        record.REACHED,
        all(run.tempered.power == 1 for run in runs),
        "the budget ran out before the particles reached the posterior: raise max_evaluations",
    )
    return (
        reached,
        _possible_region(runs),
        check_tails(runs),
        _agreement(runs),
        _coverage(runs, earlier),
        _tempering(runs),
    )


def check_tails(runs: list[Run]) -> Check:
    """Fail weights with a heavy tail, which understate their error even after refits."""
    shape = np.max([run.weighted.tail for run in runs])
    return Check.that(
        record.TAIL,
        shape <= importance.HEAVY_TAIL,
        f"the importance weights have a heavy tail (Pareto shape {shape:.2f})",
    )


def neglected(runs: list[Run], draws: Particles) -> NDArray[np.intp]:
    """Return the rows of the posterior `draws` that some run's proposal reaches least."""
    log_weights = [draws.log_weights(x.weighted.proposal, x.weighted.prior_share) for x in runs]
    return np.argsort(np.max(log_weights, axis=0))[-_N_NEGLECTED:]


def _possible_region(runs: list[Run]) -> Check:
    n_possible = sum(run.tempered.n_possible for run in runs)
    return Check.that(
        "possible region",
        n_possible >= tempering.FEWEST_POSSIBLE,
        f"the likelihood is positive at only {n_possible} draws from the prior, too few to show "
        "all of that region: raise max_evaluations, or give a prior that keeps to it",
    )


def _agreement(runs: list[Run]) -> Check:
    estimates = np.array([run.weighted.log_evidence for run in runs])
    precisions = np.array([run.weighted.error for run in runs]) ** -2.0
    scatter = precisions @ (estimates - precisions @ estimates / precisions.sum()) ** 2
    return Check.that(
        record.AGREEMENT,
        chdtrc(len(runs) - 1, scatter) > _FALSE_ALARM,
        f"independent runs differ by {np.ptp(estimates):.2g}, more than their errors allow",
    )


def _coverage(runs: list[Run], earlier: list[Run]) -> Check:
    """Look for posterior draws that lie where a run's proposal never went.

    Runs that each miss a different one of several equal modes agree on a wrong number; this is
    what catches them. A draw was out of reach if it outweighs all that the run itself drew.
    """
    best = max(run.weighted.log_evidence for run in runs)
    # An earlier run that found far less evidence was not in the posterior at all.
    credible = runs + [run for run in earlier if run.weighted.log_evidence > best - 2]
    shares = []
    for run in runs:
        groups = [other.weighted.moved for other in credible]
        groups += [other.weighted.draws for other in credible if other is not run]
        shares.append(max(_share_outweighing(group, run.weighted) for group in groups))
    return Check.that(
        record.COVERAGE,
        all(x <= _UNREACHED + 2 * run.weighted.error for x, run in zip(shares, runs, strict=True)),
        f"{max(shares):.0%} of one run's posterior draws lie where another's proposal does not "
        "reach",
    )


def _share_outweighing(particles: Particles, weighted: importance.ImportanceResult) -> float:
    thinned = particles.take(slice(None, None, -(-len(particles.points) // _N_COMPARED)))
    log_weights = thinned.log_weights(weighted.proposal, weighted.prior_share)
    return 1 - float(np.mean(log_weights <= weighted.largest_log_weight + np.log(1.5)))


def _tempering(runs: list[Run]) -> Check:
    """Compare with tempering, whose estimate still counts mass that its particles later left."""
    excess = np.min([run.tempered.log_evidence - run.weighted.log_evidence for run in runs])
    # Each stage adds 1/size to the variance if the moves mix perfectly, and they do not.
    variance = max(4 * run.tempered.n_stages / len(run.tempered.particles.points) for run in runs)
    check = Check.that(
        "agreement with tempering from the prior",
        excess < 0.5 + 4 * np.sqrt(variance),
        f"tempering finds {excess:.2g} more log evidence than importance sampling does",
    )
    from_prior = any(run.tempered.from_prior for run in runs)
    return check if check.fault or from_prior else Check(check.name, "not run")
