"""Every family pairs rows by index, matches settings by name, and keeps labels as they are."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from exactbayes.models import (
    GaussianProcess,
    HalfNormal,
    JointNormal,
    JointT,
    KnownCovariance,
    LinearRegression,
    LKJPrior,
    LogisticRegression,
    MultivariateNormal,
    NormalInverseGamma,
    NormalInverseWishart,
    NormalPrior,
    kernels,
)

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(12, 3)) * [1, 5, 2], list("qwertyuiopas"), ["a", "b", "y"])
DATA = DATA.assign(won=[0, 1, 1, 0] * 3, g=list("uvw") * 4)
X, Y = DATA[["a", "b"]], DATA.y
COV = pd.DataFrame([[1.0, 0.5], [0.5, 9.0]], ["a", "b"], ["a", "b"])
FIXED = {"kernel": kernels.Matern(1, [1, 4]), "noise_sd": 0.5}
EIGHT = np.c_[np.ones(8), np.arange(1, 9)]


@pytest.mark.parametrize(
    ("other", "success"), [("N", "F"), ("Y", "T"), ("absent", "negative"), ("1", "1.0")]
)
def test_two_labels_stay_two(other, success):
    y = [success if letter == "F" else other for letter in "NNNFNFFF"]
    fit = LogisticRegression(EIGHT, y, success=success).mle()
    plain = LogisticRegression(EIGHT, [0, 0, 0, 1, 0, 1, 1, 1]).mle()
    assert_allclose(fit.coef, plain.coef)
    assert LogisticRegression(EIGHT, y).success == max(other, success)


@pytest.mark.parametrize(
    ("y", "success", "message"),
    [
        (["N", "no", "Y", "Y"], None, "has 3"),
        (["t", "T", "t", "T"], None, "differ only in case"),
        (["N", "T", "N", "T"], "F", "unknown success label"),
        (["absent"] * 4, "negative", "unknown success label"),
    ],
)
def test_a_word_of_like_meaning_is_not_the_same_label(y, success, message):
    with pytest.raises(ValueError, match=message):
        LogisticRegression(EIGHT[:4], y, success=success)


def test_counts_may_be_whole_within_rounding():
    successes = np.array([0.07, 0.29, 0.57, 1.1 - 0.1]) * 100
    for y, trials in [(np.c_[successes, 100 - successes], None), (successes, 100)]:
        assert LogisticRegression(EIGHT[:4], y, trials=trials).y.tolist() == [7, 29, 57, 100]
    with pytest.raises(ValueError, match=r"whole numbers.*the rows labelled 'q', 'w'"):
        LogisticRegression(X, DATA.won + 1e-4, trials=2)


@pytest.mark.parametrize(
    "build",
    [
        lambda: LinearRegression(dict(X.items()), Y[::-1]),
        lambda: LinearRegression({"a": X.a, "b": X.b[::-1]}, Y.to_numpy()),
        lambda: LinearRegression(X, Y).least_squares().project(Y[::-1]),
        lambda: LinearRegression(X, Y).with_observed({"y": Y[::-1]}),
        lambda: LogisticRegression(X, DATA.won, trials=DATA.won[::-1] + 1),
        lambda: GaussianProcess(dict(X.items()), Y[::-1]),
        lambda: GaussianProcess(X, Y.to_numpy(), noise_sd=Y.abs()[::-1]),
        lambda: GaussianProcess(X, Y).with_observed({"y": Y[::-1]}),
        lambda: GaussianProcess(X, Y, **FIXED).exact().predict(X, noise_sd=Y.abs()[::-1]),
        lambda: MultivariateNormal({"a": X.a, "b": X.b[::-1]}),
        lambda: JointNormal(X.mean(), COV).logpdf({"a": X.a, "b": X.b[::-1]}),
    ],
)
def test_rows_with_other_labels_are_not_paired(build):
    with pytest.raises(ValueError, match="different row labels"):
        build()


@pytest.mark.parametrize(
    "precision",
    [
        COV.iloc[::-1, ::-1],
        COV.iloc[::-1],
        COV.iloc[::-1, ::-1].reset_index(drop=True),
        COV.iloc[::-1, ::-1].to_dict(),
        pl.from_pandas(COV.iloc[::-1, ::-1]),
    ],
)
def test_a_labelled_matrix_is_matched_by_name(precision):
    mean = pd.DataFrame({"guess": {"b": 2.0, "a": -1.0}})
    prior = LinearRegression(X, Y, NormalInverseGamma(mean, precision, 2, 2)).prior
    assert_allclose(prior.precision, COV)
    assert_allclose(prior.mean, [-1, 2])
    assert_allclose(MultivariateNormal(X, KnownCovariance(precision)).prior.cov, COV)
    assert_allclose(JointNormal(X.mean(), precision).cov, COV)


def test_whole_numbers_as_names_are_names():
    numbered = X.set_axis([1, 0], axis=1)
    prior = NormalPrior(pd.Series([10.0, 20.0]), pd.Series({0: 1.0, 1: 2.0}), noise_sd=1)
    fit = LinearRegression(numbered, Y, prior)
    assert_allclose([fit.prior.mean, fit.prior.sd], [[20, 10], [2, 1]])
    assert_allclose(fit.exact().predict(numbered.iloc[0][::-1]), fit.exact().predict(numbered[:1]))


@pytest.mark.parametrize(
    "build",
    [
        lambda wrong: LinearRegression(X, Y, NormalPrior(wrong, 1)),
        lambda wrong: LinearRegression(X, Y).least_squares().wald_test(wrong),
        lambda wrong: LinearRegression(X, Y).exact().predict(wrong),
        lambda wrong: GaussianProcess(X, Y, kernel=kernels.Matern(1, wrong)),
        lambda wrong: GaussianProcess(X, Y, **FIXED).exact().predict(wrong),
        lambda wrong: MultivariateNormal(X, LKJPrior(mean=wrong)),
        lambda wrong: JointT(("a", "b"), wrong, np.eye(2), 3),
    ],
)
def test_a_wrong_name_is_not_read_by_position(build):
    with pytest.raises(ValueError, match="unknown"):
        build(pd.Series({"c": 1.0, "a": 2.0}))


def test_a_wald_test_takes_weights_and_values_by_name():
    fit = LinearRegression.from_formula("y ~ a + g", DATA).least_squares()
    assert list(fit.coef.index) == ["Intercept", "a", "g[T.v]", "g[T.w]"]
    one = fit.wald_test([0, 2, 0, -1], 3)
    assert fit.wald_test({"g[T.w]": -1, "a": 2}, 3) == one
    assert fit.wald_test(pd.Series([0, 2, 0, -1], fit.coef.index)[::-1], 3) == one
    both = fit.wald_test(np.eye(4)[2:], [1, 5])
    assert fit.wald_test("g", {"g[T.w]": 5, "g[T.v]": 1}) == both
    assert fit.wald_test([{"g[T.v]": 1}, {"g[T.w]": 1}], [1, 5]) == both


@pytest.mark.parametrize("scales", [{"b": 4, "a": 1}, pd.Series({"b": 4.0, "a": 1.0})])
def test_length_scales_are_matched_by_name(scales):
    model = GaussianProcess(X, Y, kernel=kernels.Matern(1, scales), noise_sd=0.5)
    assert model.kernel == FIXED["kernel"]


def test_the_settings_of_one_model_follow_their_columns_into_another():
    turned = X[["b", "a"]]
    linear = LinearRegression(X, Y, NormalInverseGamma([1, 2], COV.to_numpy(), 2, 2))
    assert_allclose(LinearRegression(turned, Y, linear.prior).prior.precision, COV.iloc[::-1, ::-1])
    kernel = GaussianProcess(X, Y, **FIXED).kernel
    assert GaussianProcess(turned, Y, kernel=kernel).kernel.length_scale == (4, 1)
    lkj = MultivariateNormal(X, LKJPrior(sd=[HalfNormal(1), HalfNormal(2)])).prior
    assert MultivariateNormal(turned, lkj).prior.sd == lkj.sd[::-1]
    posterior = MultivariateNormal(X[:6], NormalInverseWishart()).exact().posterior
    straight, other = (MultivariateNormal(rows[6:], posterior).exact() for rows in (X, turned))
    assert other.log_evidence == pytest.approx(straight.log_evidence)


def test_results_for_rows_have_the_index_of_the_data():
    data = DATA.assign(a=DATA.a.mask(DATA.index == "e"))
    kept = data.index.drop("e")
    linear = LinearRegression.from_formula("y ~ a", data, missing="drop")
    fit, normal = linear.least_squares(), JointNormal(X.mean(), COV)
    gp = GaussianProcess(X.loc[kept].to_numpy(), Y[kept], **FIXED).exact()
    results = [
        *(fit.fitted, fit.residuals, fit.leverage, fit.project(Y[kept])),
        LogisticRegression.from_formula("won ~ a", data, missing="drop").mle().fitted,
        *(linear.exact().loo().table(), gp.loo().table()),
        gp.predict(dict(X.loc[kept].items())),
        *(f(X.loc[kept]) for f in (normal.mahalanobis_sq, normal.pdf, normal.whiten)),
    ]
    for result in results:
        assert result.index.tolist() == kept.tolist()
    assert_allclose((fit.fitted + fit.residuals - Y).dropna(), 0, atol=1e-12)


def test_a_constant_that_the_columns_span_counts_as_an_intercept():
    plain, spanned = (
        LinearRegression.from_formula(f"y ~ {one} + g + a", DATA).least_squares() for one in "10"
    )
    assert spanned.f_test == pytest.approx(plain.f_test)
    assert spanned.adj_r_squared == pytest.approx(plain.adj_r_squared)
    data = DATA.assign(won=[0, 1, 1, 0, 0, 0, 1, 0, 0, 0, 0, 0])
    fits = [LogisticRegression.from_formula(f"won ~ {one} + g", data).mle() for one in "10"]
    assert fits[0].null_deviance == pytest.approx(fits[1].null_deviance)


def test_a_gaussian_process_holds_new_inputs_to_their_kind():
    naive = pd.date_range("2024-01-01", periods=12)
    options = {"kernel": kernels.Matern(1, pd.Timedelta(days=3)), "noise_sd": 0.5}
    fits = [
        GaussianProcess(x, Y.to_numpy(), **options).exact()
        for x in (naive, naive.astype(str), naive.tz_localize("Asia/Tokyo"), naive - naive[0])
    ]
    assert len({fit.log_evidence for fit in fits}) == 1
    assert fits[0].predict("2024-01-03").equals(fits[3].predict(pd.Timedelta(days=2)))
    for fit, new in [(fits[2], naive), (fits[0], naive.tz_localize("UTC")), (fits[3], naive)]:
        with pytest.raises(ValueError, match="as in the data that were fitted"):
            fit.predict(new)
