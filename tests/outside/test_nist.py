"""Least squares against NIST's Statistical Reference Datasets.

``nist.json`` holds NIST's data and certified values, as Debian's gretl 2022c distributes them. The
sets are by Norris, Pontius, Filippelli and Eberhardt of NIST, Longley (1967) and Wampler (1970).
Each tolerance is ours, and reflects how many digits the set's conditioning leaves in a float.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from exactbayes.models import LinearRegression

SETS = json.loads(Path(__file__).with_name("nist.json").read_text("utf-8"))


@pytest.mark.parametrize("case", SETS.values(), ids=SETS)
@pytest.mark.parametrize("route", ["array", "reversed array", "formula"])
def test_least_squares_has_the_certified_values(case, route):
    data, first = pd.DataFrame(case["data"]), case["first"]  # 1 where there is no intercept
    if "x" in data:
        size = first + len(case["coef"])
        terms, X = [f"I(x**{k})" for k in range(1, size)], np.vander(1.0 * data.x, size, True)
    else:
        terms = list(data.columns.drop("y"))
        X = np.column_stack([np.ones(len(data)), data[terms]])
    order = slice(None, None, -1 if route == "reversed array" else 1)
    if route == "formula":
        model = LinearRegression.from_formula(f"y ~ {1 - first} + {' + '.join(terms)}", data)
    else:
        model = LinearRegression(X[:, first:][:, order], data.y)
    fit, tolerance = model.least_squares(), case["tolerance"]
    for name in "coef", "se", "sigma", "r_squared":
        got = np.atleast_1d(getattr(fit, name))[order]
        np.testing.assert_allclose(
            got, case[name], tolerance["rel"], tolerance["abs"], err_msg=name
        )
