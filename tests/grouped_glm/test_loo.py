import numpy as np
import pytest
from scipy import stats

from exactbayes.models import (
    HalfNormal,
    LogisticRegression,
    NegativeBinomialRegression,
    NormalPrior,
)
from tests.data import example

CASES = {
    LogisticRegression: "cbind(incidence, size - incidence) ~ 1 + (1 | herd)",
    NegativeBinomialRegression: "incidence ~ 1 + (1 | herd)",
}


@pytest.mark.parametrize(("family", "formula"), CASES.items(), ids=["logit", "negative binomial"])
def test_leaving_a_row_out_gives_the_ratio_of_evidences(family, formula):
    def fit(rows):
        return family.from_formula(formula, rows, NormalPrior(0, 3), group_sd=HalfNormal(1)).exact()

    herds = example("cbpp").head(14)
    loo = (whole := fit(herds)).loo()
    order = np.argsort(loo.elpd_i.values)
    for row in order[[0, -1]]:  # the first is integrated afresh, and the last only reweighted
        rest = fit(herds.drop(index=row))
        # One false alarm in 1000 over the four rows, for weights with a relative sd of one.
        errors = whole.error, rest.error, whole.effective_draws**-0.5
        allowed = stats.norm.isf(1e-3 / 8) * np.linalg.norm(errors)
        assert abs(loo.elpd_i[row] - (whole.log_evidence - rest.log_evidence)) < allowed < 0.1
    assert loo.p > 0.1 * len(herds)  # so the predictions of the whole fit would not pass
