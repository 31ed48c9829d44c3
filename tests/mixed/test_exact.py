"""The exact posterior of a mixed model, against outside values and brute force."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactbayes import models as m
from exactbayes.models.mixed.exact import leave_out, posterior
from tests.data import assert_matches, reference_cases, reference_data
from tests.mixed.brute_force import STATED, covariance_of, grouped, random_intercept_grid

fit = m.LinearRegression.from_formula
ERRORS = 5  # standard errors from five replicates: Student's t exceeds it once in 130


def assert_same_evidence(first, second, jacobian=0.0):
    allowed = 1e-9 + ERRORS * np.hypot(first.error, second.error)
    assert allowed < 0.02
    assert first.log_evidence == pytest.approx(second.log_evidence + jacobian, abs=allowed)


@reference_cases("mixed_evidence")
def test_reference_evidence_and_means(case):
    spec = case["spec"]
    prior = m.NormalPrior(0, spec["coefficient_sd"], m.HalfNormal(spec["noise_halfnormal_sd"]))
    groups = {"group_sd": m.HalfNormal(spec["group_halfnormal_sd"]), "group_eta": spec["lkj_eta"]}
    exact = fit(spec["formula"], reference_data(case), prior, **groups).exact()
    assert_matches(case, {"log_evidence": exact.log_evidence})
    assert exact.error < 1e-3
    assert exact.mean.to_dict() == pytest.approx(case["notes"]["posterior_mean"], rel=1e-4)


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.parametrize("group_effects", [True, False], ids=["ordinary", "sd near zero"])
def test_evidence_and_marginals_against_a_grid(known, group_effects):
    data = grouped()
    if not group_effects:
        data["y"] -= data.groupby("g").y.transform("mean")
    settings = STATED | ({"prior": m.NormalPrior(1, 4), "noise_sd": "se"} if known else {})
    exact = fit("y ~ x + (1 | g)", data, **settings).exact()
    evidence, sd, effect = random_intercept_grid(data, data.se.to_numpy() if known else None)
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-4)
    assert exact.marginals["sd_g[Intercept]"].mean() == pytest.approx(sd, abs=1e-3)
    assert exact.marginals["effect_g[0, Intercept]"].mean() == pytest.approx(effect, abs=1e-3)
    assert exact.effects()["mean"].iloc[0] == pytest.approx(effect, abs=1e-3)
    assert ("sigma" in exact.summary().index) != known


def test_the_likelihood_of_correlated_crossed_and_nested_terms_is_the_dense_one():
    data = grouped(60)
    model = fit("y ~ x + (x + t | g) + (x || h) + (1 | g:f)", data, **STATED)
    X, scales = model.design.matrix, model._mixed_posterior
    points = np.random.default_rng(0).normal(0, 0.5, (3, 10))
    sigma, _, roots = scales.settings(points)
    for k, found in enumerate(scales.log_likelihood(points)):
        V = 16 * X @ X.T + sigma[k] ** 2 * np.eye(60)
        for term, root in zip(model.design.groups, roots, strict=True):
            V += covariance_of(term.codes, term.matrix, root[k])
        assert found == pytest.approx(stats.multivariate_normal(X.sum(1), V).logpdf(data.y))


PRIORS = [
    None,
    m.NormalPrior(1, 4, noise_sd=0.8),
    m.NormalPrior(1, 4, noise_variance=m.InverseGamma(2, 3)),
    m.NormalInverseGamma([1, 0], [[2, 0.5], [0.5, 1]], 2, 3),
    m.GPrior(),
    m.JZSPrior(),
]


@pytest.mark.parametrize("prior", PRIORS, ids=lambda prior: type(prior).__name__)
def test_without_its_group_term_the_model_is_the_linear_one(prior):
    data = grouped()
    model, plain = fit("y ~ x + (1 | g)", data, prior), fit("y ~ x", data, prior)
    expected = model.exact().log_evidence - plain.exact().log_evidence
    assert model.term_log_bf10("(1|g)") == pytest.approx(expected, abs=2e-4)
    if not isinstance(prior, m.NormalInverseGamma):  # whose settings are for two columns
        smaller = fit("y ~ 1 + (1 | g)", data, prior)
        expected = model.exact().log_evidence - smaller.exact().log_evidence
        assert model.term_log_bf10("x") == pytest.approx(expected, abs=1e-3)


def test_one_known_noise_sd_is_the_linear_model_with_known_noise():
    by_row = fit("y ~ x", grouped(), m.NormalPrior(1, 4), noise_sd=0.8).exact()
    plain = fit("y ~ x", grouped(), m.NormalPrior(1, 4, 0.8)).exact()
    assert_same_evidence(by_row, plain)
    pd.testing.assert_frame_equal(by_row.summary(), plain.summary())
    pd.testing.assert_frame_equal(by_row.loo().table(), plain.loo().table())
    pd.testing.assert_frame_equal(by_row.predict({"x": [1, 5]}), plain.predict({"x": [1, 5]}))


def test_a_meta_analysis_tests_its_effect_against_zero():
    data = grouped(8).assign(g=range(8))
    model = fit("y ~ 1 + (1 | g)", data, noise_sd="se")
    spread = np.sqrt(np.mean(data.y**2) + 1 / np.mean(data.se**-2))
    settings = {"noise_sd": "se", "group_sd": model.group_priors[0].sd[0]}
    stated = fit("y ~ 1 + (1 | g)", data, m.NormalPrior(0, spread), **settings)
    at_zero = stated.exact().marginals["beta[Intercept]"].pdf(0)
    savage_dickey = stats.norm.logpdf(0, scale=spread) - np.log(at_zero)
    assert model.term_log_bf10("Intercept") == pytest.approx(savage_dickey, abs=1e-4)


def test_no_unit_origin_label_or_row_order_changes_a_default_evidence():
    data = grouped(60)
    moved = data.sample(frac=1, random_state=0).assign(
        y=lambda d: 1e6 - 1e3 * d.y,
        x=lambda d: 1.7e9 + 86400 * d.x,
        g=lambda d: 9 - d.g,
        f=lambda d: d.f.replace("a", "z"),
    )
    for formula in "y ~ x + (x | g)", "y ~ f + (f | g)":
        exact, other = fit(formula, data).exact(), fit(formula, moved).exact()
        assert_same_evidence(exact, other, 60 * np.log(1e3))


@pytest.mark.parametrize("level", [2, 99], ids=["known group", "new group"])
def test_a_predictive_density_is_a_ratio_of_evidences(level):
    data, formula = grouped(), "y ~ x + offset(t) + (x | g)"
    new = pd.DataFrame({"y": [4.0], "x": 3.0, "t": 0.7, "g": level})
    before = fit(formula, data, **STATED).exact()
    after = fit(formula, pd.concat([data, new], ignore_index=True), **STATED).exact()
    found = np.log(before.predictive(new).observed.pdf(4.0))
    assert found == pytest.approx([after.log_evidence - before.log_evidence], abs=2e-3)


@pytest.mark.parametrize("by", [None, "g", "h"])
def test_leaving_out_is_a_ratio_of_evidences(by):
    data, formula = grouped(48), "y ~ x + (1 | g) + (1 | h)"
    data.loc[0, "y"] += 4 * (by is None)
    exact = fit(formula, data, **STATED).exact()
    table = exact.loo(by).table()
    for label in (0, 1):
        left = data.index == label if by is None else data[by] == label
        without = fit(formula, data[~left], **STATED).exact()
        expected = exact.log_evidence - without.log_evidence
        assert table.log_density.iloc[label] == pytest.approx(expected, abs=2e-3)
        predicted = without.predict(data[left])
        assert table["mean"].iloc[label] == pytest.approx(predicted["mean"].mean(), abs=2e-3)
        if by is None:
            assert table.sd.iloc[label] == pytest.approx(predicted.sd_observed.item(), rel=2e-3)


def test_groups_left_out_by_algebra_and_by_refitting_agree(monkeypatch):
    settings = {"prior": m.NormalPrior(1, 4, 0.8), "group_sd": m.LogNormal(0, 0.03)}
    exact = fit("y ~ x + (1 | g) + (1 | h)", grouped(), **settings).exact()
    monkeypatch.setattr(leave_out, "_LEAST_EFFICIENCY", 0.0)
    by_algebra = [exact.loo(by) for by in "gh"]
    monkeypatch.setattr(leave_out, "_LARGEST_BLOCK", 0)
    for by, expected in zip("gh", by_algebra, strict=True):
        found = exact.loo(by)
        pd.testing.assert_frame_equal(found.table(), expected.table(), atol=1e-4)
        assert found.p == pytest.approx(expected.p, abs=1e-3)


def test_draws_follow_the_marginals_and_results_pickle():
    exact = pickle.loads(pickle.dumps(fit("y ~ x + (x | g)", grouped()).exact()))
    draws = exact.joint_draws(2000, np.random.default_rng(0))
    checked = {
        "beta[x]": draws["beta"][:, 1],
        "sigma": draws["sigma"],
        "sd_g[Intercept]": draws["sd_g"][:, 0],
        "corr_g[Intercept, x]": draws["corr_g"][:, 0],
        "effect_g[3, x]": draws["effect_g"][:, 3, 1],
    }
    for label, values in checked.items():  # one false alarm in 2,000
        assert stats.kstest(values, exact.marginals[label].cdf).pvalue > 1e-4, label
    assert stats.kstest(1.2 * draws["sigma"], exact.marginals["sigma"].cdf).pvalue < 1e-4


def test_a_surrogate_gives_the_answer_of_direct_integration(monkeypatch):
    direct = fit("y ~ x + (1 | g) + (1 | h)", grouped(120)).exact()
    monkeypatch.setattr(posterior, "_COSTLY", 0.0)
    fitted = fit("y ~ x + (1 | g) + (1 | h)", grouped(120)).exact()
    assert (direct.method, fitted.method) == ("quadrature", "importance sampling")
    assert_same_evidence(direct, fitted)
    table = direct.summary()
    assert (fitted.summary() - table).div(table.sd, axis=0).abs().max(axis=None) < 0.05


def test_a_stated_prior_far_from_the_data_costs_no_digits():
    data, settings = grouped(), {"group_sd": m.HalfNormal(1.5)}
    near = fit("y ~ 1 + (1 | g)", data, m.NormalPrior(0, 1e12, 0.7), **settings).exact()
    data["y"] += 1e9
    far = fit("y ~ 1 + (1 | g)", data, m.NormalPrior(0, 1e12, 0.7), **settings).exact()
    assert far.log_evidence == pytest.approx(near.log_evidence, abs=1e-4)
