"""Read a yes/no, two-label or counted response."""

from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import (
    as_array,
    as_vector,
    check_known,
    check_same_rows,
    index_of,
    name_rows,
    snap_to_whole,
)
from exactbayes.models.core.types import Array

# These words only choose which of two labels is the success. They never make two labels one.
_MEANS_YES = dict.fromkeys(
    ("yes", "y", "true", "t", "1", "1.0", "success", "positive", "pos", "present"), True
) | dict.fromkeys(
    ("no", "n", "false", "f", "0", "0.0", "failure", "negative", "neg", "absent"), False
)


@dataclass(frozen=True, eq=False)
class Response:
    """Successes out of trials, each (n,), and the label that counts as a success."""

    successes: Array
    trials: Array
    success: str
    counted: bool  # given as counts, so that the likelihood is binomial
    index: InitVar[pd.Index | None] = None  # by which an error names rows

    def __post_init__(self, index: pd.Index | None) -> None:
        vars(self).update(
            successes=snap_to_whole(self.successes), trials=snap_to_whole(self.trials)
        )
        failures = self.trials - self.successes
        bad = (self.successes < 0) | (failures < 0)
        bad |= (self.successes != self.successes.round()) | (failures != failures.round())
        if bad.any():
            raise ValueError(
                "y must hold whole numbers of successes and of failures, none negative: "
                f"see {name_rows(bad, index)}"
            )
        if not self.trials.any():
            raise ValueError("y holds no trials")
        self.successes.flags.writeable = self.trials.flags.writeable = False


def read_response(y: Any, trials: Any = None, success: Any = None) -> Response:
    """Read labels (n,), successes (n,) with their `trials`, or successes and failures (n, 2)."""
    is_pair = np.ndim(y) == 2 and np.shape(y)[1] == 2
    if not is_pair and trials is None:
        return _read_labels(y, success)
    if success is not None:
        raise ValueError("success picks a label, but y holds counts: put the successes first")
    if is_pair and trials is not None:
        raise ValueError("y holds successes and failures, so trials must be left out")
    if is_pair:
        counts = as_array("y", y)
        name = str(y.columns[0]) if hasattr(y, "columns") else "the first column of y"
        return Response(counts[:, 0], counts.sum(axis=1), name, True, index_of(y))
    successes = as_vector("y", y)
    if np.ndim(trials):
        check_same_rows(y=y, trials=trials)
    totals = np.broadcast_to(as_vector("trials", trials), successes.shape)
    return Response(successes, totals, str(getattr(y, "name", None) or "y"), True, index_of(y))


def _read_labels(y: Any, success: Any) -> Response:
    codes, labels = _factorize(y)
    keys = [label.casefold() for label in labels]
    classes = list(dict.fromkeys(keys))
    if len(classes) > 2:
        raise ValueError(
            f"y must have two labels, but has {len(classes)}, such as {labels[:6]}. For counts of "
            "successes give trials=, or cbind(successes, failures) in a formula"
        )
    if len(classes) == 1 and len(set(labels)) > 1:
        raise ValueError(f"the labels {labels} of y differ only in case: are they one or two?")
    if success is None:
        chosen = _default_success(classes, labels)
    else:
        chosen = _stated_success(_text(success), classes, labels)
    is_success = np.array([key == chosen for key in keys])
    if is_success.any():
        name = labels[int(is_success.argmax())]
    else:
        name = _text(success) if success is not None else f"not {labels[0]}"
    return Response(is_success[codes].astype(float), np.ones(len(codes)), name, counted=False)


def _factorize(y: Any) -> tuple[Any, list[str]]:
    """Return (n,) codes and the labels as text, in the order of the categories or else sorted."""
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if np.ndim(y) == 2 and np.shape(y)[1] == 1:
        y = pd.DataFrame(y).iloc[:, 0]
    if np.ndim(y) != 1 or not len(y):
        raise ValueError(f"y must be one non-empty column, or two of counts, not {np.shape(y)}")
    codes, uniques = pd.factorize(pd.Series(y), sort=True)
    if uniques.dtype.kind == "f" and (uniques % 1 != 0).any():
        as_vector("y", y)
        raise ValueError("y holds fractions: give whole numbers of successes, with trials=")
    labels = [_text(label) for label in uniques]
    absent = np.array([label == "" for label in labels] + [True])[codes]
    if absent.any():
        raise ValueError(f"y has missing values in {name_rows(absent, y)}")
    if not _has_own_order(uniques):
        # Stray capitals and spaces must not change which label sorts last.
        order = sorted(range(len(labels)), key=lambda code: labels[code].casefold())
        return np.argsort(order)[codes], [labels[code] for code in order]
    return codes, labels


def _has_own_order(labels: pd.Index) -> bool:
    """Tell numbers, and categories that were put in an order, from plain text."""
    values = list(labels)
    return not all(isinstance(value, str) for value in values) or values != sorted(values)


def _text(label: Any) -> str:
    is_whole = isinstance(label, float | np.floating) and float(label).is_integer()
    return str(int(label) if is_whole else label).strip()


def _default_success(classes: list[str], labels: list[str]) -> str | None:
    """Choose yes over no, or else the second label, as R does; None if every row is a no."""
    if _are_yes_and_no(classes):
        return next((key for key in classes if _MEANS_YES[key]), None)
    if len(classes) == 1:
        raise ValueError(
            f"y has only the label {labels[0]!r}: say with success= what counts as one"
        )
    return classes[-1]


def _stated_success(success: str, classes: list[str], labels: list[str]) -> str | None:
    """Find the label that `success` names; None if y has only the other one."""
    key = success.casefold()
    if key in classes:
        return key
    alike = [each for each in classes if _MEANS_YES.get(each) == _MEANS_YES.get(key, "neither")]
    # True and "yes" may stand for the label 1, but F is no other name for N.
    if alike and _are_yes_and_no(classes) and key in ("1", "0", "true", "false", "yes", "no"):
        return alike[0]
    if alike or len(classes) == 2:
        check_known("success label", success, labels)
    return None


def _are_yes_and_no(classes: list[str]) -> bool:
    """Tell whether each label is a word for yes or for no, and no two mean the same."""
    meanings = {_MEANS_YES.get(key) for key in classes}
    return None not in meanings and len(meanings) == len(classes)
