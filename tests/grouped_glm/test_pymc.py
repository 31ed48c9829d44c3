"""The sampling form with group terms has the textbook model's density."""

import numpy as np
import pytest

from exactbayes import models as m
from tests.densities import assert_form_has_the_textbook_density
from tests.families import N, table


@pytest.mark.parametrize(
    ("family", "terms"),
    [
        (m.PoissonRegression, "(a + b | g) + (1 | h)"),
        (m.NegativeBinomialRegression, "(a || g) + offset(b / 50)"),
    ],
)
def test_any_structure_has_a_form_with_the_textbook_density(family, terms):
    rows = np.arange(N)
    data = table().assign(g=rows // 6, h=rows % 5, count=rows**2 % 7, w=rows % 3 + 1)
    assert_form_has_the_textbook_density(
        family.from_formula(f"count ~ a + {terms}", data, weights="w")
    )
