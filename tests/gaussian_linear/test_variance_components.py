"""The block-sparse solver against n × n algebra."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import linalg, stats

from exactbayes.models.gaussian_linear.exact import levels
from exactbayes.models.gaussian_linear.exact.variance_components import VarianceComponents
from exactbayes.models.gaussian_linear.grouping import Grouping
from tests.memory import traced

# Each factor's levels and columns. There are empty levels, and levels with fewer rows than columns.
DESIGNS = {
    "none": [],
    "intercepts": [(7, 1)],
    "slopes": [(25, 3)],
    "crossed": [(4, 2), (9, 2), (5, 1)],
}
every_design = pytest.mark.parametrize("shapes", DESIGNS.values(), ids=DESIGNS)


class Case:
    """Random data and three settings, of which the last switches a column and a factor off."""

    def __init__(self, shapes, n_flat=2, p=4, n=40):
        self.rng = rng = np.random.default_rng(1)
        self.shapes, self.p, self.n_flat = shapes, p, n_flat
        self.X, self.groupings = self.rows(n, lowest=0)
        self.y, self.weights = rng.normal(3, 2, n), rng.lognormal(size=n)
        self.sd = rng.lognormal(size=(3, p - n_flat))
        self.roots = [rng.normal(size=(3, k, k)) for _, k in shapes]
        for each in [self.sd[:, :1], *self.roots[:1]]:
            each[-1] = 0
        self.model = VarianceComponents(
            self.X, self.y, self.groupings, n_flat=n_flat, weights=self.weights
        )

    def rows(self, n, lowest):
        return self.rng.normal(1, 2, (n, self.p)), [
            Grouping(self.rng.integers(lowest, size, size=n), self.rng.normal(2, 1, (n, k)), size)
            for size, k in self.shapes
        ]

    def dense(self, setting):
        """Return the three numbers, and the joint posterior of beta and all effects."""
        blocks = [np.diag(self.sd[setting] ** 2), np.zeros((self.n_flat,) * 2)]
        for (size, _), root in zip(self.shapes, self.roots, strict=True):
            blocks += [root[setting] @ root[setting].T] * size
        prior, W = linalg.block_diag(*blocks), full_design(self.X, self.groupings)
        pick = np.eye(len(prior))[:, self.p - self.n_flat : self.p]
        V, F = W @ prior @ W.T + np.diag(1 / self.weights), W @ pick
        precision = np.linalg.inv(V)
        information, gain = F.T @ precision @ F, prior @ W.T @ precision
        flat = np.linalg.solve(information, F.T @ precision @ self.y)
        left, carried = self.y - F @ flat, pick - gain @ F
        cov = prior - gain @ W @ prior + carried @ np.linalg.solve(information, carried.T)
        Z, effects = W[:, self.p :], prior[self.p :, self.p :]
        log_det = np.linalg.slogdet(V)[1] + np.linalg.slogdet(information)[1]
        given_beta = np.linalg.slogdet(Z @ effects @ Z.T + np.diag(1 / self.weights))[1]
        numbers = [log_det, given_beta, left @ precision @ left]
        return numbers, pick @ flat + gain @ left, cov


def full_design(X, groupings):
    parts = [
        (g.levels[:, None] == range(g.n_levels))[..., None] * g.columns[:, None] for g in groupings
    ]
    return np.hstack([X, *(part.reshape(len(X), -1) for part in parts)])


@every_design
@pytest.mark.parametrize(("n_flat", "p"), [(2, 4), (0, 3), (2, 2), (0, 0)])
@pytest.mark.parametrize("tabulated", [True, False])
def test_everything_equals_the_dense_algebra(shapes, n_flat, p, tabulated, monkeypatch):
    if not tabulated:
        monkeypatch.setattr(levels, "_MOST_PRODUCTS", -1)
    case = Case(shapes, n_flat, p)
    found = np.array(case.model.integrate(case.sd, case.roots))
    posterior, (X, groupings) = case.model.posterior(case.sd, case.roots), case.rows(30, lowest=-1)
    for setting in range(3):
        numbers, mean, cov = case.dense(setting)
        assert_allclose(found[:3, setting], numbers, atol=1e-9)
        assert found[3, setting] < 1e-11
        blocks = [[x[setting] for x in posterior.coefficients()]]
        for factor in range(len(shapes)):
            blocks += zip(*(x[setting] for x in posterior.effects(factor)), strict=True)
        start = 0
        for means, covariance in blocks:
            own, start = slice(start, start + len(means)), start + len(means)
            assert_allclose(means, mean[own], atol=1e-8)
            assert_allclose(covariance, cov[own, own], atol=1e-8)
        W = full_design(X, groupings)
        variance = np.vecdot(W @ cov, W)
        for grouping, root in zip(groupings, case.roots, strict=True):
            variance += (grouping.levels < 0) * ((grouping.columns @ root[setting]) ** 2).sum(1)
        fit = np.array(posterior.fit_at(X, groupings))[:, setting]
        assert_allclose(fit, [W @ mean, variance], atol=1e-7)


@every_design
def test_draws_have_the_joint_posterior(shapes):
    case, size = Case(shapes), 4000
    sigma = np.full((3, size), 1.7)
    beta, effects = case.model.posterior(case.sd, case.roots).draw(sigma, case.rng)
    _, mean, cov = case.dense(1)
    draws = np.hstack([beta[1], *(each[1].reshape(size, -1) for each in effects)])
    distances = np.vecdot(draws - mean, np.linalg.solve(cov, (draws - mean).T).T) / 1.7**2
    assert stats.kstest(distances, stats.chi2(len(mean)).cdf).pvalue > 1e-4  # the false-alarm rate
    assert stats.kstest(1.2 * distances, stats.chi2(len(mean)).cdf).pvalue < 1e-4


def balanced(n_subjects, origin=0.0):
    subject, day = np.divmod(np.arange(4 * n_subjects), 4)
    X = np.c_[np.ones(len(day)), day + origin]
    return X, np.random.default_rng(1).normal(size=len(day)), Grouping(subject, X, n_subjects)


def test_a_balanced_design_has_one_pattern_and_a_missing_row_adds_one():
    X, y, grouping = balanced(5000)
    assert len(VarianceComponents(X, y, [grouping], n_flat=2).levels.factors) == 1
    fewer = Grouping(grouping.levels[1:], X[1:], 5000)
    assert len(VarianceComponents(X[1:], y[1:], [fewer], n_flat=2).levels.factors) == 2


@pytest.mark.parametrize(("slope_sd", "most"), [(1e6, 1e-8), (1.0, 1e-2)])
def test_large_origins_and_huge_effects_cost_only_the_digits_that_are_stated(slope_sd, most):
    X, y, grouping = balanced(5, origin=1e5)
    y += 1e6 * (grouping.levels + 10.0)
    root = np.array([[1e6, -1e5 * slope_sd], [0, slope_sd]])
    found = VarianceComponents(X, y, [grouping], n_flat=2).integrate(np.zeros((1, 0)), [root[None]])
    with mp.workdps(60):
        Z = mp.matrix(full_design(X[:, :0], [grouping]) @ np.kron(np.eye(5), root))
        V, F, y = mp.eye(20) + Z * Z.T, mp.matrix(X), mp.matrix(y)
        precision = V**-1
        information = F.T * precision * F
        left = y - F * information**-1 * F.T * precision * y
        expected = [
            mp.log(mp.det(V) * mp.det(information)),
            mp.log(mp.det(V)),
            (left.T * precision * left)[0],
        ]
    assert found.rounding < most
    # The data themselves are rounded to 1e-9 of the noise.
    assert_allclose(np.ravel(found[:3]), np.array(expected, float), rtol=1e-8 + found.rounding[0])


def test_a_setting_past_the_reach_of_floats_is_marked_and_spoils_no_other():
    case = Case(DESIGNS["none"], n_flat=0, p=2)
    found = VarianceComponents(case.X[:, [0, 0]], case.y).integrate(
        np.array([[1, 1], [1e12, 1e12]])
    )
    assert found.rounding[0] < 1e-12
    assert not found.rounding[1] < 1e-2


def test_many_crossed_effects_take_little_memory():
    rng, n = np.random.default_rng(1), 20_000
    ones = np.ones((n, 1))
    groupings = [Grouping(rng.integers(size, size=n), ones, size) for size in (300, 4000)]
    with traced() as memory:
        model = VarianceComponents(ones, rng.normal(size=n), groupings, n_flat=1)
        found = model.integrate(np.zeros((50, 0)), [np.full((50, 1, 1), 0.3)] * 2)
    assert np.isfinite(found).all()
    assert memory.peak < 8 * n * 300 / 2  # half of the smaller factor's dense indicators


def test_collinear_flat_columns_and_too_many_effects_are_named():
    X, y, grouping = balanced(3)
    with pytest.raises(ValueError, match="flat prior are collinear"):
        VarianceComponents(X[:, [0, 0]], y, n_flat=2)
    with pytest.raises(ValueError, match="limit is 6000"):
        VarianceComponents(X, y, [grouping._replace(n_levels=4000)] * 2)
