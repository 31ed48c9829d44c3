import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from exactbayes.models import GPrior, JZSPrior, NormalPrior, SpikeSlabRegression
from tests.selection.cases import FORMULA, MTCARS, OneByOne, every_slab, simulated


def assert_loo_equals_one_by_one(model):
    """Without a row, each subset's weight is divided by the density that it gives the row."""
    loo, truth = model.exact().loo(), OneByOne(model)
    each = np.array([fit.loo().table().to_numpy() for fit in truth.fits])
    mean, sd, log_density = each.transpose(2, 0, 1)
    log_weights = (truth.log_evidences + truth.log_prior - truth.log_evidence)[
        :, None
    ] - log_density
    weights = special.softmax(log_weights, axis=0)
    centre = (weights * mean).sum(axis=0)
    spread = np.sqrt((weights * (sd**2 + (mean - centre) ** 2)).sum(axis=0))
    expected = np.c_[centre, spread, -special.logsumexp(log_weights, axis=0)]
    assert_allclose(loo.table(), expected, rtol=1e-6, atol=1e-7)
    fitted = np.log(truth.predictive(model.design.matrix)[1].pdf(model.y))
    assert loo.p == pytest.approx(fitted.sum() - loo.elpd)


@every_slab
def test_leave_one_out_equals_that_of_separate_regressions(prior):
    model = SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior, [0.3, 0.6, 1, 0.8])
    assert_loo_equals_one_by_one(model)


@pytest.mark.parametrize("prior", [None, GPrior(), JZSPrior()])
def test_without_an_outlier_the_subsets_that_it_rules_out_count_again(prior):
    X, y = simulated(40, 1, seed=1)
    y[3] += 200
    assert_loo_equals_one_by_one(SpikeSlabRegression(X.assign(row=1.0 * (X.index == 3)), y, prior))


def test_leave_one_out_says_when_it_cannot_answer():
    X, y = simulated(20, 2, seed=1)
    y[3] += 1e8
    with pytest.raises(ValueError, match="loses its digits at row number 3"):
        SpikeSlabRegression(X, y).exact().loo()
    for prior in (None, JZSPrior()):
        with pytest.raises(ValueError, match="fits all the other rows exactly"):
            SpikeSlabRegression(*simulated(5, 5, seed=2), prior).exact().loo()
    with pytest.raises(ValueError, match="limit on their product"):
        SpikeSlabRegression(*simulated(20_000, 16, seed=1), GPrior()).exact().loo()


@every_slab
def test_map_is_the_mode_of_the_best_subset(prior):
    model = SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior)
    exact, truth, expected = model.exact(), OneByOne(model), np.zeros(6)
    best = truth.weights.argmax()
    expected[truth.columns[best]] = truth.fits[best].map()
    assert_allclose(exact.map(), expected, rtol=1e-6)
    table = exact.best_models()
    assert_allclose(np.log(table["bf10"]), table["log_bf10"], atol=1e-12)


def test_leaving_a_count_out_reweighs_the_subsets():
    def fit(rows):
        prior = NormalPrior(0, 1)
        return SpikeSlabRegression.from_formula(
            "carb ~ vs + am", rows, prior, family="poisson"
        ).exact()

    loo = (whole := fit(MTCARS)).loo()
    rest = fit(MTCARS.drop(index=(worst := int(loo.elpd_i.values.argmin()))))
    allowed = stats.t.isf(1e-3 / 2, 7) * np.linalg.norm([whole.error, rest.error, loo.error])
    assert abs(loo.elpd_i[worst] - (whole.log_evidence - rest.log_evidence)) < allowed < 0.05


def test_a_row_that_alone_decides_a_logistic_coefficient_is_refused():
    model = SpikeSlabRegression(np.eye(2), [[90, 10], [3, 97]], NormalPrior(0, 1))
    with pytest.raises(ValueError, match="too far for reweighting"):
        model.exact().loo()
