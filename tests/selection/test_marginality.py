import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

from exactbayes.inference import validate
from exactbayes.models import BetaBinomial, GPrior, SpikeSlabRegression
from tests.selection.cases import MTCARS, OneByOne, assert_equals_one_by_one

FORMULA = "mpg ~ wt * C(cyl) + I(wt^2) + qsec"
every_prior = pytest.mark.parametrize(
    "prior_inclusion", [[0.3, 0.6, 0.5, 0.8, 0.7], BetaBinomial(0.7, 2)], ids=["fixed", "rate"]
)


def select(*args, **options):
    return SpikeSlabRegression.from_formula(FORMULA, MTCARS, *args, **options)


@every_prior
@pytest.mark.parametrize("prior", [None, GPrior(7)])
def test_the_sum_is_over_the_subsets_that_have_their_lower_terms(prior, prior_inclusion):
    model = select(prior, prior_inclusion)
    exact, truth = assert_equals_one_by_one(model)
    assert len(truth.included) == len(exact.best_models(100)) == 16
    assert "over 16 subset" in model.describe()
    assert "wt:C(cyl) enters only with wt, C(cyl)" in model.describe()

    is_in = pd.DataFrame(truth.included == 1, columns=model.subsets.terms)

    def log_mean_evidence(where):
        return special.logsumexp(
            truth.log_evidences[where], b=special.softmax(truth.log_prior[where])
        )

    factor, crossed = is_in["C(cyl)"], is_in["wt:C(cyl)"]
    for term, marginality, inside, outside in [
        ("C(cyl)", True, factor & ~crossed, ~factor),
        ("C(cyl)", False, factor, ~factor),
        ("wt:C(cyl)", True, crossed, factor & is_in["wt"] & ~crossed),
    ]:
        expected = log_mean_evidence(inside) - log_mean_evidence(outside)
        assert model.term_log_bf10(term, marginality=marginality) == pytest.approx(expected)


def test_without_marginality_every_subset_counts():
    _, truth = assert_equals_one_by_one(select(GPrior(), marginality=False))
    assert len(truth.included) == 32


def test_certain_terms_settle_the_terms_that_they_are_linked_to():
    assert select(forced="wt:C(cyl)").exact().inclusion[["wt", "C(cyl)"]].tolist() == [1, 1]
    inclusion = select(None, pd.Series({"qsec": 0.2, "wt": 0})).exact().inclusion
    assert list(inclusion.index[inclusion > 0]) == ["C(cyl)", "qsec"]
    with pytest.raises(ValueError, match="is always in, but it contains 'wt'"):
        select(None, {"wt": 0}, forced="I(wt^2)")


def test_many_crossed_terms_are_summed_in_batches():
    formula = "mpg ~ (wt + hp + qsec + drat + disp + carb)^2"
    exact = SpikeSlabRegression.from_formula(formula, MTCARS, GPrior()).exact()
    models = exact.best_models(10**5)
    assert len(models) == sum(special.comb(6, k) * 2 ** (k * (k - 1) // 2) for k in range(7))
    weights = special.softmax(models["log_bf10"])
    np.testing.assert_allclose(models["probability"], weights)
    for term, inclusion in exact.inclusion.items():
        assert inclusion == pytest.approx(weights @ [term in terms for terms in models["terms"]])


@every_prior
def test_the_pymc_indicators_have_the_renormalised_prior(prior_inclusion):
    model, size = select(None, prior_inclusion), 2000
    truth, included = OneByOne(model), model.to_pymc()["included"]
    logp = pm.logp(included, np.vstack([truth.included, [0, 1, 1, 1, 0]])).eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(logp, [*truth.log_prior, -np.inf])
    draws = pm.draw(included, size, random_seed=1)
    counts = (draws[:, None] == truth.included).all(axis=2).sum(axis=0)
    assert counts.sum() == size
    assert stats.chisquare(counts, size * np.exp(truth.log_prior)).pvalue > 1e-4
    assert stats.chisquare(counts).pvalue < 1e-4


def test_validate_agrees_and_catches_the_prior_over_all_subsets():
    formula = "mpg ~ 0 + C(cyl) * wt + qsec"
    result = validate(
        SpikeSlabRegression.from_formula(formula, MTCARS, None, BetaBinomial()), seed=1
    )
    assert result.verdict == "agrees", result
    other = SpikeSlabRegression.from_formula(
        formula, MTCARS, None, BetaBinomial(), marginality=False
    )
    assert validate(other, idata=result.idata, seed=1).verdict == "disagrees"
