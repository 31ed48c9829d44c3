"""Labelled input: kinds of column, rows named by their index, settings matched by name."""

import datetime

import numpy as np
import pandas as pd
import pytest

from exactbayes.models.core.checks import as_vector, check_same_rows, name_rows
from exactbayes.models.data.column_kind import ColumnKind
from exactbayes.models.data.frames import as_frame

DAYS = pd.date_range("1970-01-03", periods=3)
COLUMNS = {
    ColumnKind.NUMBERS: [[2, 3, 4], pd.array([2, 3, 4], dtype="Int64")],
    ColumnKind.DATES: [
        DAYS,
        DAYS.date,
        DAYS.to_period("D"),
        DAYS.astype(str),
        ["1970-01-03", "1970-01-04T00:00", "1970-01-05 00:00:00"],
        pd.array(DAYS.date, dtype="date32[pyarrow]"),
    ],
    ColumnKind.ZONED_TIMES: [
        DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        ["1970-01-03T00:00Z", "1970-01-04T01:00+01:00", "1970-01-04 19:00:00-0500"],
    ],
    ColumnKind.DURATIONS: [
        pd.to_timedelta([2, 3, 4], unit="D"),
        np.array([datetime.timedelta(days=n) for n in (2, 3, 4)], dtype=object),
    ],
}


@pytest.mark.parametrize("trained", COLUMNS)
def test_new_values_are_held_to_the_kind_of_the_training_column(trained):
    for kind, columns in COLUMNS.items():
        for column in map(pd.Series, columns):
            assert ColumnKind.of(column) is kind
            if kind is trained:
                assert trained.read("x", column).tolist() == [2, 3, 4]
            else:
                with pytest.raises(ValueError, match=f"x must hold {trained.value}, as in"):
                    trained.read("x", column)


@pytest.mark.parametrize(
    "labels",
    [["a", "b"], ["2009-10", "2010-11"], ["2020-01-01", "never"], pd.Categorical(DAYS.astype(str))],
)
def test_labels_are_not_read_as_dates(labels):
    column = pd.Series(labels)
    assert ColumnKind.of(column) is ColumnKind.LABELS
    assert ColumnKind.LABELS.read("x", column[:1]).tolist() == [labels[0]]


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("2021-02-30", "also '2021-02-30' in row 3"),
        ("unknown", "also 'unknown' in row 3"),
        ("2021-02-03T10:00Z", "both with and without a time zone"),
    ],
)
def test_a_slip_among_dates_is_refused(last, message):
    with pytest.raises(ValueError, match=message):
        ColumnKind.of(pd.Series([*DAYS.astype(str), last]))


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (None, "rows 1, 2 (counting from 0)"),
        (pd.Index([7, 9, 12], name="line"), "lines 9, 12"),
        (pd.Index([7, 9, 12]), "the rows labelled 9, 12"),
        (pd.Index(["a", "b", "c"]), "the rows labelled 'b', 'c'"),
    ],
)
def test_errors_name_rows_by_the_index(index, expected):
    assert name_rows([False, True, True], index) == expected
    with pytest.raises(ValueError, match="missing") as error:
        as_vector("y", pd.Series([1, np.nan, np.inf], index))
    assert str(error.value).endswith(expected)


def test_a_dict_of_series_has_their_index():
    x = pd.Series([1.0, 2.0, 3.0], index=["a", "b", "b"])
    assert as_frame("data", {"x": x, "z": [4, 5, 6]}).index.equals(x.index)
    with pytest.raises(ValueError, match="different row labels"):
        check_same_rows(X={"x": x}, y=x[::-1])
