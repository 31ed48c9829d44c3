import numpy as np
import pandas as pd
import polars as pl
import pytest

from exactbayes.models import DesignScaledPrior, LogisticRegression
from exactbayes.models.priors.coefficients import GPrior, NormalPrior

X = np.array([[1, 0], [1, 1], [1, 2], [1, 4], [1, 3]])
Y = np.array([0, 1, 0, 1, 1])


@pytest.mark.parametrize(
    ("y", "success"),
    [
        (Y.tolist(), "1"),
        (Y.astype(np.float32)[:, None], "1"),
        (Y == 1, "True"),
        (Y + 1, "2"),
        (2 * Y - 1, "1"),
        (pd.Series(Y, index=[4, 2, 0, 1, 3], dtype="Int64"), "1"),
        (pd.Series(Y == 1, dtype="boolean"), "True"),
        (pd.DataFrame({"y": Y}), "1"),
        (pl.Series(Y), "1"),
        (["no", "Yes", " NO", "YES ", "yes"], "Yes"),
        (["N", "y", "n", "Y", "y"], "Y"),
        (["alive", " Dead", "Alive", "dead", "Dead"], "Dead"),
        (pd.Categorical(["no", "yes", "no", "yes", "yes"], ["yes", "no", "maybe"]), "yes"),
        (pd.Categorical(["low", "high", "low", "high", "high"], ["low", "high"]), "high"),
        (pl.Series(["a", "b", "a", "b", "b"], dtype=pl.Categorical), "b"),
    ],
)
def test_every_spelling_gives_the_clean_response(y, success):
    model = LogisticRegression(X, y)
    np.testing.assert_array_equal(model.y, Y)
    assert model.success.casefold() == success.casefold()
    assert f"success is {model.success!r}: 3 of 5" in model.describe()


def test_success_picks_the_label_and_turns_the_coefficients_round():
    data = pd.DataFrame({"x": X[:, 1], "y": ["no", "Yes", " NO", "YES ", "yes"]})
    yes = LogisticRegression.from_formula("y ~ x", data)
    no = LogisticRegression.from_formula("y ~ x", data, success="No")
    np.testing.assert_allclose(no.mle().coef, -yes.mle().coef)
    assert no.exact().success.casefold() == no.mle().success.casefold() == "no"
    np.testing.assert_array_equal(LogisticRegression(X, Y == 1, success=0).y, 1 - Y)


def test_a_single_label():
    assert not LogisticRegression(X, ["No"] * 5).y.any()
    assert LogisticRegression(X, ["dead"] * 5, success="Dead").y.all()
    assert not LogisticRegression(X, ["alive"] * 5, success="dead").y.any()


def test_counts_come_as_a_pair_or_with_their_trials():
    successes = np.array([0, 2, 1, 4, 3])
    pair = LogisticRegression(X, np.c_[successes, 4 - successes])
    assert LogisticRegression(X, successes, trials=4).mle().aic == pair.mle().aic


def test_the_model_keeps_its_own_data_and_prior():
    design, y = X.astype(float), Y.astype(float)
    model = LogisticRegression(design, y)
    before = model.laplace().log_evidence
    design[:], y[:] = 0, 0
    other = model.with_observed({"y": 1 - Y})
    np.testing.assert_array_equal(other.observed["y"], 1 - Y)
    assert other.laplace().log_evidence == pytest.approx(before)
    assert model.laplace().log_evidence == before
    with pytest.raises(ValueError, match="read-only"):
        model.y[0] = 1


def test_the_default_prior_is_an_independent_one_on_a_standardised_column():
    x = (X[:, 1] - X[:, 1].mean()) / X[:, 1].std()
    explicit = LogisticRegression(np.c_[np.ones(5), x], Y, NormalPrior(0, 1.5)).laplace()
    scaled = LogisticRegression(X, Y, DesignScaledPrior(1.5)).laplace()
    assert scaled.log_evidence == pytest.approx(explicit.log_evidence)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (Y[:4], {}, "rows differ"),
        ([0, 1, np.nan, 1, 1], {}, "missing values in row 2"),
        ([0, 1, np.inf, 1, 1], {}, "infinite values in row 2"),
        (["no", "yes", None, " ", "no"], {}, "missing values in rows 2, 3"),
        (np.ma.masked_equal([0, 1, 9, 1, 1], 9), {}, "missing"),
        ([0, 1, 2, 1, 1], {}, "two labels, but has 3"),
        (["no", "yes", "yse", "no", "no"], {}, "yse"),
        ([0.2, 0.8, 0.2, 0.8, 0.8], {}, "fractions"),
        (["dead"] * 5, {}, "success="),
        (["aa", "AA", "aa", "AA", "AA"], {"success": "AA"}, "differ only in case"),
        (["dead", "alive"] * 2 + ["dead"], {"success": "ded"}, "did you mean 'dead'"),
        ([0, 1, 5, 1, 1], {"trials": 4}, "none negative: see row 2"),
        (Y, {"trials": 2.5}, "whole numbers"),
        (Y, {"trials": [1, 2]}, "rows differ"),
        (Y * 0, {"trials": 0}, "no trials"),
        (Y, {"trials": 2, "success": 1}, "counts"),
        (np.ones((5, 3)), {}, "one non-empty column"),
        (Y, {"prior": GPrior()}, "must be a NormalPrior"),
        (Y, {"prior": NormalPrior(0, 1, noise_sd=1)}, "noise"),
        (Y, {"prior": NormalPrior(0, [1, 2, 3])}, "length 3"),
    ],
)
def test_bad_input_names_its_cause(y, options, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(X, y, **options)
