"""Input on which a plausible but meaningless answer would be easy to give."""

import numpy as np
import pytest
from scipy import stats

from exactbayes import models as m


@pytest.mark.parametrize(
    ("marginals", "cause"),
    [
        ([stats.beta(8, 4)], "dict"),
        ({"p": 0.3}, "has no mean"),
        ({"p": stats.beta}, "parameters"),
        ({"p": stats.norm([0, 1], 1)}, r"p\[0\]"),
    ],
)
def test_a_claim_names_a_marginal_that_is_none(marginals, cause):
    with pytest.raises(ValueError, match=cause):
        m.Exact(marginals=marginals)


def test_a_claim_may_leave_out_its_marginals():
    assert m.Exact(marginals=None, log_evidence=1).summary().empty


def test_text_does_not_pair_samples():
    with pytest.raises(ValueError, match="paired"):
        m.TTest([1, 2, 4], [2, 2, 7], paired="no")


def test_a_constant_has_no_best_gp():
    model = m.GaussianProcess([0, 1, 2], [1, 1, 1], kernel=m.kernels.Matern(1, 1), noise_sd=0.1)
    with pytest.raises(ValueError, match="no maximum"):
        model.optimize()


def test_rounding_is_not_significant_in_an_exact_fit():
    x, z = np.random.default_rng(5).normal(size=(2, 25))
    fit = m.LinearRegression.from_formula("y ~ x + z", {"x": x, "z": z, "y": 1 + 2 * x})
    fit = fit.least_squares()
    np.testing.assert_array_equal(fit.summary().p_value, [0, 0, np.nan])
    assert np.isnan(fit.wald_test("z").p_value)
    assert fit.wald_test("x").p_value == 0


def test_a_prior_setting_may_be_a_column():
    assert m.NormalPrior([[1], [2]], 1).mean.tolist() == [1, 2]
