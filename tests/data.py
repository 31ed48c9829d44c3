"""The example data sets, and the outside reference values where they are at hand."""

import json
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).resolve().parents[1]
EXAMPLES = ROOT / "notebooks" / "data"
REFERENCE = ROOT.parent / "shared" / "reference"


def example(name):
    return pd.read_csv(EXAMPLES / f"{name}.csv")


def reference_cases(*kinds):
    """Parametrise a test's `case` over the reference cases of these kinds."""
    path = REFERENCE / "values.json"
    if not path.exists():
        absent = pytest.mark.skip(reason="the outside reference values are not beside the checkout")
        return pytest.mark.parametrize("case", [pytest.param(None, marks=absent)])
    cases = [case for case in json.loads(path.read_text("utf-8")) if case["kind"] in kinds]
    assert cases, f"no reference case of kind {kinds}"
    return pytest.mark.parametrize("case", cases, ids=[case["id"] for case in cases])


def reference_data(case):
    return pd.read_csv(REFERENCE / case["data"])


def assert_matches(case, got):
    """Hold `got`, keyed like the case's expected values, against every one of them."""
    tolerance = case["tolerance"]
    for name, expected in case["expected"].items():
        allowed = tolerance["abs"] + tolerance["rel"] * abs(expected)
        miss = expected - got[name] if tolerance.get("at_least") else abs(got[name] - expected)
        assert miss <= allowed, f"{name}: got {got[name]}, expected {expected}"
