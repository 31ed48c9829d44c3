"""The reference with group terms, against outside values and against weighted prior draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from exactbayes import models as m
from exactbayes.models.glm.exact import group_integral
from tests.data import assert_matches, example, reference_cases, reference_data

CBPP = "cbind(incidence, size - incidence) ~ C(period) + (1 | herd)"
Z_MAX = 4.9  # a false alarm in a million checks; this file makes about a hundred
DRAWS = 200_000
SMALL = pd.DataFrame(
    {
        "y": [0, 0, 1, 3, 2, 1, 0],
        "x": [-1.0, 0.5, 0.0, 1.5, 1.0, -0.5, 1.0],
        "g": list("aabbbcc"),
        "o": [0.0, 0.3, -0.2, 0.0, 0.1, 0.0, -0.4],
        "w": [1, 2, 1, 1, 0, 1, 1],
    }
)
PRIORS = {"prior": m.NormalPrior(0.1, 0.8), "group_sd": m.HalfNormal(1.2), "weights": "w"}
LAWS = {
    "logit": lambda eta, cv: stats.binom(3, special.expit(eta)),
    "probit": lambda eta, cv: stats.binom(3, special.ndtr(eta)),
    "poisson": lambda eta, cv: stats.poisson(np.exp(eta)),
    "negative binomial": lambda eta, cv: stats.nbinom(cv**-2, 1 / (1 + cv**2 * np.exp(eta))),
}


def small_model(law, term, **options):
    right, options = f"~ x + offset(o) + {term}", PRIORS | options
    if law in ("logit", "probit"):
        formula = f"cbind(y, 3 - y) {right}"
        return m.LogisticRegression.from_formula(formula, SMALL, link=law, **options)
    family = m.PoissonRegression if law == "poisson" else m.NegativeBinomialRegression
    return family.from_formula(f"y {right}", SMALL, **options)


def weighted_prior_draws(law, term):
    """Return draws by label, with a fourth group that has no data, and their likelihoods."""
    rng = np.random.default_rng(0)
    beta, cv = rng.normal(0.1, 0.8, (2, DRAWS)), rng.exponential(size=DRAWS)
    sd = np.abs(rng.normal(0, 1.2, (2, DRAWS))) * [[1], ["x" in term]]
    corr = (2 * rng.beta(2, 2, DRAWS) - 1) * (term == "(x | g)")
    first, second = rng.standard_normal((2, 4, DRAWS))
    effects = np.array([sd[0] * first, sd[1] * (corr * first + np.sqrt(1 - corr**2) * second)])
    own = (beta[:, None] + effects)[:, pd.factorize(SMALL.g)[0]]
    y, x, offset = (SMALL[[name]].to_numpy() for name in "yxo")
    logs = LAWS[law](offset + own[0] + x * own[1], cv).logpmf(y)
    draws = {
        "beta[Intercept]": beta[0],
        "beta[x]": beta[1],
        "sd_g[Intercept]": sd[0],
        "sd_g[x]": sd[1],
        "corr_g[Intercept, x]": corr,
        "rate_cv": cv,
    }
    for j, column in enumerate(["Intercept", "x"]):
        draws |= {f"effect_g[{g}, {column}]": effects[j, i] for i, g in enumerate("abcd")}
    return draws, np.exp(logs.repeat(SMALL.w, axis=0).sum(axis=0))


def z_score(values, weights, claimed, effective_draws):
    weights = weights / weights.sum()
    squares = (values - weights @ values) ** 2
    return (weights @ values - claimed) / np.sqrt(
        (weights**2 + weights / effective_draws) @ squares
    )


@pytest.mark.parametrize(
    ("law", "term"),
    [
        ("logit", "(x | g)"),
        ("probit", "(1 | g)"),
        ("poisson", "(x || g)"),
        ("negative binomial", "(1 | g)"),
    ],
)
def test_evidence_marginals_and_predictions_match_weighted_prior_draws(law, term):
    exact, (draws, weights) = small_model(law, term).exact(), weighted_prior_draws(law, term)
    noise = np.hypot(weights.std() / weights.mean() / np.sqrt(DRAWS), exact.error)
    assert noise < 0.025
    assert abs(np.log(weights.mean()) - exact.log_evidence) < Z_MAX * noise

    def check(values, claimed):
        assert abs(z_score(values, weights, claimed, exact.effective_draws)) < Z_MAX

    joint = exact.draw(1000, seed=1).posterior
    for label, marginal in exact.marginals.items():
        check(draws[label], marginal.mean())
        check(draws[label] < marginal.ppf(0.9), 0.9)
    drawn = joint["effect_g"].values[..., 1, 0] * joint["beta"].values[..., 0]
    product = draws["effect_g[b, Intercept]"] * draws["beta[Intercept]"]
    assert abs(z_score(product, weights, drawn.mean(), drawn.size)) < Z_MAX
    predictive = exact.predictive(pd.DataFrame({"x": 0.7, "o": 0.2, "g": ["b", "d"]}))
    for row, g in enumerate("bd"):
        eta = 0.2 + draws["beta[Intercept]"] + draws[f"effect_g[{g}, Intercept]"]
        law_there = LAWS[law](
            eta + 0.7 * (draws["beta[x]"] + draws[f"effect_g[{g}, x]"]), draws["rate_cv"]
        )
        if law in ("logit", "probit"):
            check(law_there.mean() / 3, predictive.latent.mean()[row])
        else:
            check(law_there.mean() < predictive.latent.ppf(0.8)[row], 0.8)
            check(law_there.cdf(1), predictive.observed.cdf(1)[row])
    # The checks could fail: a mean that is out by a fifth of an sd does.
    sd = exact.marginals["sd_g[Intercept]"]
    planted = sd.mean() + sd.std() / 5
    assert abs(z_score(draws["sd_g[Intercept]"], weights, planted, exact.effective_draws)) > Z_MAX


@reference_cases("glm_evidence")
def test_the_outside_evidence(case):
    spec = case["spec"]
    if "|" not in spec["formula"]:
        pytest.skip("no group term")
    prior, sd = m.NormalPrior(0, spec["coefficient_sd"]), m.HalfNormal(spec["group_halfnormal_sd"])
    model = m.LogisticRegression.from_formula(
        spec["formula"], reference_data(case), prior, group_sd=sd
    )
    assert_matches(case, {"log_evidence": model.exact().log_evidence})


@cache
def cbpp():
    prior = m.NormalPrior(0, 3)
    return m.LogisticRegression.from_formula(CBPP, example("cbpp"), prior, group_sd=m.HalfNormal(1))


def test_the_error_includes_the_inner_rule_where_groups_have_one_outcome_only():
    # With an sd of 8, each integrand is a normal cut off by a cliff: a few nodes are far out.
    patterns, counts = np.array([[0, 0], [0, 1], [1, 1]]), np.array([30, 6, 24])
    data = pd.DataFrame({"y": patterns.repeat(counts, axis=0).ravel(), "g": np.arange(120) // 2})
    settings = {"prior": m.NormalPrior(0, 2), "group_sd": m.LogNormal(2, 0.3)}
    exact = m.LogisticRegression.from_formula("y ~ (1 | g)", data, **settings).exact()
    z, fine = np.linspace(-6, 6, 41), np.linspace(-7, 7, 1001)
    p = special.expit(2 * z[:, None, None] + np.exp(2 + 0.3 * z)[:, None] * fine)
    each = np.array([(1 - p) ** 2, p * (1 - p), p**2]) @ special.softmax(-(fine**2) / 2)
    mass = special.softmax(-(z**2) / 2)
    truth = np.log(mass @ np.exp(np.tensordot(counts, np.log(each), 1)) @ mass)
    assert abs(exact.log_evidence - truth) < Z_MAX * exact.error < 0.01


def test_the_polynomial_for_many_groups_gives_the_answer_of_the_rule_itself(monkeypatch):
    rng, g = np.random.default_rng(0), np.arange(400) // 4
    x = rng.standard_normal(400)
    data = pd.DataFrame(
        {"y": rng.poisson(np.exp(x / 2 + rng.normal(1, 0.6, 100)[g])), "x": x, "g": g}
    )
    model, fits = m.PoissonRegression.from_formula("y ~ x + (1 | g)", data), []
    polynomial = group_integral._polynomial
    monkeypatch.setattr(group_integral, "_polynomial", lambda *a: fits.append(polynomial(*a)))
    direct = model.exact()
    assert fits[0] is not None
    monkeypatch.undo()
    fitted = model.exact()
    assert abs(fitted.log_evidence - direct.log_evidence) < Z_MAX * np.hypot(
        fitted.error, direct.error
    )
    ours, theirs = fitted.summary(), direct.summary()
    allowed = Z_MAX * theirs["sd"] / np.sqrt(direct.effective_draws)
    assert (abs(ours["mean"] - theirs["mean"]) < allowed).all()


def test_bayes_factors_are_ratios_of_the_evidences_of_the_smaller_formulas():
    whole, data = cbpp().exact().log_evidence, example("cbpp")
    plain = m.LogisticRegression.from_formula(CBPP.split(" + ")[0], data, m.NormalPrior(0, 3))
    assert cbpp().term_log_bf10("(1|herd)") == pytest.approx(whole - plain.exact().log_evidence)
    flat = m.LogisticRegression.from_formula(
        CBPP.replace("C(period)", "1"), data, m.NormalPrior(0, 3), group_sd=m.HalfNormal(1)
    )
    # Four integrals, each with a 99% bound of 0.005.
    expected = whole - flat.exact().log_evidence
    assert cbpp().term_log_bf10("C(period)") == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("term", ["(1 | g) + (1 | y)", "(x + o | g)"])
def test_a_structure_that_is_no_product_of_small_integrals_is_left_to_the_samplers(term):
    data = pd.concat([SMALL, SMALL.assign(x=SMALL.x**2, o=-SMALL.o, g=list("abcabca"))])
    model = m.PoissonRegression.from_formula(f"w ~ x + {term}", data)
    for method in model.exact, model.mle:
        with pytest.raises(ValueError, match=r"cannot vouch .* sample\(model\)"):
            method()
