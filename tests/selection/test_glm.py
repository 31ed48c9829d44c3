"""Logistic and Poisson selection, against each subset's own regression."""

from itertools import compress, product

import numpy as np
import pandas as pd
import pytest
from scipy import special

from exactbayes import models as m
from exactbayes.models.glm.exact.evidence import integrate_posterior
from tests.densities import assert_form_has_the_textbook_density

REGRESSIONS = {"logistic": m.LogisticRegression, "poisson": m.PoissonRegression}
SIGMAS = 5  # with 31 degrees of freedom, one false alarm in 50,000 comparisons


def table(n=30):
    rng = np.random.default_rng(3)
    a, b, noise = rng.normal(size=(3, n))
    data = pd.DataFrame({"a": a, "b": b + a / 2, "twin": 2 * a + 1, "t": rng.uniform(1, 4, n)})
    return data.assign(
        g=np.resize(list("uvw"), n),
        w=rng.integers(0, 4, n),
        y=a + noise,
        hit=np.where(a + 1.5 * noise > 0, "yes", "no"),
        split=a > 0,
        k=rng.poisson(data.t * np.exp(a / 3)),
        rare=rng.poisson(1.0, n) * (np.arange(n) % 3 > 0),
    )


def one_by_one(family, start, terms, **options):
    """Return every subset's indicators, model, log evidence and its error."""
    subsets = np.array(list(product([False, True], repeat=len(terms))))
    formulas = [" + ".join([start, *compress(terms, each)]) for each in subsets]
    models = [REGRESSIONS[family].from_formula(each, table(), **options) for each in formulas]
    found = [integrate_posterior(model._posterior(), tolerance=2e-3) for model in models]
    return subsets, models, *np.array([[each.log_integral, each.error] for each in found]).T


CASES = {
    "labels": ("logistic", "hit ~ 1", ["a", "b"], {}),
    "separation": ("logistic", "split ~ 1", ["a", "b"], {}),
    "collinear": ("logistic", "hit ~ 1", ["a", "twin"], {}),
    "stated prior": ("logistic", "hit ~ 1", ["a", "b"], {"prior": m.NormalPrior(0.5, 2)}),
    "counted": ("logistic", "cbind(k, rare) ~ offset(t)", ["a", "b"], {"weights": "w"}),
    "rates": ("poisson", "k ~ offset(log(t))", ["a", "b"], {"weights": "w"}),
    "a level of zeros": ("poisson", "rare ~ 1", ["g"], {"prior": m.DesignScaledPrior(5)}),
}


@pytest.mark.parametrize(("family", "start", "terms", "options"), CASES.values(), ids=CASES)
def test_each_subset_is_the_familys_own_regression(family, start, terms, options):
    formula = " + ".join([start, *terms])
    model = m.SpikeSlabRegression.from_formula(formula, table(), family=family, **options)
    exact = model.exact()
    subsets, _, log_evidence, errors = one_by_one(family, start, terms, **options)
    chances, allowed = special.softmax(log_evidence), SIGMAS * errors.max()
    miss = np.abs(exact.inclusion - chances @ subsets)
    assert (miss < np.minimum(SIGMAS * exact.inclusion_error + allowed + 1e-6, 0.005)).all()
    expected = special.logsumexp(log_evidence) - np.log(len(subsets))
    assert exact.log_evidence == pytest.approx(expected, abs=SIGMAS * exact.error + allowed)
    names = [tuple(compress(terms, each)) for each in subsets]
    for row in exact.best_models().itertuples():
        own = names.index(row.terms)
        log_bf10 = log_evidence[own] - log_evidence[0]
        assert row.log_bf10 == pytest.approx(log_bf10, abs=SIGMAS * row.error + allowed)
        assert row.probability == pytest.approx(chances[own], abs=0.005)
    assert np.isfinite(exact.summary()).all(axis=None)


@pytest.mark.parametrize("case", ["separation", "collinear", "rates"])
def test_the_form_has_the_textbook_density(case):
    family, start, terms, options = CASES[case]
    formula = " + ".join([start, *terms])
    model = m.SpikeSlabRegression.from_formula(formula, table(), family=family, **options)
    assert_form_has_the_textbook_density(model)


def test_the_default_widens_by_subset_and_stays_so_for_another_response():
    subsets, models, *_ = one_by_one("logistic", "split ~ 1", ["a", "b"])
    scales = [each.prior.scale for each in models]
    assert min(scales) == 2.5 < max(scales)
    model = m.SpikeSlabRegression.from_formula("split ~ a + b", table())
    observed = {"y": 1.0 * (table().hit == "yes").to_numpy()}
    other = model.with_observed(observed)
    for each in model, other:
        assert each.to_pymc()["scales"].get_value()[subsets @ [1, 2]] == pytest.approx(scales)
    log_evidence = [each.with_observed(observed).exact().log_evidence for each in models]
    exact = other.exact()
    expected = special.logsumexp(log_evidence) - np.log(4)
    assert exact.log_evidence == pytest.approx(expected, abs=SIGMAS * exact.error)


def test_coefficients_and_predictions_average_those_of_the_subsets():
    _, models, log_evidence, _ = one_by_one("poisson", "k ~ offset(log(t))", ["b"])
    chances, new, parts = special.softmax(log_evidence), table()[:2], [x.exact() for x in models]
    formula = "k ~ offset(log(t)) + b"
    exact = m.SpikeSlabRegression.from_formula(formula, table(), family="poisson").exact()
    allowed = SIGMAS * 0.5 / np.sqrt(exact.effective_draws)
    slope, points = exact.marginals["beta[b]"], np.array([-0.1, 0.1, 0.2])
    expected = chances @ [points >= 0, parts[1].marginals["beta[b]"].cdf(points)]
    assert slope.cdf(points) == pytest.approx(expected, abs=allowed)
    assert slope.atoms == pytest.approx({0: 1 - exact.inclusion["b"]})
    ours, theirs = exact.predictive(new), [each.predictive(new) for each in parts]
    for found, expected in zip(ours, m.Predictive.average(theirs, chances), strict=True):
        points = expected.ppf(np.array([[0.05], [0.4], [0.9]]))
        assert found.cdf(points) == pytest.approx(expected.cdf(points), abs=allowed)


def test_marginality_forced_terms_and_a_shared_rate_weigh_the_subsets():
    subsets, _, log_evidence, _ = one_by_one("logistic", "hit ~ 1", ["a", "b", "a:b"])
    permitted = subsets[:, 2] <= subsets[:, :2].all(axis=1)
    sizes = subsets.sum(axis=1)
    chances = special.softmax(log_evidence) * permitted * special.beta(2 + sizes, 4 - sizes)
    model = m.SpikeSlabRegression.from_formula("hit ~ a * b", table(), None, m.BetaBinomial(2, 1))
    expected = chances @ subsets / chances.sum()
    assert model.exact().inclusion.to_numpy() == pytest.approx(expected, abs=0.005)
    allowed = SIGMAS * 2e-3 * 2**0.5
    assert model.term_log_bf10("a:b") == pytest.approx(
        log_evidence[7] - log_evidence[6], abs=allowed
    )
    forced = m.SpikeSlabRegression.from_formula("hit ~ a + b", table(), forced="b")
    assert forced.exact().inclusion["b"] == 1
    inside, outside = special.logsumexp(log_evidence[[[2, 6], [0, 4]]], axis=1)
    assert forced.term_log_bf10("b") == pytest.approx(inside - outside, abs=allowed)


@pytest.mark.parametrize("response", ["hit", "split", "I(1 + split)", "cbind(k, rare)"])
def test_a_response_of_two_values_is_logistic_and_says_so(response):
    model = m.SpikeSlabRegression.from_formula(f"{response} ~ a", table())
    assert model.family == "logistic"
    assert "fitted as logistic" in model.describe()


def test_normal_noise_for_two_values_must_be_named():
    data = table().assign(half=table().split / 2)
    assert (
        m.SpikeSlabRegression.from_formula("half ~ a", data, family="normal").exact().error < 1e-6
    )
    for formula, prior in ("half ~ a", None), ("split ~ a", m.GPrior()):
        with pytest.raises(ValueError, match="family 'normal'"):
            m.SpikeSlabRegression.from_formula(formula, data, prior)


@pytest.mark.parametrize("prior", [None, m.GPrior(), m.JZSPrior()])
def test_under_normal_noise_weights_repeat_rows_and_an_offset_shifts_them(prior):
    data = table()
    model = m.SpikeSlabRegression.from_formula("y ~ a + b + offset(t)", data, prior, weights="w")
    repeated = data.assign(y=data.y - data.t).loc[data.index.repeat(data.w)]
    found = model.exact()
    expected = m.SpikeSlabRegression.from_formula("y ~ a + b", repeated, prior).exact()
    assert found.log_evidence == pytest.approx(expected.log_evidence)
    pd.testing.assert_frame_equal(found.summary(), expected.summary())
    for column in "mean", "observed_upper":
        shift = found.predict(data[:2])[column] - expected.predict(data[:2])[column]
        np.testing.assert_allclose(shift, data.t[:2])
    np.testing.assert_allclose(found.loo().mean - repeated.t, expected.loo().mean)
    assert found.loo().elpd == pytest.approx(expected.loo().elpd)
    if prior is None:
        assert_form_has_the_textbook_density(model)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("hit ~ a + (1 | g)", {}, "takes no group term"),
        ("y ~ a + (1 | g)", {}, "takes no group term"),
        ("y ~ a", {"family": "poisson"}, "must hold counts"),
        ("k ~ a", {"family": "poison"}, "poisson"),
        ("k ~ a", {"family": "logistic"}, "two labels"),
        ("k ~ a", {"family": "poisson", "weights": "t"}, "whole"),
    ],
)
def test_bad_input_is_named(formula, options, message):
    with pytest.raises(ValueError, match=message):
        m.SpikeSlabRegression.from_formula(formula, table(), **options)


def test_too_many_terms_are_refused():
    X = np.random.default_rng(0).normal(size=(50, 21))
    with pytest.raises(ValueError, match="limits are 20"):
        m.SpikeSlabRegression(X, X[:, 0] > 0).exact()


def test_the_subset_with_no_column_gives_every_row_even_odds():
    exact = m.SpikeSlabRegression.from_formula("hit ~ 0 + a", table()).exact()
    alone = m.LogisticRegression.from_formula("hit ~ 0 + a", table()).exact().log_evidence
    expected = np.logaddexp(alone, 30 * np.log(0.5)) - np.log(2)
    assert exact.log_evidence == pytest.approx(expected, abs=SIGMAS * exact.error)


def test_overdispersed_counts_are_pointed_out():
    for scale, is_flagged in (1, False), (9, True):
        model = m.SpikeSlabRegression.from_formula(
            f"I({scale} * k) ~ a + offset(log(t))", table(), family="poisson"
        )
        assert ("overdispersed" in repr(model.exact())) == is_flagged
