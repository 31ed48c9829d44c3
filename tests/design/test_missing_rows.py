"""``missing="drop"`` where a regression is given arrays and not a formula."""

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m
from exactbayes.inference import load, save

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(20), RNG.normal(size=20)])
Y, WEIGHTS = RNG.integers(0, 2, 20).astype(float), RNG.integers(1, 4, 20).astype(float)
KEPT = ~np.isin(np.arange(20), [2, 5, 11])
FAMILIES = (
    m.LinearRegression,
    m.LogisticRegression,
    m.PoissonRegression,
    m.NegativeBinomialRegression,
    m.SpikeSlabRegression,
)


def with_gaps():
    x, y, weights = X.copy(), Y.copy(), WEIGHTS.copy()
    x[2, 1], y[5], weights[11] = np.inf, np.nan, np.nan
    return x, y, weights


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("table", [np.asarray, pd.DataFrame, np.ndarray.tolist])
def test_dropping_rows_is_leaving_them_out(family, table):
    x, y, weights = with_gaps()
    model = family(table(x), y, weights=weights, missing="drop")
    np.testing.assert_array_equal(model.design.matrix, X[KEPT])
    np.testing.assert_array_equal(model.y, Y[KEPT])
    np.testing.assert_array_equal(model.weights, WEIGHTS[KEPT])
    assert model.design.index.tolist() == np.flatnonzero(KEPT).tolist()
    assert "(3 dropped)" in model.describe()
    with pytest.raises(ValueError, match="missing"):
        family(table(x), y, weights=weights)


def test_such_a_fit_predicts_after_saving(tmp_path):
    x, y, weights = with_gaps()
    exact = m.LinearRegression(x, y, weights=weights, missing="drop").exact()
    save(exact, tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").predict(X[:2]), exact.predict(X[:2]))


def test_a_feature_map_still_gets_an_array():
    x, y, _ = with_gaps()
    model = m.LinearRegression(x, y, features=lambda rows: rows[:, 1:] ** 2, missing="drop")
    assert model.design.matrix.shape == (18, 1)


def test_no_row_left_is_an_error():
    with pytest.raises(ValueError, match="no row is left"):
        m.LinearRegression(X, Y * np.nan, missing="drop")
