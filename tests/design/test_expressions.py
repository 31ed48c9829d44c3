"""An expression has R's value or is refused, whatever the order, gaps and labels of the rows."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from exactbayes.models.data.design import Design

NAN = np.nan
DATA = pd.DataFrame(
    {
        "y": [2.0, 3, 5, 7],
        "x": [1.0, 10, 100, 1000],
        "z": [-1.0, 20, 3, 0.5],
        "f": [True, False, True, False],
        "t": [0.15, 0.25, 0.35, 0.45],
        "g": list("abab"),
    }
)
SORTED = pd.DataFrame({"y": 1.0, "x": np.arange(1.0, 201), "g": ["a"] * 100 + ["b"] * 100})


def design_of(right, data=DATA, **options):
    return Design.from_formula(f"y ~ 0 + {right}", data, **options)[0]


@pytest.mark.parametrize(
    ("expression", "in_r"),
    [
        ("pmax(x, z, 50)", [50, 50, 100, 1000]),
        ("pmin(x, z, f)", [-1, 0, 1, 0]),
        ("log(x, 10)", [0, 1, 2, 3]),
        ("log(x, base=100)", [0, 0.5, 1, 1.5]),
        ("exp(f)", [np.e, 1, np.e, 1]),
        ("np.exp(x > 50)", [1, 1, np.e, np.e]),
        ("I(-f)", [-1, 0, -1, 0]),
        ("I(f - (x > 50))", [1, 0, 0, -1]),
        ("I(x - -z - 1)", [-1, 29, 102, 999.5]),
        ("I(2^-f)", [0.5, 1, 0.5, 1]),
        ("I(ifelse(f, 10, 2)^30)", [1e30, 2**30, 1e30, 2**30]),
        ("I((x > 3) & f)", [0, 0, 1, 0]),
        ("round(t, 1)", [0.1, 0.2, 0.3, 0.4]),
        ("round(t * 10)", [2, 2, 4, 4]),
        ("I(x / sum(f))", [0.5, 5, 50, 500]),
        ("I(log(z) > 0)", [NAN, 1, 1, 0]),
        ("ifelse(log(z) > 0, 5, 6)", [NAN, 5, 5, 6]),
        ("np.where(log(z) > 0, 5, 6)", [NAN, 5, 5, 6]),
        ("I((log(z) > 0) & f)", [NAN, 0, 1, 0]),
        ("I((log(z) > 0) | f)", [1, 1, 1, 0]),
    ],
)
def test_values_are_those_of_r(expression, in_r):
    expected = pd.Series(in_r, dtype=float).dropna()
    design = design_of(expression, missing="drop")
    assert design.index.equals(expected.index)
    assert_allclose(design.matrix[:, 0], expected, rtol=1e-14)
    assert_allclose(design.transform(DATA.loc[design.index]), design.matrix, rtol=1e-14)


@pytest.mark.parametrize(
    ("right", "advice"),
    [
        ("I(x + min(x, 0))", r"pmin\(a, b\)"),
        ("I(x - mean(x, 0.1))", "summarises one column"),
        ("I(x > 3 & f)", "in parentheses"),
        ("I(f | x > 3)", "in parentheses"),
        ("I(x & f)", "truth values"),
        ("I(!f)", "f == 0"),
        ("I(2 * x %% 3)", r"\(a % b\)"),
        ("x %in% g", "a / b"),
        ("abs(x, z)", "takes 1 argument"),
        ("np.maximum(x, z, t)", "takes 2 argument"),
        ("I(x - x[1])", r"iloc\[0\]"),
        ("I(x == '1')", "text with a number"),
        ("I(g * 2)", "labels are not numbers"),
        ("C(x, contr.treatment(base=1))", r"Treatment\(1\)"),
        ("(x + 1)^2", "intercept"),
        ("x - -z", "doubled"),
        (". - gg", "unknown column 'gg'"),
        ("ns(f, 3)", "ties"),
    ],
)
def test_what_could_differ_from_r_is_refused(right, advice):
    with pytest.raises(ValueError, match=advice):
        design_of(right)


def test_a_function_from_the_callers_module_comes_before_ours_and_a_librarys_after():
    log = math.log  # noqa: F841
    assert_allclose(Design.from_formula("y ~ 0 + log(x)", DATA)[0].matrix[:, 0], np.log(DATA.x))
    importer = globals() | {"__name__": "importer", "scale": MIXERS["maximum"]}
    design = eval("Design.from_formula('y ~ 0 + scale(x)', DATA)", importer, {})[0]
    assert_allclose(design.matrix[:, 0], DATA.x / 1000)


def test_the_order_of_knots_does_not_matter():
    first, second = (design_of(f"bs(x, knots={k})", SORTED) for k in ([50, 120], [120, 50]))
    assert_array_equal(first.matrix, second.matrix)


def test_a_table_of_contrasts_is_read_by_its_labels():
    coding = pd.DataFrame({"up": [1, -1]}, index=["b", "a"])  # noqa: F841
    design = Design.from_formula("y ~ C(g, coding)", DATA)[0]
    assert_array_equal(design.matrix[:, 1], [-1, 1, -1, 1])
    assert design_of("C(g, [[1], [-1]])").matrix.shape == (4, 2)


MIXERS = {
    "minimum": lambda x: x - x.min(),
    "maximum": lambda x: x / x.max(),
    "range": lambda x: (x - x.min()) / (x.max() - x.min()),
    "median": lambda x: 1.0 * (x > np.median(x)),
    "top": lambda x: 1.0 * (x > np.quantile(x, 0.99)),
    "trimmed": lambda x: np.minimum(x, np.quantile(x, 0.98)),
    "rank": lambda x: pd.Series(x).rank(),
    "running sum": np.cumsum,
    "running maximum": lambda x: np.maximum.accumulate(x),
    "lag": lambda x: pd.Series(x).shift(1, fill_value=0),
    "first": lambda x: x - np.asarray(x)[0],
}


@pytest.mark.parametrize("order", ["rising", "falling", "shuffled"])
@pytest.mark.parametrize("mix", MIXERS.values(), ids=MIXERS)
def test_a_function_that_mixes_rows_never_predicts(mix, order):
    orders = {"rising": SORTED, "falling": SORTED[::-1]}
    data = orders.get(order, SORTED.sample(frac=1, random_state=0)).reset_index(drop=True)
    designs = Design.from_formula("y ~ mix(x)", data)[0], Design.from_array(data.x, mix)
    for design in designs:
        assert_allclose(design.matrix[:, -1], mix(data.x))
        with pytest.raises(ValueError, match="depend on the others"):
            design.transform([21.0])


@pytest.mark.parametrize("gap", ["y", "x", "z"])
@pytest.mark.parametrize(
    "term", ["x.shift(1)", "x.shift(1, fill_value=0)", "x.diff()", "x.cumsum()", "x.rank()"]
)
def test_terms_see_the_rows_that_are_dropped(term, gap):
    data = pd.DataFrame(np.random.default_rng(0).random((9, 3)), columns=["y", "x", "z"])
    data.loc[4, gap] = NAN
    expected = data.assign(x=eval(term, {"x": data.x})).dropna()
    design = design_of(f"z + {term}", data, missing="drop")
    assert design.index.equals(expected.index)
    assert design.n_dropped == 9 - len(expected)
    assert_array_equal(design.matrix, expected[["z", "x"]])


def test_a_lag_within_groups_drops_each_groups_first_row():
    design = design_of("I(x.groupby(g).shift(1))", missing="drop")
    assert (design.index.tolist(), design.matrix[:, 0].tolist()) == ([2, 3], [1, 10])
    with pytest.raises(ValueError, match="depend on the others"):
        design.transform(DATA)


def test_a_function_neither_trips_on_a_gap_nor_hides_it():
    data = DATA.assign(x=[1, NAN, 3, 5])
    whole, high = (lambda x: x.astype(int)), (lambda x: x > x.median())  # noqa: F841
    for term, expected in ("whole(x)", [1, 3, 5]), ("high(x)", [0, 0, 1]):
        design = Design.from_formula(f"y ~ {term}", data, "drop")[0]
        assert_array_equal(design.matrix[:, 1], expected)


def test_centres_come_from_all_rows_and_levels_from_those_kept():
    data = DATA.assign(y=[1, 2, 3, NAN], g=list("abac"))
    design = design_of("center(x) + g", data, missing="drop")
    assert_allclose(design.matrix[:, 0], DATA.x[:3] - DATA.x.mean())
    assert design.columns[1:] == ("g[a]", "g[b]")
    assert design_of("log(x - min(x))", missing="drop").n_dropped == 1


DAYS = pd.date_range("2020-01-01", periods=4, freq="MS")


@pytest.mark.parametrize("dates", [DAYS, DAYS.strftime("%Y-%m-%d"), DAYS.to_period(), DAYS.date])
def test_dates_in_any_storage_are_days(dates):
    data = DATA.assign(d=dates)
    for design in design_of("d", data), Design.from_array(data[["d"]]):
        assert_array_equal(design.matrix[:, 0], [18262, 18293, 18322, 18353])
        assert_array_equal(design.transform(["2020-01-02"]), [[18263]])
    assert_array_equal(design_of("I(d >= '2020-03-01')", data).matrix[:, 0], [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("fitted", "new"),
    [(DATA.x, DAYS[0]), (DAYS, 18262), (DAYS.tz_localize("Asia/Tokyo"), DAYS[0])],
)
def test_new_values_must_be_of_the_kind_fitted(fitted, new):
    data = DATA.assign(d=fitted)
    for design in design_of("scale(d)", data), Design.from_array(data[["d"]], np.sqrt):
        for rows in {"d": new}, [new]:
            with pytest.raises(ValueError, match="'d' of new must hold"):
                design.transform(rows)


def test_the_callers_function_gets_text_as_text():
    month = lambda d: pd.to_datetime(d).dt.month  # noqa: E731, F841
    design = Design.from_formula("y ~ month(d)", DATA.assign(d=DAYS.astype(str)))[0]
    assert_array_equal(design.matrix[:, 1], [1, 2, 3, 4])


@pytest.mark.parametrize(
    "labels", [["1.1", "1.10"], [10**17, 10**17 + 1], ["2020-01", "2020-01-01"], ["01", "1"]]
)
def test_labels_stay_apart(labels):
    design = design_of("C(g)", DATA.assign(g=labels * 2))
    assert design.columns == tuple(f"C(g)[{label}]" for label in labels)
    assert_array_equal(design.transform({"g": labels[::-1]}), [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("right", "labels", "new", "message"),
    [
        ("C(g)", [1, "1", "a", "a"], None, "both the labels"),
        ("C(g)", ["1.1", "1.10"] * 2, 1.1, "give 1.1 as text"),
        ("C(g)", [1.1, 2.5] * 2, "1.10", "unknown"),
        ("C(g)", [0, 1] * 2, True, "unknown"),
        ("C(g % 10)", [10**17, 10**17 + 1] * 2, None, "long whole numbers"),
    ],
)
def test_labels_that_could_merge_are_refused(right, labels, new, message):
    with pytest.raises(ValueError, match=message):
        design_of(right, DATA.assign(g=labels)).transform({"g": new})


def test_true_is_not_the_label_one():
    with pytest.raises(ValueError, match="both the labels"):
        design_of("C(g)", DATA.assign(g=[True, 1, "a", "a"]))


@pytest.mark.parametrize("term", ["I(x * w)", "pmax(x, w)", "I(x * other.z)", "x.sort_values()"])
def test_rows_are_paired_by_their_labels_or_not_at_all(term):
    other, w = DATA, DATA.z  # noqa: F841
    with pytest.raises(ValueError, match="row labels"):
        Design.from_formula(f"y ~ {term}", DATA[::-1])


def test_a_series_with_the_same_labels_and_a_lookup_table_are_taken():
    data = DATA[::-1].assign(x=[1000, NAN, 10, 1])
    w, worth = data.z, pd.Series([1, 2, 3, 4], list("abcd"))  # noqa: F841
    design = Design.from_formula("y ~ 0 + I(x * w) + g.map(worth)", data, "drop")[0]
    assert_array_equal(design.matrix, [[500, 2], [200, 2], [-1, 1]])


@pytest.mark.parametrize(
    ("features", "message"),
    [(lambda d: d.x * DATA.z, "by their labels"), (lambda d: d.sort_values("x"), "in the order")],
)
def test_a_feature_map_cannot_pair_the_wrong_rows(features, message):
    with pytest.raises(ValueError, match=message):
        Design.from_array(DATA[["x"]][::-1], features)


def test_errors_name_rows_by_the_datas_index():
    with pytest.raises(ValueError, match=r"log\(z\) has missing or infinite values in line 2;"):
        design_of("log(z)", DATA.set_axis(pd.RangeIndex(2, 6, name="line")))
