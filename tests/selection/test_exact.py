import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactbayes.models import BetaBinomial, LinearRegression, SpikeSlabRegression
from exactbayes.models.priors.coefficients import GPrior, JZSPrior
from tests.data import assert_matches, example, reference_cases, reference_data
from tests.selection.cases import FORMULA, MTCARS, assert_equals_one_by_one, every_slab, simulated


@every_slab
def test_every_average_equals_that_of_separate_regressions(prior):
    model = SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior, [0.3, 0.6, 0.5, 0.8])
    exact, truth = assert_equals_one_by_one(model)

    best = exact.best_models(100)
    order = np.argsort(-truth.weights)
    np.testing.assert_allclose(best["probability"], truth.weights[order], rtol=1e-7)
    log_bf = truth.log_evidences - truth.log_evidences[0]
    np.testing.assert_allclose(best["log_bf10"], log_bf[order], atol=1e-8)
    assert best["terms"][0] == tuple(exact.inclusion.index[truth.included[order[0]] == 1])

    new = MTCARS.iloc[[0, 15, 19]].assign(hp=[400, 20, 100])
    table, cdf_error = exact.predict(new, prob=0.9), max(1e-7, exact.effective_draws**-0.5)
    predictive = truth.predictive(model.design.transform(new))
    for name, theirs in zip(["latent", "observed"], predictive, strict=True):
        np.testing.assert_allclose(table["mean"], theirs.mean(), rtol=1e-8)
        np.testing.assert_allclose(table[f"sd_{name}"], theirs.std(), rtol=1e-8)
        np.testing.assert_allclose(theirs.cdf(table[f"{name}_lower"]), 0.05, atol=cdf_error)
        np.testing.assert_allclose(theirs.cdf(table[f"{name}_upper"]), 0.95, atol=cdf_error)


@every_slab
def test_a_beta_binomial_prior_with_a_forced_factor(prior):
    rate = BetaBinomial(0.7, 2)
    model = SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior, rate, forced="C(cyl)")
    exact, _ = assert_equals_one_by_one(model)
    assert exact.inclusion["C(cyl)"] == 1
    posterior_odds = exact.inclusion["hp"] / (1 - exact.inclusion["hp"])
    assert model.term_log_bf10("hp") == pytest.approx(np.log(posterior_odds / (0.7 / 2)))


@pytest.mark.parametrize("prior", [None, GPrior(5), JZSPrior()])
def test_no_intercept_is_added_to_arrays(prior):
    X, y = simulated(12, 3, seed=1)
    assert_equals_one_by_one(SpikeSlabRegression(X.iloc[:, 1:], y, prior, [1, 0.4, 0.5]))
    exact = SpikeSlabRegression(X.iloc[:, 1:], y - 3, prior).exact()
    empty = exact.best_models().set_index("terms").iloc[:, 0].to_dict()[()]
    latent = exact.predictive(X.iloc[:1, 1:]).latent
    assert latent.cdf(0.0) - latent.cdf(-1e-300) == pytest.approx(empty)


@pytest.mark.parametrize("prior", [None, JZSPrior(0.05), JZSPrior(3)])
@pytest.mark.parametrize(("n", "noise"), [(16, 1), (40, 1e-6), (30_000, 30)])
def test_tabulated_integrals_equal_adaptive_quadrature(prior, n, noise):
    X, y = simulated(n, 13, seed=n, signal=0.3 / noise)
    model = SpikeSlabRegression(X, y, prior)
    exact = model.exact()
    assert exact.error < 1e-6

    def log_evidence(terms):
        return LinearRegression(X[["one", *terms]], y, model.prior).exact().log_evidence

    models, null = exact.best_models(2**13), log_evidence([])
    assert models["probability"].sum() == pytest.approx(1, abs=1e-9)
    for row in models.iloc[[0, 30, 900, 5000, 8100, -1]].itertuples():
        assert row.log_bf10 == pytest.approx(log_evidence(row.terms) - null, abs=exact.error + 1e-8)


@reference_cases("all_subsets_g_prior")
def test_agrees_with_bms(case):
    spec, data = case["spec"], reference_data(case)
    data[spec["log_columns"]] = np.log(data[spec["log_columns"]])
    X = data[spec["predictors"]].assign(Intercept=1)
    exact = SpikeSlabRegression(X, data[spec["response"]], GPrior(spec["g"])).exact()
    got = {"mean_model_size": exact.inclusion.sum()}
    for name in spec["predictors"]:
        beta = exact.marginals[f"beta[{name}]"]
        got[f"pip[{name}]"] = exact.inclusion[name]
        got[f"post_mean[{name}]"], got[f"post_sd[{name}]"] = beta.mean(), beta.std()
    best = exact.best_models()
    assert ["+".join(terms) for terms in best["terms"]] == spec["top_models"]
    for name, row in zip(spec["top_models"], best.itertuples(), strict=True):
        got[f"prob[{name}]"], got[f"log_bf_vs_null[{name}]"] = row.probability, row.log_bf10
    assert_matches(case, got)


@reference_cases("regression_jzs")
def test_agrees_with_bayesfactor(case):
    spec = case["spec"]
    formula = f"{spec['response']} ~ {' + '.join(spec['predictors'])}"
    model = SpikeSlabRegression.from_formula(formula, reference_data(case), JZSPrior(spec["r"]))
    rows = model.exact().best_models(16).itertuples()
    assert_matches(case, {f"log_bf_vs_null[{'+'.join(row.terms)}]": row.log_bf10 for row in rows})


@every_slab
def test_draws_follow_the_marginals_and_the_predictive(prior):
    model = SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior)
    exact, size = model.exact(), 20_000
    draws = exact.joint_draws(size, np.random.default_rng(1))
    assert ((draws["beta"] != 0) == model.subsets.columns_of(draws["included"])).all()
    columns = [
        *draws["included"].T,
        *draws["beta"].T,
        *([draws["sigma"]] if "sigma" in draws else []),
    ]
    pairs = list(zip(exact.marginals.values(), columns, strict=True))
    pairs.append((exact.predictive(MTCARS[:1]).latent, draws["beta"] @ model.design.matrix[0]))
    limit = stats.kstwo.isf(1e-3 / len(pairs), size)  # one false alarm in 1000 for each slab
    for marginal, values in pairs:
        x = np.quantile(values, np.linspace(0.02, 0.98, 25), method="lower")
        assert np.abs(marginal.cdf(x) - (values <= x[:, None]).mean(axis=1)).max() < limit
    assert (
        np.abs(marginal.cdf(x) - (values + 0.1 * values.std() <= x[:, None]).mean(1)).max() > limit
    )


def test_coefficients_are_in_the_users_units():
    exact = SpikeSlabRegression.from_formula("dist ~ speed", example("cars")).exact()
    intercept, slope = exact.summary()["mean"][["beta[Intercept]", "beta[speed]"]]
    predicted = exact.predict(pd.DataFrame({"speed": [21]}))
    assert predicted["mean"].item() == pytest.approx(intercept + 21 * slope)


def test_models_and_results_pickle_and_keep_their_prior():
    model = pickle.loads(pickle.dumps(SpikeSlabRegression.from_formula(FORMULA, MTCARS)))
    exact = model.exact()
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(exact)).summary(), exact.summary())
    assert exact.draw(5, seed=1)["posterior"]["included"].sel(term="C(cyl)").shape == (4, 5)
    other = model.with_observed({"y": 2 * model.y - 7})
    assert other.prior == model.prior
    assert_equals_one_by_one(other)
