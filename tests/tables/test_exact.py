"""The tests of tables against R, high precision and plain integration."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

from exactbayes.models import ContingencyTest, TwoProportionTest
from tests.data import reference_cases
from tests.tables.precise import log_bf10

PLANS = "none", "total", "rows", "columns"
HARD = [
    [[0, 5, 1], [3, 0, 0]],
    [[10**9, 10**9 + 40_000], [10**9 - 7, 10**9]],
    [[10**9, 0], [0, 10**9]],
    [[10**9, 3], [10**9, 0]],
    [[1, 10**9], [10**9, 10**9]],
    [[300_000_017, 600_000_000, 2], [100_000_000, 200_010_000, 0], [1, 0, 5]],
]


@reference_cases("contingency")
def test_reference_values(case):
    spec = case["spec"]
    exact = ContingencyTest(spec["counts"], spec["fixed"], spec["concentration"]).exact()
    assert exact.log_bf10 == pytest.approx(case["expected"]["log_bf10"], abs=1e-10)


@pytest.mark.parametrize("counts", HARD, ids=str)
def test_no_digits_cancel_from_empty_cells_to_billions(counts):
    for fixed in PLANS:
        for a in 1, 2.5, 1e4:
            exact, truth = ContingencyTest(counts, fixed, a).exact(), log_bf10(counts, fixed, a)
            assert abs(exact.log_bf10 - truth) < exact.error < 1e-7 + 1e-14 * abs(truth)


@pytest.mark.parametrize("counts", [[[0, 4], [7, 1]], [[60_000, 70_000], [50_000, 10**6]]])
def test_both_margins_fixed_is_the_sum_over_tables(counts):
    (y00, y01), (y10, y11) = counts
    k = np.arange(-min(y00, y11), min(y01, y10) + 1)
    tables = np.c_[y00 + k, y01 - k, y10 - k, y11 + k].astype(float)
    weights = ((tables + 1) * (tables + 2)).prod(axis=1)  # Γ(y + 3) / y!
    with mp.workdps(40):
        null = mp.binomial(y00 + y01, y00) * mp.binomial(y10 + y11, y10)
        log_null = float(mp.log(null / mp.binomial(y00 + y01 + y10 + y11, y00 + y10)))
    truth = np.log(weights[k == 0][0] / weights.sum()) - log_null
    assert ContingencyTest(counts, "both", 3).exact().log_bf10 == pytest.approx(truth, abs=1e-9)


@pytest.mark.parametrize("counts", [(3, 10, 9, 12), (0, 4, 0, 30), (5, 5, 0, 7)], ids=str)
def test_the_contrasts_are_those_of_two_betas(counts):
    k_a, n_a, k_b, n_b = counts
    a, b = stats.beta(k_a + 1, n_a - k_a + 1), stats.beta(k_b + 1, n_b - k_b + 1)
    exact = TwoProportionTest(*counts).exact()

    def below(bound, kink=0.5):
        return integrate.quad(lambda p: a.pdf(p) * b.cdf(bound(p)), 0, 1, points=[kink])[0]

    assert exact.prob_b_better == pytest.approx(1 - below(lambda p: p), abs=1e-9)
    d, odds = exact.risk_difference.ppf(0.2), exact.odds_ratio.ppf(0.9)
    assert below(lambda p: p + d, -d % 1) == pytest.approx(0.2, abs=1e-7)
    assert below(lambda p: odds * p / (1 - p + odds * p)) == pytest.approx(0.9, abs=1e-7)
    assert exact.risk_difference.std() == pytest.approx(np.hypot(a.std(), b.std()))


@pytest.mark.parametrize(
    "counts",
    [
        (0, 10**9, 3, 10**9),
        (10**8, 10**9, 10**8 + 30_000, 10**9),
        (10**9, 10**9, 0, 10**9),
        (1, 2, 10**8, 10**9),
    ],
    ids=str,
)
def test_the_contrasts_have_the_right_moments_at_a_billion(counts):
    k_a, n_a, k_b, n_b = counts
    shapes = np.array([k_b, n_a - k_a, k_a, n_b - k_b]) + 1.0
    a, b = stats.beta(*shapes[[2, 1]]), stats.beta(*shapes[[0, 3]])
    exact = TwoProportionTest(*counts).exact()
    mean, variance = (np.array([float(mp.psi(k, x)) for x in shapes]) for k in (0, 1))
    for found, centre, sd in [
        (exact.slab, mean @ [1, 1, -1, -1], np.sqrt(variance.sum())),
        (exact.risk_difference, b.mean() - a.mean(), np.hypot(a.std(), b.std())),
    ]:
        assert (found.mean(), found.std()) == pytest.approx((centre, sd), abs=1e-6 * sd, rel=0)


@pytest.mark.parametrize("n", [5, 2000, 10**9])
def test_a_one_sided_factor_keeps_its_digits_when_the_data_point_away(n):
    # With n successes against none, p(data | H1) / p(data | H0) = 2 ∫ x^n (1 - x)^(n + 1) dx
    # / ((n + 1) B(n + 1, n + 1)), which is 1 / (n + 1).
    exact = TwoProportionTest(n, n, 0, n, alternative="greater").exact()
    assert abs(exact.log_bf10 + np.log(n + 1)) < exact.error < 1e-9 + 2e-14 * n
    assert exact.risk_difference.ppf(0.001) > 0
    draws = exact.joint_draws(4000, np.random.default_rng(0))
    assert (draws["risk_difference"] >= 0).all()


def test_one_sided_draws_are_those_that_rejection_gives():
    rng = np.random.default_rng(0)
    exact = TwoProportionTest(2, 3, 1, 40, alternative="greater", prior_null=1e-9).exact()
    found = exact.joint_draws(5000, rng)["share"][:, :, 1]
    rates = rng.beta([3, 2], [2, 40], (2_000_000, 2))
    kept = rates[rates[:, 1] > rates[:, 0]]
    for ours, theirs in zip(found.T, kept.T, strict=True):  # false alarms: 2 in 10,000
        assert (
            stats.ks_2samp(ours, theirs).pvalue > 1e-4 > stats.ks_2samp(1.2 * ours, theirs).pvalue
        )


@pytest.mark.parametrize("alternative", ["less", "greater"])
def test_under_the_null_a_one_sided_test_draws_the_pooled_rate(alternative):
    exact = TwoProportionTest(2, 9, 6, 11, alternative=alternative).exact()
    draws = exact.joint_draws(4000, np.random.default_rng(0))
    rates = draws["share"][draws["is_null"] == 1, 0, 1]
    right, wrong = (stats.kstest(rates, stats.beta(a, 13).cdf).pvalue for a in (9, 11))
    assert right > 1e-4 > wrong  # false alarms: 1 in 10,000


def test_the_two_sides_average_to_the_table_with_fixed_rows():
    sides = [TwoProportionTest(7, 30, 15, 33, (2, 2), alternative=s) for s in ("less", "greater")]
    table = ContingencyTest([[23, 7], [18, 15]], "rows", 2).exact()
    assert np.mean([side.exact().bf10 for side in sides]) == pytest.approx(table.bf10, rel=1e-9)


def test_an_informed_slab_has_beta_binomial_evidence():
    test = TwoProportionTest(7, 300, 15, 330, slab=(3, 90))
    apart = stats.betabinom.logpmf([7, 15], [300, 330], 3, 90).sum()
    together = stats.betabinom.logpmf(22, 630, 5, 179) + stats.hypergeom.logpmf(7, 630, 22, 300)
    assert test.exact().log_bf10 == pytest.approx(apart - together)
    widest = TwoProportionTest(7, 300, 15, 330, slab=(1, 30)).exact().log_bf10
    assert test.bayes_factor_by_scale().log_bf10.iloc[-1] == pytest.approx(widest)


def test_columns_give_the_table_whatever_their_labels_and_order():
    x, y = np.random.default_rng(0).integers(0, [[3], [2]], (2, 60))
    labels = pd.Categorical(np.array(["c", "a", "b"])[x], ["unused", "b", "c", "a"])
    test = ContingencyTest.from_columns(labels, y == 0, fixed="none")
    table = pd.crosstab(x, y)
    assert test.exact().log_bf10 == pytest.approx(ContingencyTest(table, "none").exact().log_bf10)
    long = table.stack().reset_index()
    weighted = ContingencyTest.from_columns(long.row_0, long.col_0, long[0])
    np.testing.assert_array_equal(weighted.counts, table)
    first = ContingencyTest.from_columns(x[:30], y[:30], fixed="none").exact().log_bf10
    assert test.bayes_factor_by_n([1, 30]).log_bf10.to_dict() == {30: pytest.approx(first)}
    narrow = ContingencyTest(table, "none", 4).exact().log_bf10
    assert test.bayes_factor_by_scale([0.25]).log_bf10.item() == pytest.approx(narrow)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([[1, 2], [3, -1]],), "negative or fractional values in row 1"),
        (
            (pd.DataFrame([[1.5, 2], [3, 1]], ["a", "b"]),),
            "fractional values in the row labelled 'a'",
        ),
        (([[1, 2], [0, 0], [3, 1]],), "nothing in row 1"),
        ((pd.DataFrame({"u": [1, 2], "v": [0, 0]}),), "nothing in the column labelled 'v'"),
        (([[1, 2, 3]],), "at least 2 × 2"),
        ((pd.crosstab([0, 1, 1], [[0, 0, 1]], margins=True),), "holds the totals"),
        (([[1, 2, 3], [3, 2, 1]], "both"), "for a 2 × 2 table"),
        (([[1, 2], [3, 4]], "cols"), "did you mean 'columns'"),
        (([[1, 2], [3, 4]], "rows", 0.5), "concentration"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        ContingencyTest(*arguments)
