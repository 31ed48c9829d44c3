"""The Gibbs sweeps, on a density that needs no compiling."""

from itertools import islice

import numpy as np
import pytest
from scipy import stats

from exactbayes.inference.nuts.gibbs import _sweeps

THIN = 10  # sweeps, after which the draws are as good as independent
FALSE_ALARM = 1e-4


def sweep(seed, size, odds=3.0, unit=1.0):
    """Draw x ~ N(bit, 1) in some unit, with a bit of given odds and another that does nothing."""
    state = np.zeros(3)

    def log_density():
        return state[1] * np.log(odds) - (state[0] / unit - state[1]) ** 2 / 2

    sweeps = _sweeps(log_density, state, 1, 200, np.random.default_rng(seed))
    return np.array([state.copy() for _ in islice(sweeps, 200, 200 + size * THIN, THIN)])


@pytest.mark.parametrize(("odds", "unit", "right"), [(3, 1, True), (3, 1e-3, True), (2, 1, False)])
def test_sweeps_draw_from_the_density(odds, unit, right):
    x, bit, idle = sweep(1, 1500, odds, unit).T
    p_values = [
        stats.kstest(x / unit - bit, "norm").pvalue,
        stats.binomtest(int(bit.sum()), len(bit), 0.75).pvalue,
        stats.binomtest(int(idle.sum()), len(idle)).pvalue,
    ]
    assert (min(p_values) > FALSE_ALARM / 3) == right


def test_a_seed_fixes_the_sweeps():
    np.testing.assert_array_equal(sweep(2, 5), sweep(2, 5))
