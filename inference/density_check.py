"""Check a claimed joint posterior density without sampling.

By Bayes' rule the log joint minus the log posterior is the same at every point: the log evidence.
"""

from collections.abc import Callable, Mapping

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import ArrayLike, NDArray
from pymc.initial_point import make_initial_point_fn

from exactbayes.inference.trace import as_pymc
from exactbayes.inference.verdict import Validation
from exactbayes.inference.z_scores import ROUNDING, number_row
from exactbayes.models.checks import as_count, as_generator
from exactbayes.models.exact import Exact
from exactbayes.models.protocol import Model, Seed

_UNDERFLOW = -700.0  # the log of a density smaller than this may have been computed as log(0)
_MIN_POINTS = 5


def check_density(
    model: Model | pm.Model,
    log_posterior: Callable[[Mapping[str, NDArray]], ArrayLike],
    *,
    log_evidence: float | None = None,
    points: int = 50,
    seed: Seed = None,
) -> Validation:
    """Check that the model's log joint minus `log_posterior` is constant.

    Parameters
    ----------
    log_posterior
        Takes the free variables by name, untransformed, and returns their log density. An array
        that it returns is summed.
    log_evidence
        A claimed value of the constant, to check too.

    Returns
    -------
    If the verdict is ``"agrees"`` and the claimed density is normalised, ``exact.log_evidence`` of
    the result is the model's log evidence.
    """
    rng, model = as_generator(seed), as_pymc(model)
    visits = _visit(model, as_count("points", points, _MIN_POINTS), rng)
    joint = np.array([value for value, _ in visits])
    with np.errstate(all="ignore"):
        claimed = np.array([np.asarray(log_posterior(point), float).sum() for _, point in visits])
    anchor = np.argmax(joint)
    constant = joint[anchor] - claimed[anchor]
    expected = np.nan_to_num(joint - constant, nan=-np.inf)
    usable = np.isfinite(joint) & ~(np.isneginf(claimed) & (expected < _UNDERFLOW))
    if np.isnan(claimed[usable]).any():
        raise ValueError("log_posterior returned NaN at a point that the model allows")
    rounding = ROUNDING * (1 + np.abs(joint) + abs(joint[anchor]))
    found = [number_row(constant, j - c, r) for j, c, r in np.c_[joint, claimed, rounding][usable]]
    if not found:
        raise ValueError("the model's or the claimed density is zero at every point tried")
    rows = {("log joint - log posterior", "worst point"): max(found, key=lambda row: abs(row.z))}
    if log_evidence is not None:
        rows["log evidence", "constant"] = number_row(log_evidence, constant, rounding[anchor])
    is_constant = all(abs(row.z) < 3 for row in found)
    return Validation.judge(
        rows,
        [] if len(found) >= _MIN_POINTS else [f"only {len(found)} points have a positive density"],
        exact=Exact(log_evidence=constant, method="density identity") if is_constant else None,
        notes=(f"log evidence {constant:.10g}, if the claim is normalised",) if is_constant else (),
    )


def _visit(model: pm.Model, count: int, rng: np.random.Generator) -> list[tuple[float, dict]]:
    """Return the log joint at points drawn from the prior, or near the start where it is flat."""
    flat = {rv for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)}
    strategy = {rv: "support_point" if rv in flat else "prior" for rv in model.free_RVs}
    outputs = [model.logp(jacobian=False), *model.replace_rvs_by_values(model.free_RVs)]
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # too few points to repay compiling
        draw = make_initial_point_fn(model=model, overrides=strategy, jitter_rvs=flat)
        evaluate = pm.compile(model.value_vars, outputs, on_unused_input="ignore")
    names, visits = [rv.name for rv in model.free_RVs], []
    for seed in rng.integers(2**31, size=count).tolist():
        with np.errstate(all="ignore"):
            value, *point = evaluate(**draw(seed))
        log_joint = float(value) if np.isfinite(value) else -np.inf
        visits.append((log_joint, dict(zip(names, point, strict=True))))
    return visits
