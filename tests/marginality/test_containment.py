import itertools

import numpy as np
import pandas as pd
import pytest

from exactbayes.models.data.design import Design
from exactbayes.models.selection.exact.counting import count_models, log_chance_of_respect
from tests.data import example

MTCARS = example("mtcars").assign(
    g=lambda d: d.cyl.astype(str) + " cyl", h=lambda d: np.where(d.am, "manual", "auto")
)


def lower(design):
    return {term: set(inner) for term, inner in design.contains.items() if inner}


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("wt + hp + g + h + log(wt) + I(wt / hp) + vs + gear + cyl", {}),
        ("wt + sqrt(wt) + I(wt + hp)", {}),
        ("wt * g", {"wt:g": {"wt", "g"}}),
        ("g / h", {"g:h": {"g"}}),
        ("wt + I(wt^2) + I(wt**3)", {"I(wt ** 2)": {"wt"}, "I(wt ** 3)": {"wt", "I(wt ** 2)"}}),
        ("scale(wt) + I((wt - wt.mean())^2)", {"I((wt - wt.mean()) ** 2)": {"scale(wt)"}}),
        ("wt + hp + I(wt * hp)", {"I(wt * hp)": {"wt", "hp"}}),
        ("log(wt) + wt + I(log(wt)^2)", {"I(log(wt) ** 2)": {"log(wt)"}}),
        ("wt:g + I(wt^2):g + g", {"wt:g": {"g"}, "I(wt ** 2):g": {"g", "wt:g"}}),
        ("wt + poly(wt, 2, raw=True)", {"poly(wt, 2, raw=True)": {"wt"}}),
        ("poly(wt, 2) + hp + wt:hp", {"wt:hp": {"poly(wt, 2)", "hp"}}),
        ("ns(wt, 3) * h", {"ns(wt, 3):h": {"ns(wt, 3)", "h"}}),
        ("wt:g + wt:h", {"wt:h": {"wt:g"}}),  # the first holds the slope that the second varies
        ("wt + area", {"area": {"wt"}}),
    ],
)
def test_a_formula_knows_its_lower_terms(terms, expected):
    design, _ = Design.from_formula(f"mpg ~ {terms}", MTCARS.assign(area=MTCARS.wt**2))
    term = design.term
    assert lower(design) == {term(key): set(map(term, inner)) for key, inner in expected.items()}


@pytest.mark.parametrize("origin", [0, 2000])
@pytest.mark.parametrize("standardise", [False, True])
def test_an_array_knows_its_products_and_powers(origin, standardise):
    x, z, d = MTCARS.wt + origin, MTCARS.hp, MTCARS.am
    X = pd.DataFrame({"xxx": x**3, "xx": x * x, "x": x, "z": z, "d": d, "xz": x * z, "zd": z * d})
    X = (X - X.mean()) / X.std() if standardise else X
    expected = {"xxx": {"x", "xx"}, "xx": {"x"}, "xz": {"x", "z"}, "zd": {"z", "d"}}
    assert lower(Design.from_array(X.assign(one=1, other=MTCARS.qsec))) == expected


def test_features_know_their_powers():
    design = Design.from_array(MTCARS.wt.to_numpy(), lambda x: np.c_[x**0, x, x**5])
    assert lower(design) == {"x2": {"x1"}}


@pytest.mark.parametrize("codes", [(0, 1), (1, 2), (-1, 1)])
def test_the_product_with_a_two_level_column_is_the_higher_term(codes):
    d = np.take(codes, MTCARS.am)
    design = Design.from_array({"x": MTCARS.wt, "d": d, "xd": MTCARS.wt * d})
    assert lower(design) == {"xd": {"x", "d"}}


def test_aliased_factors_and_dummies_contain_nothing():
    a, b, c = np.array(list(itertools.product([-1, 1], repeat=3)) * 2).T
    assert not lower(Design.from_array(np.c_[a, b, c, a * b, a * c, b * c, a * b * c]))
    assert not lower(Design.from_array(pd.get_dummies(MTCARS.drop(columns="model"), dtype=float)))


@pytest.mark.parametrize("terms", ["wt * hp * qsec + drat", "(wt + I(wt^2)) * h + vs * qsec"])
def test_models_are_counted_and_weighed_as_by_listing_them(terms):
    design, _ = Design.from_formula(f"mpg ~ {terms}", MTCARS)
    names = list(design.terms)[1:]
    contains = np.array([[inner in design.contains[term] for inner in names] for term in names])
    every = np.array(list(itertools.product([0, 1], repeat=len(names))))
    kept = [all(row[contains[term]].all() for term in np.flatnonzero(row)) for row in every]
    np.testing.assert_allclose(count_models(contains), np.bincount(every[kept].sum(axis=1)))
    chances = np.linspace(0.1, 0.8, len(names))
    total = np.where(every[kept], chances, 1 - chances).prod(axis=1).sum()
    assert log_chance_of_respect(contains, chances) == pytest.approx(np.log(total))


def test_a_constant_is_found_in_the_span():
    shares = np.random.default_rng(1).dirichlet([1, 2, 3], 30)
    design = Design.from_array(np.c_[shares * [1, 100, 1e-4], 1e6 + np.arange(30)])
    np.testing.assert_allclose(design.constant, [1, 0.01, 1e4, 0])
    assert not Design.from_array(shares[:, :2]).has_constant
    assert not Design.from_array(1.7e9 + np.arange(30)).has_constant


def test_a_product_with_a_rare_dummy_is_found_among_many_rows():
    x, z = np.random.default_rng(1).normal(size=(2, 5000))
    rare = np.isin(np.arange(5000), [7, 1001, 1002, 2222, 4003, 4444])
    design = Design.from_array({"x": x, "z": z, "rare": rare, "both": x * rare})
    assert lower(design) == {"both": {"x", "rare"}}
