"""Every sampling plan has one density on the exact side, in PyMC and in the fast form."""

import numpy as np
import pytest

from exactbayes.inference import load, save, validate
from exactbayes.inference.checks.same_density import log_joint
from exactbayes.models import ContingencyExact, ContingencyTest, ProportionTest, TwoProportionTest
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density

WIDE = [[0, 5, 1], [3, 2, 2]]
TESTS = {
    **{
        plan: ContingencyTest(WIDE, plan, 1.7, prior_null=0.3)
        for plan in ("none", "total", "rows", "columns")
    },
    "both": ContingencyTest([[4, 1], [2, 6]], "both", 1.7),
    "greater": TwoProportionTest(2, 9, 6, 11, (1.7, 3), alternative="greater"),
    "less": TwoProportionTest(2, 9, 6, 11, (1.7, 3), alternative="less"),
}


@pytest.mark.parametrize("test", TESTS.values(), ids=TESTS)
def test_the_three_statements_agree(test):
    assert_bayes_rule_holds(test)
    assert_form_has_the_textbook_density(test)


@pytest.mark.parametrize(
    "test",
    [ProportionTest(3 * 10**9 + 10**5, 6 * 10**9), ContingencyTest([[3e9, 3e9], [1e9, 1e9 + 1e5]])],
    ids=["proportion", "table"],
)
def test_counts_beyond_32_bits_reach_pymc_whole(test):
    assert_bayes_rule_holds(test, allowed=1e-3)  # PyMC's log factorials round at 3e-5


def test_the_samplers_refuse_a_table_whose_density_pymc_would_round():
    with pytest.raises(ValueError, match="the samplers take a table of at most"):
        TwoProportionTest(1, 10**11, 2, 10**11).sampling_form()


def test_each_hypothesis_is_the_model_given_its_indicator():
    test, rng = TESTS["both"], np.random.default_rng(0)
    draws = test.exact().joint_draws(4, rng)
    draws["share_h0"] = draws["share_h1"][:, 1]
    whole = [log_joint(test.to_pymc(), {**draws, "is_null": np.full(4, k)}) for k in (1, 0)]
    parts = [log_joint(model, draws) for model in test.hypotheses()]
    # What is left is the prior of the idle variables, which no data change.
    other = test.with_observed({"counts": np.array([1, 3, 5, 2])})
    for k, model in enumerate(other.hypotheses()):
        left = log_joint(other.to_pymc(), {**draws, "is_null": np.full(4, 1 - k)})
        gaps = left - log_joint(model, draws), whole[k] - parts[k]
        np.testing.assert_allclose(*gaps)


@pytest.mark.parametrize("name", ["columns", "greater"])
def test_a_saved_result_prints_as_it_did(name, tmp_path):
    exact = TESTS[name].exact()
    save(exact, tmp_path / "test.nc")
    saved = load(tmp_path / "test.nc")
    assert saved.log_bf10 == exact.log_bf10
    assert [line[:30] for line in str(saved).split("\n")] == [
        line[:30] for line in str(exact).split("\n")
    ]


def test_validate_sees_wrong_draws_of_a_variable_that_has_no_marginal(monkeypatch):
    right = ContingencyExact.joint_draws

    def too_large(self, size, rng):
        draws = right(self, size, rng)
        return draws | {"total": 1.2 * draws["total"]}

    monkeypatch.setattr(ContingencyExact, "joint_draws", too_large)
    (reason,) = validate(TESTS["none"], seed=1).reasons
    assert reason.startswith("total, worst cdf of exact draws")
