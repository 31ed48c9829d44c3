"""Partial correlations, and the matrix of pairs."""

import numpy as np
import pandas as pd
import pytest

from exactbayes.models import CorrelationTest, correlation_matrix
from tests.data import ROOT

CARS = pd.read_csv(ROOT / "notebooks/data/mtcars.csv")[["mpg", "hp", "wt", "qsec"]]


def test_a_partial_correlation_is_that_of_the_precision_matrix_with_fewer_pairs():
    precision = np.linalg.inv(CARS.cov())
    r = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    expected = CorrelationTest.from_statistic(r, 30, alternative="less").exact().log_bf10
    redundant = CARS[["wt", "qsec"]].assign(both=1e6 * CARS.wt - CARS.qsec)
    for given in CARS[["wt", "qsec"]], redundant:
        test = CorrelationTest(CARS.mpg, CARS.hp, given=given, alternative="less")
        assert test.exact().log_bf10 == pytest.approx(expected)
        assert test.bayes_factor_by_n([4, 32]).log_bf10.to_dict() == {32: pytest.approx(expected)}
        assert test.bayes_factor_by_scale([1]).log_bf10.item() == pytest.approx(expected)


def test_a_column_that_the_covariates_determine_is_refused():
    with pytest.raises(ValueError, match="y is a linear function of the covariates"):
        CorrelationTest(CARS.mpg, 3 * CARS.wt + 2000, given=CARS.wt)


@pytest.mark.parametrize("given", [[], ["qsec"]])
def test_each_pair_uses_its_own_complete_rows(given):
    data = CARS.mask(np.random.default_rng(0).random(CARS.shape) < 0.2).astype("Float64")
    matrix = correlation_matrix(data, given, eta=3)
    for x, y in ("mpg", "hp"), ("wt", "hp"):
        rows = data[[x, y, *given]].dropna()
        test = CorrelationTest(rows[x], rows[y], 3, given=rows[given] if given else None)
        assert matrix["n"].loc[x, y] == len(rows)
        assert matrix["log_bf10"].loc[x, y] == pytest.approx(test.exact().log_bf10)


def test_a_pair_without_a_correlation_is_named_and_text_is_refused():
    with pytest.warns(UserWarning, match="'one': y is constant"):
        assert correlation_matrix(CARS.assign(one=1))["bf10"]["one"].isna().all()
    with pytest.raises(ValueError, match="column 'name' of data must hold numbers"):
        correlation_matrix(CARS.assign(name="a"))
