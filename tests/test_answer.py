"""The answer is one record, whatever the family and the medium."""

import html
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactbayes import models as m
from exactbayes.inference import Validation, load, save
from exactbayes.inference.checks.z_scores import Row
from exactbayes.models.core.bayes_factors import plain_number, with_range
from tests.data import example
from tests.families import FAMILIES, N, every_family, table

SLEEP, MTCARS = example("sleep"), example("mtcars")


def words(text):
    return " ".join(text.split())


@every_family
def test_every_family_states_its_question_data_and_prior_alike_in_text_and_html(case):
    exact = case.build(table()).exact()
    text, page = words(str(exact)), html.unescape(exact._repr_html_())
    answer = exact._printed
    assert answer.question.endswith("?")
    assert answer.prior in answer.sentence
    assert "prior" in answer.prior.lower()
    assert "⁻¹" not in answer.sentence
    assert answer.data[0] in (f"{N} rows used", f"{2 * N} rows used")
    for line in [*re.findall("<(?:p|h3)>(.*?)</", page), *re.findall("<td.*?>(.*?)</", page)]:
        assert words(line) in text
    assert max(map(len, str(exact).splitlines())) <= 80
    if "bf10" in case.offers.split():
        assert answer.bayes_factors["log_bf10_at_0.5"].notna().all()


def test_a_t_test_names_its_groups_and_quotes_the_bayes_factor_under_three_priors():
    data = SLEEP.assign(extra=SLEEP.extra.mask(SLEEP.index == 3))
    test = m.TTest.from_formula("extra ~ group", data, missing="drop", equal_variance=True)
    answer = test.exact().answer(0.9)
    assert answer.data == ["19 rows used, 1 dropped for missing values"]
    assert "t-test with equal variances (n = 9 and 10)" in answer.sentence
    assert "extra, group 1 minus group 2" in answer.question
    np.testing.assert_allclose(
        answer.samples, data.groupby("group").extra.agg(["count", "mean", "std"])
    )
    by_scale = test.bayes_factor_by_scale(test.scale * np.array([1, 0.5, 2]))
    logs = answer.bayes_factors.filter(like="log_bf10").iloc[0]
    np.testing.assert_allclose(logs, by_scale["log_bf10"])
    assert f"BF10 = {by_scale.bf10.iloc[0]:.3g}, range {by_scale.bf10.min():.3f}" in answer.sentence
    assert f"90% credible interval {test.exact().slab.ppf(0.05):.2f} to" in answer.sentence


@pytest.mark.parametrize(
    ("own", "other", "evidence", "changes"),
    [
        (2, 2.9, "weak for", False),
        (2, 3.1, "weak for", True),
        (1.1, 0.9, "weak for", True),
        (0.2, 0.09, "moderate against", True),
        (11, 1e9, "strong for", False),
        (0.01, np.nan, "strong against", False),
    ],
)
def test_a_conclusion_changes_with_the_direction_and_at_3_and_10(own, other, evidence, changes):
    weighed = with_range(pd.DataFrame({"log_bf10": np.log(own)}, ["x"]), {2: np.log(other)})
    answer = m.Answer(analysis="a test", bayes_factors=weighed)
    assert evidence.replace(" ", " evidence ") in answer.sentence
    assert ("change the conclusion on x" in answer.sentence) == changes
    assert ("x: the conclusion depends on the prior" in str(answer)) == changes


def test_bayes_factors_are_plain_numbers_at_any_size():
    logs = [*np.log([1.2345, 0.012345, 12345.6, 2.5e7, 9.999e7]), 1000 * np.log(10) + np.log(3)]
    written = ["1.23", "0.0123", "12346", "2.50e+07", "1.00e+08", "3.00e+1000"]
    assert list(map(plain_number, logs)) == written


def test_estimates_keep_the_digits_that_tell_them_from_their_bounds():
    marginals = {"far": stats.norm(1e9 + 0.5, 0.01), "small": stats.norm(3e-12, 1e-13)}
    marginals["skewed"] = stats.lognorm(5)
    exact = m.Exact(marginals=marginals)
    rows = [line.split()[1:] for line in exact.answer().text(200).splitlines()[3:6]]
    shown, summary = np.array(rows, float), exact.summary().to_numpy()
    np.testing.assert_allclose(shown, summary, rtol=0.05)
    assert (abs(shown - summary) < 0.01 * summary[:, [1]]).all()


def test_terms_and_effects_have_the_range_of_their_own_refits():
    model = m.LinearRegression.from_formula("mpg ~ wt + C(cyl)", MTCARS)
    assert model.exact().answer().bayes_factors is None
    answer = model.exact().answer(bayes_factors=True)
    row, curve = answer.bayes_factors.loc["C(cyl)"], model.bayes_factor_by_scale("C(cyl)", [1, 2])
    assert [row["log_bf10"], row["log_bf10_at_2"]] == pytest.approx(list(curve["log_bf10"]))
    assert answer.samples.loc["cyl 6", "mean"] == pytest.approx(MTCARS.mpg[MTCARS.cyl == 6].mean())
    found = m.Anova.from_formula("extra ~ C(group)", SLEEP).exact().answer().bayes_factors
    wider = m.Anova.from_formula("extra ~ C(group)", SLEEP, fixed_scale=1).exact()
    assert found["log_bf10_at_2"].item() == pytest.approx(wider.log_bf10)


@pytest.mark.parametrize(("z", "verdict"), [(0.5, "agrees"), (9.0, "disagrees")])
def test_the_check_is_one_line_after_the_answer_unless_it_fails(z, verdict):
    exact = m.ProportionTest(3, 10).exact()
    check = Validation.judge({("p", "mean"): Row(0.0, z, 1.0, z)}, exact=exact, seed=7)
    answer, fails = check.answer(), verdict == "disagrees"
    assert check.verdict == verdict
    assert "agree" not in answer.check
    assert ("do not rely" in answer.check) == fails
    line = f"{answer.check} {'- ' * fails}{''.join(check.reasons)}"
    assert words(str(check)) == words(f"{line} {exact}" if fails else f"{exact} {line}")
    assert "row by row" in answer.text(checks=True)
    page = answer.html()
    assert (page.index("Arithmetic check") < page.index(answer.question)) == fails
    assert "<details><summary>" in page


def test_the_check_of_a_users_own_claim_leads_with_its_verdict():
    claim = m.Exact(marginals={"p": stats.beta(4, 8)})
    check = Validation.judge({("p", "mean"): Row(0.0, 9.0, 1.0, 9.0)}, exact=claim)
    assert str(check).startswith("verdict: disagrees")
    assert "estimate" in str(check).partition("row by row")[2]


def test_a_t_test_gives_the_observed_difference_in_the_units_of_the_data():
    a, b = SLEEP.extra[:10].to_numpy(), SLEEP.extra[10:].to_numpy()
    for test, classical, what in [
        (m.TTest(a, b, equal_variance=True), stats.ttest_ind(a, b, equal_var=False), "difference"),
        (m.TTest(a, b, paired=True), stats.ttest_rel(a, b), "difference"),
        (m.TTest(a), stats.ttest_1samp(a, 0), "mean"),
    ]:
        mean = np.mean(classical.confidence_interval())
        expected = (
            f"observed {what} is {mean:.2f} (standard error {mean / classical.statistic:.2f})"
        )
        assert expected in test.exact().answer().sentence


def test_no_probability_is_rounded_to_a_certainty():
    table = pd.DataFrame({"prob_positive": [2e-16, 0.5, 1.0], "probability": [0.0, 0.25, 7.0]})
    shown = words(m.Answer(details={"contrasts": table}).text())
    assert shown.endswith("< 0.0001 < 0.0001 0.5000 0.2500 > 0.9999 7")


def test_a_logistic_answer_names_the_outcome_and_calls_only_ratios_ratios():
    text = words(str(m.LogisticRegression.from_formula("am ~ wt", MTCARS).exact()))
    assert "on 32 rows, to model the log odds of '1'." in text
    assert "Intercept" not in text.partition("Odds ratios")[2].partition("Model and priors")[0]
    by_group = m.LogisticRegression.from_formula("am ~ 0 + C(vs)", MTCARS).exact()
    assert "ratio" not in str(by_group).lower()


def test_a_loaded_regression_answers_questions(tmp_path):
    exact = m.LinearRegression.from_formula("mpg ~ C(cyl)", MTCARS).exact()
    save(exact, tmp_path / "fit.nc")
    found = load(tmp_path / "fit.nc").marginal_means("cyl")
    pd.testing.assert_frame_equal(found, exact.marginal_means("cyl"))


def test_labels_stay_text():
    name = "<b>$x$\x1b[2J"
    data = SLEEP.assign(group=SLEEP.group.map({1: name, 2: "b"}))
    exact = m.TTest.from_formula("extra ~ group", data, equal_variance=True).exact()
    assert "\x1b" not in str(exact)
    assert r"<b>$x$\x1b[2J" in str(exact)
    assert "<b>" not in exact._repr_html_()
    assert html.escape(name) in exact._repr_html_()


@pytest.mark.parametrize(
    "family", ["proportion", pytest.param("contingency", marks=pytest.mark.slow)]
)
def test_a_loaded_result_prints_the_same_answer_and_gives_other_intervals(family, tmp_path):
    exact = FAMILIES[family].build(table()).exact()
    save(exact, tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc")
    assert (str(loaded), loaded._repr_html_()) == (str(exact), exact._repr_html_())
    expected = exact.answer(0.5).estimates
    pd.testing.assert_frame_equal(loaded.answer(0.5).estimates, expected, atol=1e-3, rtol=1e-3)


def test_the_sentence_says_where_a_meta_analysis_tests_under_another_prior():
    model = m.LinearRegression.from_formula("effect ~ 1", example("schools"), noise_sd="se")
    assert "with its prior centred at 0" in model.exact().answer(bayes_factors=True).sentence


def test_an_anovas_sigma_has_few_components_and_the_distribution_of_its_draws():
    exact = m.Anova.from_formula("mpg ~ C(cyl) + wt", MTCARS).exact()
    sigma, drawn = exact.marginals["sigma"], exact.joint_draws(5000, np.random.default_rng(0))
    assert sigma.weights.size < 1000  # saving takes 481 quantiles of it
    assert stats.kstest(drawn["sigma"], sigma.cdf).pvalue > 0.001
