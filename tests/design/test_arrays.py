import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from exactbayes.models.data.design import Design

FRAME = pd.DataFrame({"a": [1, 2, 4], "one": 1, "b": [5.0, 3.0, 8.0]})


def test_the_input_is_copied_and_used_as_given():
    X = FRAME.to_numpy(dtype=float, copy=True)
    design = Design.from_array(X)
    X[:] = 0
    assert_array_equal(design.matrix, FRAME)
    assert (design.columns, design.intercept) == (("x0", "x1", "x2"), 1)
    assert Design.from_array(FRAME[["a", "b"]]).intercept is None
    assert Design.from_array(design) is design


@pytest.mark.parametrize(
    "new",
    [
        [7, 1, 9],
        {"b": 9, "one": 1, "a": 7},
        pd.Series({"b": 9, "one": 1, "a": 7}),
        pl.DataFrame({"b": [9], "note": ["x"], "a": [7], "one": [1]}),
    ],
)
def test_new_rows_match_by_name_or_else_by_position(new):
    design = Design.from_array(FRAME)
    assert_array_equal(design.transform(new), [[7, 1, 9]])


def test_a_feature_map_gets_floats_and_pickles():
    design = Design.from_array([1, 2, 1000], lambda x: {"level": 1, "tenth": x**10})
    design = pickle.loads(pickle.dumps(design))
    assert (design.columns, design.matrix[2, 1]) == (("level", "tenth"), 1e30)
    assert_array_equal(design.transform([2, 3]), [[1, 1024], [1, 59049]])


def test_a_feature_map_of_a_frame_may_read_labels():
    design = Design.from_array(FRAME.assign(g=list("xyx")), lambda d: (d.g == "x") * d.b)
    assert_array_equal(design.transform({"a": 0, "one": 1, "b": [2, 3], "g": "x"}), [[2], [3]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Design.from_array(FRAME).transform([[1, 2]]), "must have 3 columns"),
        (lambda: Design.from_array(FRAME).transform({"a": 1, "one": 1}), "unknown column 'b'"),
        (lambda: Design.from_array(FRAME.assign(b=[1, None, 2])), "'b' of X .* row 1 "),
        (lambda: Design.from_array([1, 0], np.log), "features has missing .* row 1 "),
        (lambda: Design.from_array([1, 2, 3], lambda x: [x, x]), "2 rows for the 3"),
        (lambda: Design.from_array([1, 2, 4], lambda x: x - x.mean()).transform([1]), "the others"),
    ],
)
def test_mistakes_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
