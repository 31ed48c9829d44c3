"""No Bayes factor or inclusion probability depends on how the data happen to be written down."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exactbayes.models import (
    BetaBinomial,
    GPrior,
    JZSPrior,
    LinearRegression,
    LogisticRegression,
    NormalPrior,
    SpikeSlabRegression,
)
from tests.data import REFERENCE, example

MTCARS = example("mtcars")
every_recipe = pytest.mark.parametrize("prior", [None, GPrior(), JZSPrior()], ids=str)
CONTRASTS = ["contr.treatment", "contr.sum", "contr.helmert", "contr.poly"]


def simulated():
    rng, n = np.random.default_rng(3), 60
    x, z = rng.normal(size=(2, n))
    g, h = np.arange(n) % 3, rng.integers(2, size=n)
    y = 0.5 * x + 0.4 * z * x + 0.5 * h * (g == 1) + rng.normal(size=n)
    return pd.DataFrame({"x": x, "z": z, "g": g, "h": h, "y": y, "event": y > 0})


DATA = simulated()


@st.composite
def rewritten(draw, formulas):
    """Return a formula and the data, then the same with every arbitrary choice made otherwise."""
    formula, data = draw(st.sampled_from(formulas)), DATA.copy()
    for name in "xzy":
        unit = draw(st.sampled_from([1e-3, -1.0, 2.54, 1e4]))
        data[name] = unit * (data[name] + draw(st.floats(-100, 100)))
    for name in "gh":
        data[name] = np.take(draw(st.permutations(["low", "mid", "top"])), data[name])
    data = data.sample(frac=1, random_state=draw(st.integers(0, 99)))
    coded = {name: f"C({name}, {draw(st.sampled_from(CONTRASTS))})" for name in "gh"}
    # Without an intercept the first factor that stands alone supplies the constant.
    start = draw(st.sampled_from(["", "0 + "])) if formula.startswith("{") else ""
    return (formula.format(g="C(g)", h="C(h)"), DATA), (start + formula.format(**coded), data)


def term_factors(model):
    return [model.term_log_bf10(term) for term in model.design.terms if term != "Intercept"]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(
    rewritten(
        [
            "{g} * {h} + x",
            "{g} * x * z",
            "{g} / x + z",
            "{g} / {h}",
            "{h} * (x + I(x^2))",
            "x + z + I(x * z) + I(x**2) + I(x**3)",
            "poly(x, 2) + z + x:z",
            "{g} + {h} + x:{g} + x:{h}",
        ]
    ),
    st.sampled_from([None, GPrior(), JZSPrior()]),
    st.sampled_from([0.5, 0.2, BetaBinomial()]),
)
def test_linear_regression_and_selection_ignore_the_coding(versions, prior, prior_inclusion):
    results = []
    for terms, data in versions:
        linear = LinearRegression.from_formula(f"y ~ {terms}", data, prior)
        selection = SpikeSlabRegression(linear.design, linear.y, prior, prior_inclusion)
        results.append([term_factors(linear), term_factors(selection), selection.exact().inclusion])
    np.testing.assert_allclose(*results, atol=1e-6)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(rewritten(["{h} * x", "x * z", "x + I(x^2)", "{g} + x"]))
def test_logistic_regression_ignores_the_coding(versions):
    models = [LogisticRegression.from_formula(f"event ~ {terms}", data) for terms, data in versions]
    np.testing.assert_allclose(
        *map(term_factors, models), atol=4e-4
    )  # four evidences, each to 1e-4


@pytest.mark.parametrize("data", [MTCARS, MTCARS.assign(hp=MTCARS.hp - MTCARS.hp.mean())])
def test_a_term_is_tested_without_the_terms_that_contain_it(data):
    model = LinearRegression.from_formula("mpg ~ wt * hp", data)
    assert model.design.containing("wt") == ("wt:hp",)
    assert model.term_log_bf10("wt") == pytest.approx(9.53, abs=0.005)
    without = LinearRegression.from_formula("mpg ~ hp + wt:hp", data).exact().log_evidence
    inside = model.term_log_bf10("wt", marginality=False)
    assert inside == pytest.approx(model.exact().log_evidence - without)


@pytest.mark.skipif(not REFERENCE.exists(), reason="the outside data are not beside the checkout")
@pytest.mark.parametrize("dose", ["dose", "-dose"])
def test_the_supplement_has_one_bayes_factor_whichever_dose_comes_first(dose):
    data = pd.read_csv(REFERENCE / "data" / "toothgrowth.csv")
    model = LinearRegression.from_formula(f"len ~ supp * factor({dose})", data)
    assert model.term_log_bf10("supp") == pytest.approx(3.54, abs=0.005)


def test_stated_priors_respect_marginality_too():
    for family, response in ((LinearRegression, "qsec"), (LogisticRegression, "vs")):
        crossed, added = (
            family.from_formula(f"{response} ~ wt {sign} am", MTCARS, NormalPrior(0, 3))
            for sign in "*+"
        )
        assert crossed.term_log_bf10("wt") == pytest.approx(added.term_log_bf10("wt"))


@every_recipe
@pytest.mark.parametrize("family", [LinearRegression, SpikeSlabRegression])
@pytest.mark.parametrize(
    ("spanned", "explicit"),
    [
        ("0 + factor(cyl) + wt", "factor(cyl) + wt"),
        ("0 + I(0 * wt + 5) + wt", "wt"),
        ("0 + wt + I(3 * am) + I(1 - am)", "wt + am + I(1 - am)"),
    ],
)
def test_only_the_span_decides_whether_there_is_a_constant(prior, family, spanned, explicit):
    if family is LinearRegression:
        explicit = explicit.removesuffix(" + I(1 - am)")
    ours, theirs = (family.from_formula(f"mpg ~ {x}", MTCARS, prior) for x in (spanned, explicit))
    assert ours.term_log_bf10("wt") == pytest.approx(theirs.term_log_bf10("wt"))
    exact, expected = ours.exact(), theirs.exact()
    assert exact.log_evidence == pytest.approx(expected.log_evidence)
    assert exact.arbitrary_constant == expected.arbitrary_constant
    table = expected.predict(MTCARS[:5])
    pd.testing.assert_frame_equal(exact.predict(MTCARS[:5]), table, rtol=1e-4)
    means = [exact.marginals[f"beta[{column}]"].mean() for column in ours.design.columns]
    np.testing.assert_allclose(ours.design.matrix[:5] @ means, table["mean"], rtol=1e-6)
    if family is LinearRegression:
        np.testing.assert_allclose(exact.loo().elpd, expected.loo().elpd)


def test_a_column_that_adds_only_the_constant_has_no_bayes_factor():
    model = LinearRegression.from_formula("mpg ~ 0 + factor(cyl) + wt", MTCARS)
    assert model.term_log_bf10("wt") == pytest.approx(4.44, abs=0.005)
    with pytest.raises(ValueError, match="adds only the constant"):
        model.term_log_bf10("factor(cyl)[6]")


@pytest.mark.parametrize("family", [LinearRegression, LogisticRegression, SpikeSlabRegression])
@pytest.mark.parametrize("terms", ["t + I(t^2) + I(t^3)", "poly(t, 3, raw=True)"])
def test_a_power_that_rounding_has_erased_is_refused(family, terms):
    with pytest.raises(ValueError, match="rounding has erased"):
        family.from_formula(f"am ~ {terms}", MTCARS.assign(t=1.7e9 + 1e3 * MTCARS.wt)).exact()
    family.from_formula(f"am ~ {terms}", MTCARS.assign(t=2000 + MTCARS.cyl)).exact()


@pytest.mark.parametrize("family", [LinearRegression, LogisticRegression, SpikeSlabRegression])
def test_the_rows_keep_the_labels_of_the_response(family):
    model = family(np.c_[np.ones(32), MTCARS.wt], MTCARS.set_index("model")["am"])
    assert list(model.design.index) == list(model.to_pymc().coords["obs"]) == list(MTCARS.model)
