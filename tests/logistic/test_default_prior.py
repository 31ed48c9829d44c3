import numpy as np
import pytest
from scipy import special, stats

from exactbayes.models import DesignScaledPrior, LogisticRegression
from tests.data import example
from tests.logistic.cases import SEPARATED


def steep(slope, n_rows=500):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n_rows)
    return np.c_[np.ones(n_rows), x], (rng.random(n_rows) < special.expit(slope * x)).astype(int)


@pytest.mark.parametrize(("slope", "n_rows"), [(20, 500), (50, 1000)])
def test_a_steep_effect_is_not_overruled(slope, n_rows):
    X, y = steep(slope, n_rows)
    model, fixed = LogisticRegression(X, y), LogisticRegression(X, y, DesignScaledPrior())
    estimate = model.mle().summary().loc["x1"]
    found = model.exact().summary().loc["beta[x1]"]
    assert found.lower < slope < found.upper
    assert abs(found["median"] - estimate.coef) < estimate.se
    assert fixed.exact().summary().upper["beta[x1]"] < slope
    assert "the data reject the usual 2.5" in model.describe()


def test_a_rare_event_keeps_its_rate():
    found = LogisticRegression(np.ones(1), [5], trials=50_000).exact().marginals["beta[x0]"]
    # The posterior under a flat prior on the log odds, and under one that adds half a case.
    flat, jeffreys = (stats.beta.median(5 + k, 49_995 + k) for k in (0, 0.5))
    assert flat < special.expit(found.ppf(0.5)) < jeffreys


def test_ordinary_data_keep_the_usual_scale():
    cars = LogisticRegression.from_formula("am ~ wt + hp", example("mtcars"))
    small = LogisticRegression(np.c_[np.ones(8), np.arange(1, 9)], list("NNNFNFFF"), success="F")
    for model in cars, small, LogisticRegression(*SEPARATED):
        assert model.prior == DesignScaledPrior(2.5)
        assert "reject" not in model.describe()
    assert small.exact().marginals["beta[x1]"].mean() == pytest.approx(1.1889, abs=1e-4)


def test_the_wider_prior_ignores_the_coding_and_can_be_stated():
    X, y = steep(20)
    model, recoded = LogisticRegression(X, y), LogisticRegression(X @ [[1, 1e6], [0, -50]], 1 - y)
    assert recoded.prior == model.prior != DesignScaledPrior()
    assert model.with_observed({"y": steep(1)[1]}).prior == model.prior
    evidence = LogisticRegression(X, y, model.prior).exact().log_evidence
    null = LogisticRegression(X[:, :1], y).exact().log_evidence
    assert model.term_log_bf10("x1") == pytest.approx(evidence - null, abs=2e-6)


def test_the_posterior_is_finite_under_wide_separation():
    model = LogisticRegression(*steep(1e9, 200))
    assert model.prior.scale > 2.5
    assert np.isfinite(model.exact().summary()).all(axis=None)
