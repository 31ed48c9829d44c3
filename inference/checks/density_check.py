"""Check a claimed joint posterior density without sampling.

By Bayes' rule the log joint minus the log posterior is the same at every point: the log evidence.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
from numpy.typing import ArrayLike, NDArray
from pymc.blocking import DictToArrayBijection
from pymc.initial_point import make_initial_point_fn
from scipy import optimize

from exactbayes.inference.built_model import as_pymc
from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.checks.z_scores import ROUNDING, Row, number_row
from exactbayes.models.core.checks import as_count, as_generator
from exactbayes.models.core.protocol import Model
from exactbayes.models.core.result import Exact
from exactbayes.models.core.types import Seed

_UNDERFLOW = -700.0  # the log of a density smaller than this may have been computed as log(0)
_NEGLIGIBLE = -30.0  # a claimed log density this far below its best may stand for zero
_MIN_POINTS = 5  # distinct ones; a wrong density can cross the right one at a few
# Rounding grows with the log joint, which is huge far out in a vague prior. Past the first of these
# errors, in nats, points near the posterior are sought; past the second, a point shows nothing.
_SHARP, _BLUNT = 1e-5, 1e-2
_MAX_SEARCH = 3000  # evaluations: a few seconds

type _Values = dict[str, NDArray]  # by value variable, on the unconstrained scale


class _Visit(NamedTuple):
    values: _Values
    joint: float
    claimed: float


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
    count = as_count("points", points, _MIN_POINTS)
    draw, evaluate = _compile(model)

    def visit(values: _Values) -> _Visit:
        joint, _, *point = evaluate(**values)
        named = {rv.name: value for rv, value in zip(model.free_RVs, point, strict=True)}
        return _Visit(values, float(joint), np.asarray(log_posterior(named), float).sum())

    with np.errstate(all="ignore"):
        visits = [visit(draw(seed)) for seed in rng.integers(2**31, size=count).tolist()]
        sharp = [v for v in visits if ROUNDING * abs(v.joint) < _SHARP and np.isfinite(v.claimed)]
        if len(sharp) < _MIN_POINTS and model.continuous_value_vars:
            visits += map(visit, _towards_the_peak(model, evaluate, visits))
        distinct = {b"".join(x.tobytes() for x in v.values.values()): v for v in visits}
        needed = _MIN_POINTS if model.continuous_value_vars else 2
        return _judge(list(distinct.values()), log_evidence, needed)


def _judge(visits: list[_Visit], log_evidence: float | None, needed: int) -> Validation:
    joint, claimed = np.array([(each.joint, each.claimed) for each in visits]).T
    anchor = np.argmax(np.where(np.isfinite(joint), joint, -np.inf))
    constant = joint[anchor] - claimed[anchor]
    expected = np.nan_to_num(joint - constant, nan=-np.inf)
    usable = np.isfinite(joint) & ~(np.isneginf(claimed) & (expected < _UNDERFLOW))
    if np.isnan(claimed[usable]).any():
        raise ValueError("log_posterior returned NaN at a point that the model allows")
    rounding = ROUNDING * (1 + np.abs(joint) + abs(joint[anchor]))
    found = [number_row(constant, j - c, r) for j, c, r in np.c_[joint, claimed, rounding][usable]]
    if not found:
        raise ValueError("the model's or the claimed density is zero at every point tried")
    if (np.isneginf(joint) & (claimed > claimed[anchor] + _NEGLIGIBLE)).any():
        found.append(Row(constant, -np.inf, 0.0, -np.inf))  # claimed where the model forbids it
    rows = {("log joint - log posterior", "worst point"): max(found, key=lambda row: abs(row.z))}
    notes = [f"the density is checked at {len(found)} points, and nowhere between them"]
    if log_evidence is not None:
        rows["log evidence", "constant"] = number_row(log_evidence, constant, rounding[anchor])
    telling = np.sort(rounding[usable & (rounding < _BLUNT)])
    if len(telling) < needed:
        problem = f"only {len(telling)} distinct points have a density that can be compared"
        return Validation.judge(rows, [problem], notes=notes)
    is_constant = all(abs(row.z) < 3 for row in found)
    if is_constant and log_evidence is None:
        notes.append(
            f"log evidence {constant:.10g}, if the claim is normalised: that is not checked"
        )
    return Validation.judge(
        rows,
        exact=Exact(log_evidence=constant, method="density identity") if is_constant else None,
        notes=notes,
        power=f"would catch an error of {4 * telling[needed - 1]:.1g} in the log density "
        f"at any of the {needed} most precise points",
    )


def _compile(model: pm.Model) -> tuple[Callable[[int], _Values], Callable]:
    """Return a draw from the prior (near the start where that is flat), and the model's density.

    The second gives the log joint without and with the Jacobian, then each free variable.
    """
    flat = {rv for rv in model.free_RVs if isinstance(rv.owner.op, pm.Flat | pm.HalfFlat)}
    strategy = {rv: "support_point" if rv in flat else "prior" for rv in model.free_RVs}
    outputs = [
        model.logp(jacobian=False),
        model.logp(),
        *model.replace_rvs_by_values(model.free_RVs),
    ]
    with pytensor.config.change_flags(mode="FAST_COMPILE"):  # too few points to repay compiling
        draw = make_initial_point_fn(model=model, overrides=strategy, jitter_rvs=flat)
        return draw, pm.compile(model.value_vars, outputs, on_unused_input="ignore")


def _towards_the_peak(model: pm.Model, evaluate: Callable, visits: list[_Visit]) -> list[_Values]:
    """Climb to a posterior peak, and return points at every scale between it and `visits`."""
    best = max(visits, key=lambda each: np.nan_to_num(each.joint, nan=-np.inf)).values
    names = [var.name for var in model.continuous_value_vars]
    start = DictToArrayBijection.map({name: best[name] for name in names})

    def values_at(x: NDArray) -> _Values:
        return DictToArrayBijection.rmap(start._replace(data=x), best)

    def depth(x: NDArray) -> float:
        value = -float(evaluate(**values_at(x))[1])
        return value if np.isfinite(value) else 1e100  # the line searches need finite numbers

    peak = optimize.minimize(depth, start.data, method="Powell", options={"maxfev": _MAX_SEARCH}).x
    ends = (DictToArrayBijection.map({name: v.values[name] for name in names}).data for v in visits)
    shares = np.geomspace(1e-10, 0.5, len(visits))
    return [values_at(peak + share * (end - peak)) for share, end in zip(shares, ends, strict=True)]
