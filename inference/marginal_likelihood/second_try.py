"""Posterior draws by NUTS, for bridge sampling where SMC falls short."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from pytensor.gradient import NullTypeGradError
from pytensor.scan.op import Scan

from exactbayes.inference.graph.search import is_black_box
from exactbayes.inference.marginal_likelihood import record
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.nuts.convergence import count_divergences
from exactbayes.inference.trace import labelled_draws

METHOD = "nuts-bridge"
_MAX_DIM = 2000  # the draws then give three points a coordinate to fit the bridge's proposal to
_MOST_MEASURED = 200  # parameters of an unnormalised prior, whose mass SMC must still measure
_CHAINS, _DRAWS = 12, 1000  # they all choose the same of two mirrored modes once in 2000 times
_TRIAL_CHAINS, _TRIAL_DRAWS = 4, 100  # a tenth of the work, which shows most failures
_HOPELESS = 1.3  # an R-hat in the trial that ten times the draws do not bring down to 1.01
_ACCEPTANCE = 0.95  # no divergence is allowed, so the steps are short from the start
# Where only these fail, the proposal may be all that is wrong. Light tails and runs that disagree
# mean several modes, and chains do worse there.
_POOR_FIT = {record.TAIL, record.REACHED, "integrals of the effects"}
_ITS_EFFECTS = {record.AGREEMENT, record.COVERAGE, record.ERROR}


def may_cure(estimate: record.Estimate) -> bool:
    """Say whether an estimate's faults are in the sampling, and not in the model or its modes."""
    failed = {check.name for check in estimate.checks if check.fault}
    return bool(failed & _POOR_FIT) and failed <= _POOR_FIT | _ITS_EFFECTS


def nuts_draws(target: Target, rng: np.random.Generator) -> xr.DataTree | str:
    """Return the draws, or else say why NUTS is of no use."""
    model = target.batched.model
    if target.dim > _MAX_DIM:
        return f"there are more than {_MAX_DIM} parameters"
    if target.dim > _MOST_MEASURED and not (target.sampler and target.draws_follow_prior):
        return "the mass of so large a prior cannot be measured"
    if model.discrete_value_vars or target.terms.has(lambda x: is_black_box(x) or type(x) is Scan):
        return "it does not suit discrete variables, a scan or a black box"
    # Most evidences never get here, and nutpie takes seconds to import.
    from exactbayes.inference.nuts.sampler import sample

    for chains, draws in (_TRIAL_CHAINS, _TRIAL_DRAWS), (_CHAINS, _DRAWS):
        options: dict[str, Any] = {
            "target_accept": _ACCEPTANCE,
            "compute_convergence_checks": False,
        }
        try:
            idata = sample(model, draws, chains, seed=rng, **options)
        except (ValueError, NullTypeGradError, NotImplementedError) as error:
            return str(error)
        by_name = labelled_draws(idata, [rv.name for rv in model.free_RVs])
        r_hat = np.nan_to_num(array_stats.rhat(np.array(list(by_name.values()))))
        if r_hat.max() > _HOPELESS:
            return f"the chains disagree on {list(by_name)[r_hat.argmax()]!r}"
        if count_divergences(idata):
            return "the chains diverge"
    return idata
