"""Group terms and offsets in a formula."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from exactbayes.models import Design

DATA = pd.DataFrame(
    {
        "y": [1.0, 2, 4, 3, 6, 5],
        "x": [0.0, 1, 2, 3, np.nan, 5],
        "t": [1.0, 2, 3, 4, 5, 6],
        "site": [10, 10, 9, 9, 8, 9],
        "plot": ["1.1", "1.10", "1.1", "1.1", "1.1", "1.10"],
    }
)


def design_of(formula):
    return Design.from_formula(formula, DATA, "drop")[0]


@pytest.mark.parametrize(
    ("right", "fixed", "groups"),
    [
        ("(1 | site)", ("Intercept",), ["(1 | site)"]),
        ("x + (x | site)", ("Intercept", "x"), ["(x | site)"]),
        ("(1 + x || site) + x - 1", ("x",), ["(x || site)"]),
        ("0 + t + (1|site) + (0 + x|site)", ("t",), ["(1 | site)", "(0 + x | site)"]),
        ("t + (1 | site/plot)", ("Intercept", "t"), ["(1 | site)", "(1 | site:plot)"]),
        ("(x + t) + I((x > 1) | (t > 5))", ("Intercept", "x", "t", "I((x > 1) | (t > 5))"), []),
    ],
)
def test_group_terms_are_read_as_lme4_reads_them(right, fixed, groups):
    design = design_of(f"y ~ {right}")
    assert (design.columns, [term.label for term in design.groups]) == (fixed, groups)


def test_groups_are_labels_of_the_kept_rows_and_an_unseen_one_is_new():
    (term,) = pickle.loads(pickle.dumps(design_of("y ~ (x | site:plot)"))).groups
    assert term.levels == ("9:1.1", "9:1.10", "10:1.1", "10:1.10")
    assert_array_equal(term.codes, [2, 3, 0, 0, 1])
    codes, matrix = term.at({"x": 7, "site": [9.0, 8.0], "plot": ["1.10", "1.1"]})
    assert_array_equal(codes, [1, -1])
    assert_array_equal(matrix, [[1, 7], [1, 7]])
    assert_array_equal(term.at({"x": 7})[0], [-1])


def test_offsets_add_up_in_old_rows_and_new():
    design = design_of("y ~ offset(log(t)) + x + offset(2 * x)")
    assert design.columns == ("Intercept", "x")
    assert_allclose(design.offset, (np.log(DATA.t) + 2 * DATA.x).dropna())
    assert_allclose(design.offset_at({"t": 2, "x": [1, 3]}), np.log(2) + np.array([2, 6]))


@pytest.mark.parametrize(
    ("right", "message"),
    [
        ("x | site", "stands alone"),
        ("x * (1 | site)", "stands alone"),
        ("(1 | site):(1 | plot)", "stands alone"),
        ("x - offset(t)", "added alone"),
        ("offset(t):log(t)", "added alone"),
        ("(1 | site) + (x | site)", "two group terms"),
        ("(1 | sight)", "did you mean 'site'"),
    ],
)
def test_a_misplaced_term_is_refused(right, message):
    with pytest.raises(ValueError, match=message):
        design_of(f"y ~ {right}")


def test_a_function_of_the_callers_named_c_leaves_group_terms_alone():
    def C(first, second):
        return first * second

    assert Design.from_formula("y ~ t + (1 | site)", DATA)[0].groups[0].levels == ("8", "9", "10")
