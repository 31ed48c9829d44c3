"""The evidence of models whose graphs the batched rules could get wrong, and the check on them."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import scalar as ps
from scipy import integrate, special, stats

from exactbayes.inference import evidence
from exactbayes.inference.graph import elementwise as batched_elementwise
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.marginal_likelihood.marginalise import discrete
from exactbayes.inference.marginal_likelihood.target import terms
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms

Z_MAX = stats.norm.isf(1e-4 / 2)  # one false alarm in 10,000 for each comparison
T = np.arange(9)
Y = np.array([0.1, -0.4, 0.3, 2.2, 1.7, 2.4, 4.3, 3.6, 4.1])


def assert_right(model, expected):
    found = evidence(model, seed=1, potentials="likelihood")
    assert found.reliable
    assert abs(found.log_evidence - expected) < Z_MAX * found.standard_error + 1e-8 < 0.07


def over_normal(likelihood, sd=2.0):
    def integrand(a):
        return stats.norm.pdf(a, 0, sd) * likelihood(a)

    return np.log(integrate.quad(integrand, -8 * sd, 8 * sd, points=[-1, 0, 1, 2, 3], limit=200)[0])


def target_of(model):
    model_terms = Terms(model, "likelihood")
    return Target(model_terms, model_terms.conditionally_normal())


def test_conditions_that_are_added_are_counted():
    with pm.Model() as model:
        changes = [pm.DiscreteUniform(name, 0, 8) for name in "ab"]
        means = pm.Normal("mu", 0, 3, shape=3)
        pm.Normal("y", means[sum(pt.ge(T, tau) for tau in changes)], 1, observed=Y)
    designs = [np.eye(3)[(a <= T).astype(int) + (b <= T)] for a in T for b in T]
    each = [stats.multivariate_normal(cov=9 * x @ x.T + np.eye(9)).logpdf(Y) for x in designs]
    assert not target_of(model).batched.compiled
    assert_right(model, special.logsumexp(each) - np.log(81))


def test_conditions_that_increment_an_array_are_counted():
    group = (T > 3).astype(int)
    with pm.Model() as model:
        counts = pt.zeros(2)[group].inc(pt.gt(Y, pm.Normal("c", 0, 2)))
        pm.Normal("y", counts, 1, observed=[1.0, 4.0])
    cuts = np.r_[-np.inf, np.sort(Y), np.inf]
    each = [stats.norm.pdf([1, 4], np.bincount(group, c < Y)).prod() for c in cuts[:-1]]
    assert not target_of(model).batched.compiled
    assert_right(model, np.log(np.diff(stats.norm.cdf(cuts, 0, 2)) @ each))


def test_clip_with_its_own_input_as_a_bound_clips_the_other_side():
    with pm.Model() as model:
        a = pm.Normal("a", 0, 2)
        pm.Normal("y", pt.clip(a, a, 1), 1, observed=[3, 2.5])
    assert not target_of(model).batched.compiled
    assert_right(model, over_normal(lambda a: stats.norm.pdf([3, 2.5], min(a, 1)).prod()))


def test_a_tensor_in_two_potentials_counts_twice():
    with pm.Model() as model:
        x = pm.Normal("x")
        pm.Normal("y", x, 1, observed=1.0)
        penalty = -(x**2)
        pm.Potential("first", penalty)
        pm.Potential("second", penalty)
    assert_right(model, over_normal(lambda x: stats.norm.pdf(1, x) * np.exp(-2 * x**2), sd=1))


def test_a_regression_with_no_rows_has_evidence_one():
    with pm.Model() as model:
        mean = pm.Normal("a") + pm.Normal("b") * np.zeros(0)
        pm.Normal("y", mean, pm.HalfNormal("sd"), observed=np.zeros(0))
    assert_right(model, 0.0)


def test_shapes_that_depend_on_the_point_give_the_models_own_density():
    y = pt.as_tensor(Y)
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 8)
        pm.Normal("count", pt.flatnonzero(pt.lt(T, k)).shape[0], 2, observed=2.0)
        pm.Normal("y", pt.concatenate([pt.zeros(k), pt.full(9 - k, 3.0)]), 2, observed=Y)
        pm.Potential("slices", y[pt.lt(T, k)].sum() / 5 - (y[:k] ** 2).sum() / 9)
    each = [
        stats.norm.logpdf(np.r_[2, Y], np.r_[k, 3.0 * (k <= T)], 2).sum()
        + (Y[:k] / 5 - Y[:k] ** 2 / 9).sum()
        for k in T
    ]
    assert_right(model, special.logsumexp(each) - np.log(9))


def test_a_shape_that_changes_at_a_single_point_is_noticed():
    x, values = pt.dscalar(), np.r_[np.zeros(99), 5.5]
    function = BatchedFunction([x], [pt.flatnonzero(pt.lt(T, x)).shape[0]], [np.array(0.0)])
    assert not function(99, values[:99])[0].any()
    assert not function.is_compiled
    assert function(100, values)[0].tolist() == [0] * 99 + [6]


def saturating(centre=0.0):
    with pm.Model() as model:
        pm.Normal("y", pt.softplus(pm.Normal("a", 0, 2)), 0.2, observed=centre)
    return model


def test_a_rule_that_is_wrong_only_in_the_posterior_is_caught_and_the_answer_is_right(monkeypatch):
    def wrong(x):
        return np.logaddexp(0, x) + 0.3 * (x > 5)

    monkeypatch.setitem(batched_elementwise._FUNCTIONS, ps.Softplus, wrong)
    assert not target_of(saturating(7.0)).batched.compiled  # no prior point shows it
    assert_right(saturating(7.0), over_normal(lambda a: stats.norm.pdf(7, np.logaddexp(0, a), 0.2)))


def regression():
    with pm.Model() as model:
        mean = np.vander(T / 9, 3) @ pm.Normal("b", shape=3)
        pm.Normal("y", mean, pt.softplus(pm.Normal("a")), observed=Y)
    return model


def mixture():
    with pm.Model() as model:
        pm.Normal("y", pm.Bernoulli("z", 0.4, shape=9) * pt.softplus(pm.Normal("a")), observed=Y)
    return model


def confirmed(model):
    """Return the verdict at prior points, without paying for the compiled function."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Target, "confirm", lambda self, points: True)
        target = target_of(model)
    points = np.random.default_rng(0).normal(size=(8, target.dim))
    return target.batched.confirms(*target.densities.completed(points, np.random.default_rng(1)))


@pytest.mark.parametrize("model", [saturating, regression, mixture])
def test_a_slightly_wrong_rule_is_caught_whatever_is_summed_or_integrated_out(model, monkeypatch):
    assert confirmed(model())
    monkeypatch.setitem(
        batched_elementwise._FUNCTIONS, ps.Softplus, lambda x: 1.001 * np.logaddexp(0, x)
    )
    assert not confirmed(model())


def test_a_wrong_rewriting_of_a_sum_is_caught(monkeypatch):
    monkeypatch.setattr(terms, "summed", lambda term, values: term.mean())
    assert not confirmed(regression())


def test_a_missed_link_between_discrete_entries_is_caught(monkeypatch):
    with pm.Model() as model:
        z = pm.Bernoulli("z", 0.5, shape=9)
        pm.Normal("y", z * z[::-1] + pm.Normal("a"), observed=Y)
    assert confirmed(model)
    monkeypatch.setattr(discrete, "_sites_are_separate", lambda *_: True)
    assert not confirmed(model)


def test_rounding_in_a_near_singular_matrix_is_no_disagreement():
    x = np.linspace(0, 1, 30)[:, None]
    with pm.Model() as model:
        kernel = pm.HalfNormal("amplitude", 300) ** 2 * pm.gp.cov.ExpQuad(1, pm.Gamma("ls", 2, 1))
        pm.MvNormal("y", 0, kernel(x) + 1e-6 * np.eye(30), observed=np.sin(40 * x[:, 0]))
    assert not target_of(model).batched.compiled
