"""Models with many latent effects, against quadrature and closed forms."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from exactbayes.inference import evidence
from exactbayes.inference.marginal_likelihood.latent.chart import Softplus
from exactbayes.inference.marginal_likelihood.latent.conditional import Conditional, Marginal
from exactbayes.inference.marginal_likelihood.latent.lattice import Rule
from exactbayes.inference.marginal_likelihood.latent.search import find_peak, has_one_mode
from exactbayes.inference.marginal_likelihood.latent.structure import find_effects
from exactbayes.inference.marginal_likelihood.latent.transport import fit_transport
from exactbayes.inference.marginal_likelihood.marginalise.sparsity import find_pattern
from exactbayes.inference.marginal_likelihood.reliability.edges import check_edges
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms

Z_MAX = stats.norm.isf(1e-5)  # about one false alarm in 5000 over this file's comparisons
N = 60


def integrator(model, point):
    conditional = Conditional(find_effects(Terms(model, "likelihood")), np.array(point))
    conditional.move_to(conditional.anchor)
    return conditional


def test_binary_groups_give_the_evidence_and_the_effects_of_quadrature():
    rng = np.random.default_rng(0)
    y = rng.binomial(2, special.expit(rng.normal(0, 2, 150)))
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd", 2), shape=len(y))
        pm.Binomial("y", 2, logit_p=effects, observed=y)
    sd, z = np.linspace(0.005, 8, 800)[:, None], np.linspace(-8, 8, 401)
    table = stats.binom.pmf(np.arange(3)[:, None, None], 2, special.expit(sd * z))
    table *= stats.norm.pdf(z) * (z[1] - z[0])
    log_joint = np.bincount(y) @ np.log(table.sum(axis=2)) + stats.halfnorm.logpdf(sd[:, 0], 0, 2)
    truth = special.logsumexp(log_joint) + np.log(sd[1, 0] - sd[0, 0])
    means = (table * sd * z).sum(axis=2) / table.sum(axis=2) @ special.softmax(log_joint)

    result = evidence(model, seed=1)
    assert result.reliable
    assert (result.method, result.sampled_dim) == ("latent", 1)
    assert abs(result.log_evidence - truth) < Z_MAX * result.standard_error < 0.05
    drawn = result.idata.posterior["effects"].values[..., y == 2].mean(axis=-1)
    # At least a quarter of the draws count. The modes, which Laplace would give, are 0.3 lower.
    assert abs(drawn.mean() - means[2]) < Z_MAX * drawn.std() / np.sqrt(drawn.size / 4) < 0.06


def ring():
    return np.roll(np.eye(N), 1, 0) + np.roll(np.eye(N), -1, 0)


STEPS = np.minimum.outer(np.arange(N), np.arange(N)) + 1.0
PARENT = np.arange(N) // 4
FIELDS = {
    "walk": (
        lambda s: pm.GaussianRandomWalk("x", 0, s, init_dist=pm.Normal.dist(0, s), shape=N),
        STEPS,
    ),
    "non-centred walk": (lambda s: s * pm.Normal("x", shape=N).cumsum(), STEPS),
    "zero sum": (lambda s: pm.ZeroSumNormal("x", s, shape=N), np.eye(N) - 1 / N),
    "CAR": (
        lambda s: pm.CAR("x", np.zeros(N), ring(), 0.8, s**-2),
        np.linalg.inv(2 * np.eye(N) - 0.8 * ring()),
    ),
    "ICAR": (
        lambda s: s * pm.ICAR("x", ring()),
        np.linalg.inv(2 * np.eye(N) - ring() + (0.001 * N) ** -2),
    ),
    "nested": (
        lambda s: s * pm.Normal("x", shape=N // 4)[PARENT] + pm.Normal("within", 0, s, shape=N),
        np.eye(N) + np.equal.outer(PARENT, PARENT),
    ),
}


@pytest.mark.parametrize("name", FIELDS)
def test_normal_fields_are_sparse_and_give_the_closed_form(name):
    field, covariance = FIELDS[name]
    y = np.random.default_rng(0).normal(size=N)
    with pm.Model() as model:
        pm.Normal("y", field(pm.LogNormal("scale")), 0.7, observed=y)
    conditional, point = integrator(model, [-0.4]), np.array([[-0.4]])
    truth = stats.multivariate_normal(cov=np.exp(-0.8) * covariance + 0.49 * np.eye(N)).logpdf(y)
    truth += stats.norm.logpdf(-0.4) + sum(Terms(model, None).log_masses.values())
    assert len(conditional.effects.pattern.probes) <= 5
    assert_allclose(np.add(*conditional(point)), truth, atol=1e-6)
    estimate = conditional.integrate(Rule(3), point, np.random.default_rng(0)).log_joint
    assert_allclose(estimate, truth, atol=1e-6)


@pytest.mark.parametrize("rule", [Rule(3, 1.15), Rule(5, 1.0, logistic=True)])
def test_a_lattice_rule_is_unbiased(rule):
    z, log_density = rule.draw(20_000, np.arange(2), np.random.default_rng(0))
    estimates = np.exp((stats.skewnorm.logpdf(z, 1) - log_density).sum(axis=2)).mean(axis=0)
    assert abs(estimates.mean() - 1) < Z_MAX * stats.sem(estimates) < 0.03


def test_a_scrambled_pattern_is_found_and_a_bad_matrix_spoils_no_other():
    rng = np.random.default_rng(0)
    order = rng.permutation(N)
    matrix = (3 * np.eye(N) - ring())[order][:, order]
    pattern = find_pattern(lambda moved: moved @ np.abs(matrix) > 0, N)
    products = np.dstack([pattern.probes @ (matrix - 2.9 * np.eye(N)), pattern.probes @ matrix])
    with np.errstate(invalid="ignore"):
        factor, vectors = pattern.factorise(pattern.read(products)), rng.normal(size=(2, N))
    solve = pattern.cholesky.solve
    solved = solve(factor, solve(factor, vectors), transposed=True)
    assert len(pattern.rows) == 2 * N
    assert np.isnan(factor[:N, 0]).any()
    assert_allclose(matrix @ solved[1], vectors[1])


def nested_counts(n_outer, n_inner):
    outer = np.random.default_rng(0).permutation(np.arange(n_outer * n_inner) % n_outer)
    y = np.random.default_rng(1).poisson(1, len(outer))
    with pm.Model() as model:
        log_rate = pm.Normal("outer", shape=n_outer)[outer] + pm.Normal("inner", shape=len(y))
        pm.Poisson("y", pm.math.exp(pm.LogNormal("scale") * log_rate), observed=y)
    return model, outer, y


def test_large_nested_groups_stay_apart():
    effects = find_effects(Terms(nested_counts(8, 50)[0], None))
    assert effects.sizes.tolist() == [51] * 8
    assert len(effects.leaves) == 400


def test_leaves_with_their_own_nodes_give_the_likelihood_of_nested_quadrature():
    model, outer, y = nested_counts(12, 5)
    z = np.linspace(-7, 7, 141)
    weights = stats.norm.pdf(z) * (z[1] - z[0])
    given_outer = stats.poisson.pmf(y[:, None, None], np.exp(z[:, None] + z)) @ weights
    truth = sum(np.log(given_outer[outer == k].prod(axis=0) @ weights) for k in range(12))
    conditional, points = integrator(model, [0.0]), np.zeros((10_000, 1))
    found = conditional.integrate(Rule(1, inner=5), points, np.random.default_rng(0))
    ratios = np.exp(found.log_joint - truth - stats.norm.logpdf(0))
    assert abs(ratios.mean() - 1) < Z_MAX * stats.sem(ratios) < 0.03
    assert_allclose(conditional.effects.log_densities(points, found.x).sum(axis=1), found.at_x)


def test_a_short_test_is_not_misled_by_a_false_peak_of_laplaces_approximation():
    # Bock and Lieberman's (1970) LSAT 6: the counts of the 32 patterns of answers, 00000 to 11111.
    counts = [3, 6, 2, 11, 1, 1, 3, 4, 1, 8, 0, 16, 0, 3, 2, 15]
    counts += [10, 29, 14, 81, 3, 28, 15, 80, 16, 56, 21, 173, 11, 61, 28, 298]
    patterns = np.arange(32)[:, None] >> np.arange(5)[::-1] & 1
    with pm.Model() as model:
        ability, slope = (
            pm.Normal("ability", shape=(1000, 1)),
            pm.LogNormal("slope", 0, 0.5, shape=5),
        )
        odds = slope * (ability - pm.Normal("difficulty", 0, 2, shape=5))
        pm.Bernoulli("y", logit_p=odds, observed=patterns.repeat(counts, axis=0))
    result = evidence(model, seed=1)
    # By quadrature for each pattern and importance sampling over the items, in plain NumPy.
    truth, error = -2488.796, 0.004
    assert result.reliable
    assert abs(result.log_evidence - truth) < Z_MAX * np.hypot(result.standard_error, error) < 0.1


def test_a_latent_gaussian_process_is_dense_and_gives_the_closed_form_at_each_point():
    x, y = np.linspace(0, 1, 20)[:, None], np.random.default_rng(0).normal(size=20)
    with pm.Model() as model:
        gp = pm.gp.Latent(cov_func=pm.gp.cov.Exponential(1, ls=pm.LogNormal("length")))
        pm.Normal("y", gp.prior("f", x, jitter=0), 0.7, observed=y)
    points = np.array([[-1.0], [0.5]])
    covariances = np.exp(-np.abs(x - x.T) / 2 / np.exp(points)[..., None]) + 0.49 * np.eye(20)
    truths = [stats.multivariate_normal(cov=each).logpdf(y) for each in covariances]
    found = integrator(model, [0.0]).integrate(Rule(3), points, np.random.default_rng(0))
    assert_allclose(found.log_joint, truths + stats.norm.logpdf(points[:, 0]), atol=1e-4)


def test_effects_narrower_than_rounding_get_no_weight():
    with pm.Model() as model:
        odds = pm.Normal("x", 1, pm.LogNormal("scale"), shape=N)
        pm.Bernoulli("y", logit_p=odds, observed=np.ones(N))
    points, rng = np.array([[-20.0], [-40.0]]), np.random.default_rng(0)
    with np.errstate(all="ignore"):
        found = integrator(model, [0.0]).integrate(Rule(3), points, rng)
    narrow = N * special.log_expit(1) + stats.norm.logpdf(-20)
    assert_allclose(found.log_joint, [narrow, -np.inf], atol=1e-3)
    assert found.sound.tolist() == [True, False]


@np.errstate(all="ignore")
def test_a_mode_beyond_floating_point_has_no_laplace_approximation():
    with pm.Model() as model:
        log_sd = pm.Normal("x", 0, pm.LogNormal("scale"), shape=N)
        pm.Normal("y", 0, pm.math.exp(log_sd), observed=np.arange(N))  # the zero pulls x to -scale²
    near, far = integrator(model, [0.0])(np.array([[1.0], [4.0]]))[1]
    assert np.isfinite(near)
    assert not far > near


def test_a_covariate_in_large_units_hides_no_groups():
    rng = np.random.default_rng(0)
    with pm.Model() as model:
        rate = pm.Normal("slope") * rng.uniform(1e4, 1e5, N) + pm.Normal("x", shape=N)
        pm.Poisson("y", pm.math.exp(rate), observed=rng.poisson(2, N))
    assert len(find_effects(Terms(model, None)).sizes) == N


@pytest.mark.parametrize("power", [1, 2])
def test_effects_with_two_modes_are_noticed(power):
    with pm.Model() as model:
        x = pm.Normal("x", 0, pm.LogNormal("scale"), shape=N)
        pm.Normal("y", x**power, 0.2, observed=np.linspace(1, 3, N))
    found = has_one_mode(integrator(model, [0.0]), np.zeros((1, 1)), np.random.default_rng(0))
    assert found == (power == 1)


def test_a_handful_of_distinct_draws_can_be_checked_for_edges():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mean"), observed=0.0)
    assert (
        check_edges(Target(Terms(model, None)), np.linspace(-1, 1, 5)[:, None]).outcome == "passed"
    )


def test_a_loading_of_unknown_sign_is_not_reliable():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(1 + rng.normal(size=130)))
    with pm.Model() as model:
        rate = pm.math.exp(1 + pm.Normal("loading") * pm.Normal("x", shape=len(y)))
        pm.Poisson("y", rate, observed=y)
    result = evidence(model, seed=1, max_evaluations=500)
    assert "several modes" in result.reason
    with ThreadPoolExecutor(1) as executor:
        again = evidence(model, seed=1, max_evaluations=500, executor=executor)
    assert again.log_evidence == result.log_evidence


@np.errstate(all="ignore")
def test_crossed_effects_have_the_right_gradient_and_a_map_with_the_right_jacobian():
    rng = np.random.default_rng(0)
    y = rng.poisson(np.exp(rng.normal(size=(N, 1)) + rng.normal(size=10)))
    with pm.Model() as model:
        items = pm.Normal("items", 0, pm.LogNormal("item_sd"), shape=10)
        people = pm.LogNormal("sd") * pm.Normal("people", shape=(N, 1))
        pm.Poisson("y", pm.math.exp(people + items), observed=y)
    target = Marginal(terms := Terms(model, None), find_effects(terms))
    peak, _ = find_peak(target, rng.normal(size=(20, 12)), n_starts=1)
    chart = peak.chart._replace(maps=(*peak.chart.maps, Softplus(np.array([0]), np.array([-1.0]))))
    transport = fit_transport(*chart.climb(peak.centre))
    steps = 1e-3 * np.vstack([np.eye(12), -np.eye(12)])
    (point,), (log_jacobian,) = transport(z := rng.normal(size=(1, 12)))
    jacobian = np.subtract(*np.split(transport(z + steps)[0], 2)) / 2e-3
    assert_allclose(np.linalg.slogdet(jacobian).logabsdet, log_jacobian, atol=1e-4)
    slopes = np.subtract(*np.split(target.log_joint(point + steps), 2)) / 2e-3
    assert_allclose(target.densities.gradient(point[None])[0], slopes, atol=2e-3)
