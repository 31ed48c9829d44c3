"""Hold NUTS and SMC, or draws made elsewhere, against an exact or claimed answer."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial

import numpy as np
import pymc as pm
import xarray as xr
from threadpoolctl import threadpool_limits

from exactbayes.inference.built_model import BuiltModel
from exactbayes.inference.checks.dependence import MAX_CROSS_TABULATED, dependence_rows
from exactbayes.inference.checks.joint_sample import joint_sample
from exactbayes.inference.checks.marginal_checks import Reference, two_sample_row
from exactbayes.inference.checks.same_density import check_exact
from exactbayes.inference.checks.sampler_runs import SamplerRuns, attempt
from exactbayes.inference.checks.verdict import Findings, Rows, Validation, under
from exactbayes.inference.checks.z_scores import ROUNDING, number_row
from exactbayes.inference.marginal_likelihood import Evidence, ImproperPriorError
from exactbayes.inference.nuts.convergence import MIN_ESS, convergence_problems, count_divergences
from exactbayes.inference.trace import labelled_draws
from exactbayes.models.core.answer import listed
from exactbayes.models.core.checks import as_generator, check_known
from exactbayes.models.core.protocol import HasHypotheses, Model, SamplingForm
from exactbayes.models.core.result import Exact
from exactbayes.models.core.types import Draws, Seed

MAX_EVIDENCE_ERROR = 0.1  # nats; with more, agreement would say little
_MAX_EXACT_ENTRIES = 10_000_000  # 80 MB of exact joint draws
_OWN_DRAWS = 4000  # held against the marginals: the size at which false alarms are counted


def validate(
    model: Model | pm.Model,
    exact: Exact | None = None,
    idata: xr.DataTree | None = None,
    *,
    draws: int | None = None,
    seed: Seed = None,
) -> Validation:
    """Compare sampled marginals, their dependence and the log evidence with exact values.

    The samplers run on faster forms of a family's ``to_pymc()``, so the density of each form is
    compared with it too. If one differs, nothing is sampled.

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
    answer = _answer_to_check(model, exact)
    use_smc = exact is not None or idata is None
    nuts, smc = bool(answer.marginals) and idata is None, answer.log_evidence is not None
    smc &= use_smc or not answer.marginals
    test = use_smc and isinstance(model, HasHypotheses) and hasattr(answer, "log_bf10")
    runs = SamplerRuns(BuiltModel(model), rng, nuts=nuts, smc=smc, test=test)
    if nuts and not runs.refuted:
        runs.run_nuts(list(answer.marginals), draws)
    if smc and not runs.refuted:
        try:
            runs.run_smc()
        except ImproperPriorError:
            if not answer.marginals or (exact is not None and exact.arbitrary_constant is None):
                raise
    if not runs.refuted:
        runs.run_hypotheses()
    return Validation.judge(
        **hold_against(answer, runs, idata, rng)._asdict(),
        exact=answer,
        idata=runs.idata if idata is None else idata,
        evidence=runs.evidence,
        seed=None if isinstance(seed, np.random.Generator) else seed,
    )


def hold_against(
    exact: Exact, runs: SamplerRuns, given: xr.DataTree | None, rng: np.random.Generator
) -> Findings:
    """Compare `exact` with all that the samplers found, and with any draws `given` for NUTS's."""
    if runs.refuted:
        return runs.densities._replace(notes=["nothing was sampled: a form states another model"])
    parts = []
    if exact.marginals and given is not None:
        parts.append(_check_draws(exact, given, "given", None, rng))
    elif runs.idata is not None:
        form = runs.model.form if runs.model.is_family else None
        parts.append(_check_draws(exact, runs.idata, "sampled", form, rng))
    if runs.evidence is not None and exact.log_evidence is not None:
        parts.append(_check_log_ratio("log evidence", exact.log_evidence, exact, runs.evidence))
    if runs.hypotheses and hasattr(exact, "log_bf10"):
        null, alternative = runs.hypotheses
        parts.append(_check_log_ratio("log BF10", exact.log_bf10, exact, alternative, null))
    parts.append(runs.densities)
    if runs.posterior_points and not runs.subset:
        check = partial(check_exact, runs.textbook, exact, runs.posterior_points, rng)
        parts.append(attempt("exact posterior", check))
    return Findings.join([*parts, Findings({}, notes=list(_not_run(exact, runs)))])


def _not_run(exact: Exact, runs: SamplerRuns) -> Iterator[str]:
    is_test = hasattr(exact, "log_bf10")
    if runs.densities.rows and runs.subset:
        yield f"the form that was sampled is held against to_pymc() on {runs.subset.which}"
    if not exact.marginals:
        yield "the posterior is not checked: no marginal is claimed"
    if exact.log_evidence is None:
        yield "the log evidence is not checked: none is claimed"
    elif not runs.smc:
        skipped = "the log evidence and BF10 are" if is_test else "the log evidence is"
        yield f"{skipped} not checked: with idata, SMC runs only if exact is given too"
        return
    elif runs.evidence is None:
        yield "the log evidence is not checked by SMC, which needs a proper prior"
    if is_test and not runs.hypotheses:
        yield "log BF10 is not checked: the model does not state its two hypotheses"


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


def _check_draws(
    exact: Exact,
    idata: xr.DataTree,
    source: str,
    form: SamplingForm | None,
    rng: np.random.Generator,
) -> Findings:
    sampled = labelled_draws(idata)
    draws = {name: sampled[name].astype(float) for name in exact.marginals if name in sampled}
    if not draws:
        check_known("quantity", next(iter(exact.marginals)), sampled)
    rows: Rows = {}
    references = {}
    for name, values in draws.items():
        own = "algebra" if form and name.partition("[")[0] in form.by_algebra else source
        references[name] = Reference(name, exact.marginals[name], exact.effective_draws, own)
        rows |= under(name, references[name].rows(values))
    rows |= _worst_cdf("worst cdf", references, draws)
    rows = {key: row._replace(source=references[key[0]].source) for key, row in rows.items()}
    joint, others = joint_sample(exact, _MAX_EXACT_ENTRIES, rng)
    joint = {name: x for name, x in joint.items() if name in draws}
    # In another model than the family's, a helper variable's name may mean something else.
    others = {name: x for name, x in others.items() if form and name in idata.posterior}
    varying = {name: x for name, x in joint.items() if not references[name].is_constant}
    with threadpool_limits(1):  # on a busy machine, waiting for BLAS threads takes seconds
        pairs, n_pair_tests = dependence_rows(references, draws, varying)
    # The pairs are compared on standardised scores, which hide a wrong spread in the joint draws.
    own_draws = {name: x[None, :_OWN_DRAWS] for name, x in varying.items()}
    own_rows = _worst_cdf("worst cdf of exact draws", references, own_draws)
    for name, x in others.items():
        row = two_sample_row(idata.posterior[name].to_numpy(), x, exact.effective_draws)
        own_rows[name, "worst cdf of exact draws"] = row
    for name, reference in references.items():
        if (name, "sd") not in rows:  # an indicator, or tails too heavy for draws to check moments
            own_rows |= under(name, reference.quantile_sum_rows())
    rows |= {key: row._replace(source="exact") for key, row in _worst(own_rows).items()}
    problems = convergence_problems(draws, count_divergences(idata))
    if exact.effective_draws < MIN_ESS:
        problems.append(f"the exact marginals are worth only {exact.effective_draws:.0f} draws")
    untrusted = [*rows, *pairs] if problems else []
    if missing := [name for name in exact.marginals if name not in sampled]:
        problems.append(f"idata has no draws of {listed(missing)}")
    unlisted = len(draws) - 1 + max(len(varying) + len(others) - 1, 0) + n_pair_tests - len(pairs)
    left = [name for name in sampled if name.partition("[")[0] not in others]
    notes = list(_left_unchecked(exact, idata, left, rows, joint))
    return Findings(rows | pairs, problems, untrusted, unlisted, notes)


def _worst_cdf(statistic: str, references: Mapping[str, Reference], draws: Draws) -> Rows:
    """Return the row of the quantity whose distribution function is farthest off, if any."""
    return _worst({(name, statistic): references[name].shape_row(x) for name, x in draws.items()})


def _worst(rows: Rows) -> Rows:
    return dict(sorted(rows.items(), key=lambda item: -abs(item[1].z))[:1])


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
    if len(joint) > MAX_CROSS_TABULATED:
        yield (
            f"dependence other than correlation is checked among only {MAX_CROSS_TABULATED} "
            f"of the {len(joint)} quantities"
        )
    if "diverging" not in idata.children.get("sample_stats", ()):
        yield "divergences are not checked: the draws come with no record of them"


def _check_log_ratio(
    quantity: str, value: float, exact: Exact, above: Evidence, below: Evidence | None = None
) -> Findings:
    """Hold a log evidence, or the difference of two, against `value`."""
    estimates = [above] if below is None else [above, below]
    found = above.log_evidence - (0.0 if below is None else below.log_evidence)
    error = float(np.linalg.norm([exact.error, *(each.standard_error for each in estimates)]))
    problems = [f"SMC is unreliable: {each.reason}" for each in estimates if not each.reliable]
    if not problems and error > MAX_EVIDENCE_ERROR:
        problems = [f"the error of the {quantity}, {error:.2g}, is above {MAX_EVIDENCE_ERROR}"]
    # A log near zero is still the sum of terms of order one, and is rounded like them.
    row = number_row(value, found, float(np.hypot(error, ROUNDING)))._replace(source="sampled")
    rows = {(quantity, "SMC"): row}
    return Findings(rows, problems, list(rows) if problems else [])
