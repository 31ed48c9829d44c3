import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from exactbayes.models.data.design import Design
from tests.data import example
from tests.memory import peak_bytes

CARS = example("mtcars").assign(engine=lambda d: np.where(d.vs, "straight", "vee"))


def design_of(formula, data=CARS, **options):
    return Design.from_formula(formula, data, **options)[0]


@pytest.mark.parametrize(
    "right",
    [
        "wt * C(cyl) + hp",
        "0 + engine + C(gear)",
        "engine:C(cyl)",
        "wt:engine + (hp + qsec + drat)**2",
        "engine / wt",
        "wt * hp - 1",
        "C(cyl, contr.sum) * C(gear, contr.helmert)",
        "poly(wt, 3) + bs(hp, df=4):engine + scale(qsec) + center(drat) + log(disp)",
    ],
)
def test_the_matrix_and_new_rows_match_formulaic_on_its_own(right):
    train, new = CARS.iloc[2:], CARS.iloc[:2]
    design, expected = design_of(f"mpg ~ {right}", train), formulaic.model_matrix(right, train)
    assert design.columns == tuple(expected.columns)
    assert_allclose(design.matrix, expected, atol=1e-12)
    assert_allclose(design.transform(new), expected.model_spec.get_model_matrix(new), atol=1e-12)


def test_r_spellings_mean_what_they_mean_in_r():
    design = design_of("mpg ~ I(hp^10) + as.factor(cyl) + poly(wt, 2, raw=TRUE) + I(-gear^2)")
    assert design.columns[2:4] == ("factor(cyl)[T.6]", "factor(cyl)[T.8]")
    assert_allclose(design.matrix[:, 1], [float(int(hp) ** 10) for hp in CARS.hp])
    assert_allclose(design.matrix[:, 4:], np.c_[CARS.wt, CARS.wt**2, -(CARS.gear**2)])
    assert design.term("I(hp^10)") == "I(hp ** 10)"
    assert_array_equal(design_of("mpg ~ 0 + I((wt > 2) + (wt > 3))").matrix.max(), 2)


def test_dotted_names_and_the_dot():
    iris = example("iris")
    design = design_of("log(Sepal.Length) ~ . - Species + log(Petal.Width)", iris)
    assert list(design.terms) == ["Intercept", *iris.columns[1:4], "log(Petal.Width)"]


def test_a_response_in_two_parts_and_one_of_labels():
    _, counts = Design.from_formula("cbind(gear, 8 - gear) ~ wt", CARS)
    assert_array_equal(counts, np.c_[CARS.gear, 8 - CARS.gear])
    assert Design.from_formula("engine ~ wt", CARS)[1].tolist() == CARS.engine.tolist()


def test_a_natural_spline_is_straight_beyond_the_data():
    design = design_of("mpg ~ ns(wt, 3)")
    assert np.linalg.matrix_rank(design.matrix) == 4
    assert_allclose(np.diff(design.transform([7, 8, 9]), 2, axis=0), 0, atol=1e-10)


def test_the_callers_functions_and_constants_are_kept_through_a_pickle():
    degree, halve = 2, lambda x: x / 2  # noqa: F841
    design = Design.from_formula("mpg ~ halve(wt) + bs(hp, df=3 + degree)", CARS)[0]
    copy = pickle.loads(pickle.dumps(design))
    assert_allclose(copy.transform(CARS.iloc[5:6]), design.matrix[5:6])
    assert_allclose(copy.matrix[:, 1], CARS.wt / 2)
    assert not copy.matrix.flags.writeable


def test_summaries_keep_their_training_values():
    design = design_of("mpg ~ 0 + I((wt - wt.mean()) / sd(wt))")
    assert_allclose(design.transform({"wt": 1}), [[(1 - CARS.wt.mean()) / CARS.wt.std()]])


def test_a_function_that_mixes_rows_fits_but_does_not_predict():
    with pytest.raises(ValueError, match="depend on the others"):
        design_of("mpg ~ wt.rank()").transform(CARS)


@pytest.mark.parametrize(
    "new",
    [
        {"wt": 3, "cyl": 6},
        {"cyl": [6.0], "wt": 3.0},
        [{"wt": 3, "cyl": 6, "other": None}],
        pl.DataFrame({"cyl": [6], "wt": [3]}),
        pd.DataFrame({"cyl": pd.Categorical([6], [6, 99]), "wt": pd.array([3], "Int64")}, [7]),
    ],
)
def test_new_rows_in_any_container(new):
    assert_array_equal(design_of("mpg ~ C(cyl) + wt").transform(new), [[1, 1, 0, 3]])


def test_storage_and_index_change_nothing():
    formula = "mpg ~ C(cyl) * wt + engine"
    levels = pd.CategoricalDtype(["unused", "straight", "vee"])
    odd = CARS.convert_dtypes().astype({"engine": levels}).set_axis([3, 1] * 16)
    expected = design_of(formula)
    for data in odd, pl.from_pandas(CARS), CARS.astype(object), CARS.to_dict("list"):
        design = design_of(formula, data)
        assert design.columns == expected.columns
        assert_array_equal(design.matrix, expected.matrix)


def test_names_and_labels_are_never_evaluated():
    names = ["1/0", "a`b", "class", "log", "C", "x ~ y", "{}"]
    data = pd.DataFrame(np.random.default_rng(0).random((9, 7)), columns=names)
    data = data.assign(y=1.0, g=["_c0_", "{name}", "1/0"] * 3)
    design = design_of("y ~ . + log(log) + log(`1/0`)", data)
    assert design.columns[1:8] == tuple(names)
    assert design.columns[8:] == ("g[T._c0_]", "g[T.{name}]", "log(log)", "log(`1/0`)")
    assert_array_equal(design.matrix[:, 1:8], data[names])


def test_dropping_counts_rows_and_comes_after_the_transform():
    data = pd.DataFrame({"y": [1, 2, None, 4, 5, 6], "x": [0, 1, 2, 3, 4, np.inf], "unused": None})
    design, y = Design.from_formula("y ~ center(log(x))", data, missing="drop")
    assert (design.n_dropped, y.tolist()) == (3, [2, 4, 5])
    assert_allclose(design.matrix[:, 1], np.log([1, 3, 4]) - np.log(24) / 4)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("mpg ~ wtt", "unknown column 'wtt': did you mean 'wt'"),
        ("mgp ~ log(wt)", "did you mean 'mpg'"),
        ("mpg ~ lg(wt)", "unknown function 'lg'"),
        ("mpg ~ wt^2", r"write I\(wt\^2\)"),
        ("mpg ~ scale(log(carb - 1))", "infinite values in rows 2, 3, 5,"),
        ("mpg ~ gap", "column 'gap' has missing or infinite values in row 4 "),
        ("mpg ~ stray", "'stray' holds numbers but also 'heavy' in row 4 "),
        ("mpg ~ log(stray)", "'heavy' in row 4 "),
        ("stray ~ wt", "'heavy' in row 4 "),
        ("mpg ~ commas", "numbers as text"),
        ("mpg ~ top speed", "backticks: `top speed`"),
        ("mpg ~ mpg + wt", "also among the terms"),
        ("mpg ~ poly(am, 2)", "distinct values, 2"),
        ("mpg ~ C(wt > 0)", "one level"),
        ("mpg ~ C(cyl, 4)", "the coding must be like"),
        ("factor(am, levels=[1, 0]) ~ wt", "success="),
        ("mpg ~ wt +", "cannot read"),
        ("mpg ~ wt | cyl", "stands alone"),
        ("mpg", "response ~ terms"),
    ],
)
def test_mistakes_name_their_cause(formula, message):
    text, fifth = CARS.wt.astype(str), CARS.index == 4
    data = CARS.assign(
        gap=CARS.wt.mask(fifth),
        stray=text.mask(fifth, "heavy"),
        commas=text.str.replace(".", ","),
        **{"top speed": 1.0},
    )
    with pytest.raises(ValueError, match=message):
        design_of(formula, data)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ({"cyl": 5, "wt": 1}, r"unknown C\(cyl\) level '5'"),
        ({"cyl": 4}, "unknown column 'wt'"),
        ({"cyl": 4, "wt": [1, 0]}, r"log\(wt\) has missing or infinite values in row 1 "),
        ({"cyl": 4, "wt": "heavy"}, "'wt' of new must hold numbers"),
    ],
)
def test_bad_new_rows(new, message):
    with pytest.raises(ValueError, match=message):
        design_of("mpg ~ C(cyl) + log(wt)").transform(new)


@pytest.mark.parametrize("right", ["C(row)", "C(row % 900):C(row % 899)"])
def test_too_many_levels_are_refused_before_allocating(right):
    data = pd.DataFrame({"y": 1.0, "row": np.arange(50_000)})

    def refuse():
        with pytest.raises(ValueError, match="may have 1000"):
            design_of(f"y ~ {right}", data)

    assert peak_bytes(refuse) < 20e6


def test_a_long_table_needs_little_more_than_its_matrix():
    data = pd.DataFrame(np.random.default_rng(0).random((100_000, 21))).add_prefix("x")
    assert peak_bytes(lambda: design_of("x0 ~ .", data)) < 1.3 * data.size * 8


def test_arrays_do_not_import_formulaic():
    code = (
        "import sys; from exactbayes.models.data.design import Design; Design.from_array([1, 2]);"
        "sys.exit('formulaic' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
