import numpy as np
import pytest

from exactbayes.models.numerics.qr import pivot, triangular_factor


@pytest.mark.parametrize("n", [0, 2, 4500])
def test_the_factor_has_the_cross_products_of_the_table(n):
    rng = np.random.default_rng(0)
    X, y, scales, top = rng.normal(size=(n, 3)), rng.normal(size=n), rng.random(n), np.ones((1, 4))
    upper = triangular_factor(X, y, shift=np.arange(4.0), row_scales=scales, top=top)
    table = np.vstack([top, (np.c_[X, y] - np.arange(4)) * scales[:, None]])
    np.testing.assert_allclose(upper.T @ upper, table.T @ table)
    assert np.array_equal(upper, np.triu(upper))
    assert (np.diag(upper) >= 0).all()


def test_rank_does_not_depend_on_units():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 100_000))
    X = np.c_[a, 1e-80 * b, 1e80 * (a + b), c, c + 1e-11 * d, 0 * a]
    upper = triangular_factor(X)
    pivoted = pivot(upper)
    assert pivoted.rank == 4
    assert list(pivoted.collinear()) == [True, True, True, False, False, True]
    np.testing.assert_allclose((pivoted.rotation @ pivoted.factor)[:, 0], upper[:, 0], atol=1e-10)
