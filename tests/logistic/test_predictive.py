import numpy as np
import pytest
from scipy import special, stats

from exactbayes.inference import compare_models
from exactbayes.models import LogisticRegression, NormalPrior
from tests.data import example
from tests.logistic.cases import SEPARATED, grid_posterior, simulate

ALLOWED_SES = stats.t.isf(1e-3 / 2, 4)  # a false alarm in 1000, for an error from five replicates


@pytest.mark.parametrize("data", [SEPARATED, simulate(60, 2)], ids=["skewed", "near normal"])
def test_the_predictive_distributions_against_a_grid(data):
    new = np.array([[1, -1.37], [1, 0.283]])
    latent, observed = LogisticRegression(*data, NormalPrior(0, 2)).exact().predictive(new)
    _, points, weights = grid_posterior(*data, 0, 2, 900)
    chances = special.expit(points @ new.T)
    for x in 0.2, 0.5, 0.7:
        np.testing.assert_allclose(latent.cdf(x), weights @ (chances < x), atol=2e-3)
    np.testing.assert_allclose(observed.cdf(0), 1 - weights @ chances, atol=2e-4)


def test_predictions_are_averaged_over_models():
    cars, new = example("mtcars"), {"wt": [2.5, 3.2], "hp": [120, 200]}
    models = {f: LogisticRegression.from_formula(f, cars) for f in ("am ~ wt", "am ~ wt + hp")}
    comparison = compare_models(models)
    parts = [
        p * comparison.results[f].predict(new) for f, p in comparison.table.probability.items()
    ]
    np.testing.assert_allclose(comparison.predict(new)["mean"], sum(parts)["mean"])


@pytest.mark.parametrize("data", [SEPARATED, simulate(25, 2)], ids=["separated", "ordinary"])
def test_leave_one_out_against_a_grid_without_each_row(data):
    X, y = data
    loo = LogisticRegression(X, y, NormalPrior(0, 2)).exact().loo()
    whole = grid_posterior(X, y, 0, 2, 200)[0]
    rest = [
        grid_posterior(np.delete(X, i, 0), np.delete(y, i), 0, 2, 200)[0] for i in range(len(y))
    ]
    truth = whole - np.array(rest)
    assert abs(loo.elpd - truth.sum()) < ALLOWED_SES * loo.error < 0.01
    np.testing.assert_allclose(loo.elpd_i, truth, atol=1e-3)
    chance = np.where(y, np.exp(truth), -np.expm1(truth))
    np.testing.assert_allclose(loo.mean, chance, atol=1e-3)
    np.testing.assert_allclose(loo.sd**2, chance * (1 - chance), atol=1e-3)


def test_a_row_that_alone_decides_a_coefficient_is_predicted_from_the_prior():
    loo = LogisticRegression(np.eye(2), [90, 3], NormalPrior(0, 1), trials=100).exact().loo()
    eta = np.linspace(-8, 8, 4001)
    chance, weights = special.expit(eta), special.softmax(-(eta**2) / 2)
    truth = np.log(stats.binom.pmf([[90], [3]], 100, chance) @ weights)
    assert abs(loo.elpd - truth.sum()) < ALLOWED_SES * loo.error < 0.01
    variance = weights @ (100 * chance * (1 - chance) + (100 * chance - 50) ** 2)
    np.testing.assert_allclose(loo.table()[["mean", "sd"]], [[50, variance**0.5]] * 2, rtol=1e-3)
