"""Hold NUTS and SMC, or draws made elsewhere, against an exact or claimed answer."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from exactbayes.inference.checks.dependence import (
    LATTICE_DRAWS,
    MAX_CROSS_TABULATED,
    dependence_rows,
)
from exactbayes.inference.checks.marginal_checks import Reference
from exactbayes.inference.checks.verdict import Rows, Validation, listed, under
from exactbayes.inference.checks.z_scores import number_row
from exactbayes.inference.marginal_likelihood import Evidence, ImproperPriorError, evidence
from exactbayes.inference.nuts.convergence import MIN_ESS, convergence_problems, count_divergences
from exactbayes.inference.nuts.sampler import sample
from exactbayes.inference.results.tabulated import joint_sample
from exactbayes.inference.trace import labelled_draws
from exactbayes.models.core.checks import as_generator, check_known
from exactbayes.models.core.exact import Exact
from exactbayes.models.core.protocol import HasHypotheses, Model, Seed

MAX_EVIDENCE_ERROR = 0.1  # nats; with more, agreement would say little
_DRAWS_TO_TRY = (1000, 4000)  # in each chain; most models need no more than the first
_MAX_EXACT_ENTRIES = 10_000_000  # 80 MB of exact joint draws


class _Part(NamedTuple):
    """Rows from one source, whatever makes that source untrustworthy, and what it left out."""

    rows: Rows
    problems: list[str]
    unlisted_tests: int = 0
    notes: tuple[str, ...] = ()


def validate(
    model: Model | pm.Model,
    exact: Exact | None = None,
    idata: xr.DataTree | None = None,
    *,
    draws: int | None = None,
    seed: Seed = None,
) -> Validation:
    """Compare sampled marginals, their dependence and the log evidence with exact values.

    Parameters
    ----------
    model
        One of the library's models, or a ``pm.Model`` together with `exact`.
    exact
        The answer to check; the model's own by default.
    idata
        Draws made elsewhere, checked in place of NUTS. The evidence is then checked only if
        `exact` is given too.
    draws
        Draws in each of four chains. By default 1000, and 4000 if those are too few.
    """
    seed = int(np.random.default_rng().integers(2**31)) if seed is None else seed
    rng = as_generator(seed)
    is_claim, check_evidence = exact is not None, exact is not None or idata is None
    exact = _answer_to_check(model, exact)
    parts, notes, estimate = [], [], None
    if exact.marginals and idata is None:
        idata, part = _sample_and_check(model, exact, draws, rng)
        parts.append(part)
    elif exact.marginals and idata is not None:
        parts.append(_check_draws(exact, idata, rng))
    else:
        notes.append("the posterior is not checked: no marginal is claimed")
    if exact.log_evidence is None:
        notes.append("the log evidence is not checked: none is claimed")
    elif parts and not check_evidence:
        skipped = (
            "the log evidence and BF10 are" if hasattr(exact, "log_bf10") else "the log evidence is"
        )
        notes.append(f"{skipped} not checked: with idata, SMC runs only if exact is given too")
    else:
        try:
            estimate = evidence(model, seed=rng)
        except ImproperPriorError:
            if not parts or (is_claim and exact.arbitrary_constant is None):
                raise
            notes.append("the log evidence is not checked: SMC needs a proper prior")
        else:
            parts.append(_check_log_ratio("log evidence", exact.log_evidence, exact, estimate))
    if check_evidence and isinstance(model, HasHypotheses) and hasattr(exact, "log_bf10"):
        null, alternative = (evidence(each, seed=rng) for each in model.hypotheses())
        parts.append(_check_log_ratio("log BF10", exact.log_bf10, exact, alternative, null))
    elif check_evidence and hasattr(exact, "log_bf10"):
        notes.append("log BF10 is not checked: the model does not state its two hypotheses")
    return Validation.judge(
        {key: row for part in parts for key, row in part.rows.items()},
        [problem for part in parts for problem in part.problems] + _unsampled(exact, idata),
        untrusted=[key for part in parts if part.problems for key in part.rows],
        unlisted_tests=sum(part.unlisted_tests for part in parts),
        notes=[note for part in parts for note in part.notes] + notes,
        exact=exact,
        idata=idata,
        evidence=estimate,
        seed=None if isinstance(seed, np.random.Generator) else seed,
    )


def _answer_to_check(model: Model | pm.Model, exact: Exact | None) -> Exact:
    if exact is None:
        if not isinstance(model, Model):
            raise ValueError("exact is needed: a plain PyMC model has no exact answer of its own")
        return model.exact()
    if not isinstance(exact, Exact):
        raise ValueError(f"exact must be an Exact, not a {type(exact).__name__}")
    if not exact.marginals and exact.log_evidence is None:
        raise ValueError("exact claims nothing: give it marginals, a log_evidence or both")
    return exact


def _sample_and_check(
    model: Model | pm.Model, exact: Exact, draws: int | None, rng: np.random.Generator
) -> tuple[xr.DataTree, _Part]:
    # Whether to run longer depends on the diagnostics alone, never on the exact answer.
    for count in _DRAWS_TO_TRY if draws is None else (draws,):
        idata = sample(model, draws=count, seed=rng, compute_convergence_checks=False)
        sampled = labelled_draws(idata)
        for name in exact.marginals:
            check_known("quantity", name, sampled)
        part = _check_draws(exact, idata, rng)
        if not part.problems or count_divergences(idata):
            break
    return idata, part


def _check_draws(exact: Exact, idata: xr.DataTree, rng: np.random.Generator) -> _Part:
    sampled = labelled_draws(idata)
    draws = {name: sampled[name].astype(float) for name in exact.marginals if name in sampled}
    if not draws:
        check_known("quantity", next(iter(exact.marginals)), sampled)
    references = {n: Reference(n, exact.marginals[n], exact.effective_draws) for n in draws}
    rows: Rows = {}
    for name, values in draws.items():
        rows |= under(name, references[name].rows(values))
    shapes = {name: references[name].shape_row(values) for name, values in draws.items()}
    worst = max(shapes, key=lambda name: abs(shapes[name].z))
    rows[worst, "worst cdf"] = shapes[worst]
    joint = {n: x for n, x in joint_sample(exact, _MAX_EXACT_ENTRIES, rng).items() if n in draws}
    pairs, n_pair_tests = dependence_rows(references, draws, joint, exact.method == "quadrature")
    problems = convergence_problems(draws, count_divergences(idata))
    if exact.effective_draws < MIN_ESS:
        problems.append(f"the exact marginals are worth only {exact.effective_draws:.0f} draws")
    unlisted = len(shapes) - 1 + n_pair_tests - len(pairs)
    notes = tuple(_left_unchecked(exact, idata, sampled, rows, joint))
    return _Part(rows | pairs, problems, unlisted, notes)


def _left_unchecked(
    exact: Exact, idata: xr.DataTree, sampled: Collection[str], rows: Rows, joint: Collection[str]
) -> Iterator[str]:
    """Say what the check of the draws has passed over."""
    checked = [name for name in exact.marginals if name in sampled]
    unclaimed = [name for name in sampled if name not in exact.marginals]
    if exact.method != "claimed":  # a family leaves out the repeated half of a symmetric matrix
        variables = dict.fromkeys(name.partition("[")[0] for name in unclaimed)
        unclaimed = [v for v in variables if not any(n.startswith(f"{v}[") for n in checked)]
    if unclaimed:
        yield f"not checked, having no exact marginal: {listed(unclaimed)}"
    if heavy := [n for n in checked if (n, "score mean") in rows and (n, "mean") not in rows]:
        yield f"heavy tails: normal scores stand in for the mean and sd of {listed(heavy)}"
    if len(checked) > 1 and (alone := [name for name in checked if name not in joint]):
        yield f"dependence is not checked: exact has no joint draws of {listed(alone)}"
    if exact.method == "quadrature" and len(joint) > 1:
        yield (
            "between continuous quantities, dependence other than correlation is checked only "
            f"as well as {LATTICE_DRAWS} exact draws would allow"
        )
    if len(joint) > MAX_CROSS_TABULATED:
        yield (
            f"dependence other than correlation is checked among only {MAX_CROSS_TABULATED} "
            f"of the {len(joint)} quantities"
        )
    if "diverging" not in idata.children.get("sample_stats", ()):
        yield "divergences are not checked: the draws come with no record of them"


def _check_log_ratio(
    quantity: str, value: float, exact: Exact, above: Evidence, below: Evidence | None = None
) -> _Part:
    """Hold a log evidence, or the difference of two, against `value`."""
    estimates = [above] if below is None else [above, below]
    found = above.log_evidence - (0.0 if below is None else below.log_evidence)
    error = float(np.linalg.norm([exact.error, *(each.standard_error for each in estimates)]))
    problems = [f"SMC is unreliable: {each.reason}" for each in estimates if not each.reliable]
    if not problems and error > MAX_EVIDENCE_ERROR:
        problems = [f"the error of the {quantity}, {error:.2g}, is above {MAX_EVIDENCE_ERROR}"]
    # A log near zero is still the sum of terms of order one, and is rounded like them.
    error = float(np.hypot(error, 1e-9))
    return _Part({(quantity, "SMC"): number_row(value, found, error)}, problems)


def _unsampled(exact: Exact, idata: xr.DataTree | None) -> list[str]:
    sampled = labelled_draws(idata) if idata is not None and exact.marginals else {}
    missing = [name for name in exact.marginals if name not in sampled]
    return [f"idata has no draws of {listed(missing)}"] if missing else []
