"""Every family reads tables and new rows alike, and labels its predictions alike."""

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m

x, z, noise = np.random.default_rng(0).normal(size=(3, 20))
DATA = pd.DataFrame({"x": x, "z": z, "y": x + noise, "hit": 1.0 * (x + noise > 0)})
GP = {"kernel": m.kernels.Matern(1, 1, 1.5), "noise_sd": 0.5}
FITS = {
    "linear": lambda: m.LinearRegression.from_formula("y ~ x", DATA).exact(),
    "two terms": lambda: m.LinearRegression.from_formula("y ~ x + z", DATA).exact(),
    "least squares": lambda: m.LinearRegression(DATA[["x", "z"]], DATA.y).least_squares(),
    "selection": lambda: m.SpikeSlabRegression.from_formula("y ~ x", DATA).exact(),
    "logistic": lambda: m.LogisticRegression.from_formula("hit ~ x", DATA).exact(),
    "mle": lambda: m.LogisticRegression.from_formula("hit ~ x", DATA).mle(),
    "gp": lambda: m.GaussianProcess(DATA.x, DATA.y, **GP).exact(),
    "gp of two": lambda: m.GaussianProcess(DATA[["x", "z"]], DATA.y, **GP).exact(),
}


@pytest.mark.parametrize("fit", FITS.values(), ids=FITS)
def test_predictions_stay_with_their_rows(fit):
    predict = fit().predict
    expected = predict(DATA)["mean"].to_numpy()
    shuffled = DATA.sample(frac=1, random_state=1)
    shuffled["mean"] = predict(shuffled)["mean"]
    np.testing.assert_allclose(shuffled.sort_index()["mean"], expected, rtol=1e-3)
    for row in (DATA.iloc[3], DATA.iloc[3].to_dict(), [DATA.iloc[3].to_dict()]):
        assert predict(row)["mean"].tolist() == pytest.approx([expected[3]], rel=1e-3)


def test_a_gp_takes_one_flat_row():
    predict = FITS["gp of two"]().predict
    pd.testing.assert_frame_equal(predict([0.0, 1.0]), predict([[0.0, 1.0]]))


@pytest.mark.parametrize(
    "build",
    [
        lambda table: m.LinearRegression(table, DATA.y),
        lambda table: m.SpikeSlabRegression(table, DATA.y),
        lambda table: m.LogisticRegression(table, DATA.hit),
        lambda table: m.GaussianProcess(table, DATA.y, **GP),
        lambda table: m.MultivariateNormal(table, m.NormalInverseWishart()),
    ],
)
def test_a_dict_of_columns_is_a_table(build):
    expected = build(DATA[["x", "z"]]).exact().log_evidence
    assert build({"x": x, "z": z}).exact().log_evidence == pytest.approx(expected)


def test_a_gp_reads_periods_as_their_first_days():
    months = pd.period_range("2020-01", periods=len(DATA), freq="M")
    fits = [m.GaussianProcess(t, DATA.y, **GP).exact() for t in (months, months.to_timestamp())]
    pd.testing.assert_frame_equal(fits[0].predict(months[3]), fits[1].predict(months[3].start_time))
