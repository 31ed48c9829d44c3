"""Formulas as they are often miswritten: each is rejected, and its correction accepted."""

import numpy as np
import pymc as pm
import pytest
from scipy import linalg, stats

from exactbayes.inference import check_claim, check_density, check_identity, validate
from exactbayes.models import Exact

COV = np.array([[4.0, 1.2], [1.2, 0.9]])
ROOT = linalg.sqrtm(COV)
N = 30
X = np.c_[np.ones(N), np.linspace(1, 7, N)]
PROJECT = np.linalg.pinv(X)
THETA, NOISE_SD, PRIOR_SD = np.array([0.7, -1.3]), 1.7, 0.6
Y = X @ THETA + NOISE_SD * np.random.default_rng(0).standard_normal(N)


def correlation(wrong):
    def both(rng):
        data = rng.standard_normal((N, 2)) @ ROOT
        s = np.cov(data.T)
        return stats.pearsonr(*data.T)[0], s[0, 1] / (s[0, 0] * s[1, 1]) ** (1 if wrong else 0.5)

    return check_identity(both, seed=1)


def whitening(wrong):
    matrix = ROOT if wrong else np.linalg.inv(ROOT)
    return check_claim(
        lambda rng: matrix @ ROOT @ rng.standard_normal(2), distribution=stats.norm(), seed=1
    )


def mahalanobis(wrong):
    def form(rng):
        x = ROOT @ rng.standard_normal(2)
        return x @ np.linalg.solve(COV, x)

    return check_claim(form, distribution=stats.chi2(N if wrong else 2), seed=1)


def normal_log_likelihood(wrong):
    def both(rng):
        data = rng.standard_normal((N, 2)) @ ROOT
        mean, precision = data.mean(axis=0), np.linalg.inv(COV)
        trace = (N if wrong else N - 1) / 2 * np.trace(precision @ np.cov(data.T))
        claimed = -N / 2 * (np.log(np.linalg.det(2 * np.pi * COV)) + mean @ precision @ mean)
        return stats.multivariate_normal(cov=COV).logpdf(data).sum(), claimed - trace

    return check_identity(both, seed=1)


def fit(rng):
    y = X @ THETA + NOISE_SD * rng.standard_normal(N)
    coef = PROJECT @ y
    return coef, ((y - X @ coef) ** 2).sum()


def intercept_error(wrong):
    x = X[:, 1]
    se = NOISE_SD / (np.sqrt(N) * x.std()) * np.sqrt((x**2).sum() / (1 if wrong else N))
    return check_claim(lambda rng: fit(rng)[0][0], mean=THETA[0], variance=se**2, seed=1)


def prediction_interval(wrong):
    new = np.array([1, 5.0])
    leverage = ((new @ PROJECT) ** 2).sum()
    quantile = stats.norm.ppf(0.975) if wrong else stats.t.ppf(0.975, N - 2)

    def covers(rng):
        coef, rss = fit(rng)
        half = quantile * np.sqrt(rss / (N - 2) * (leverage + (0 if wrong else 1)))
        return abs(new @ THETA + NOISE_SD * rng.standard_normal() - new @ coef) < half

    return check_claim(covers, coverage=0.95, seed=1)


def noise_variance(wrong):
    return check_claim(lambda rng: fit(rng)[1] / (N if wrong else N - 2), mean=NOISE_SD**2, seed=1)


def slope_model(x, y):
    with pm.Model() as model:
        theta = pm.Normal("theta", 0, PRIOR_SD)
        pm.Normal("y", theta * x, NOISE_SD, observed=y)
    return model


def log_z(x, y):
    cov = PRIOR_SD**2 * np.outer(x, x) + NOISE_SD**2 * np.eye(len(x))
    return stats.multivariate_normal(cov=cov).logpdf(y)


def regression_residual(wrong):
    x = X[:, 1]

    def log_posterior(point):
        theta = point["theta"]
        log_likelihood = stats.norm.logpdf(Y - (x if wrong else theta * x), 0, NOISE_SD).sum()
        return log_likelihood + stats.norm.logpdf(theta, 0, PRIOR_SD) - log_z(x, Y)

    return check_density(slope_model(x, Y), log_posterior, seed=1)


def evidence_integral(wrong):
    x, grid = X[:, 1], np.linspace(-3, 3, 2001)
    likelihood = stats.norm.pdf(Y, grid[:, None] * x, NOISE_SD).prod(axis=1)
    z = np.trapezoid(likelihood * (1 if wrong else stats.norm.pdf(grid, 0, PRIOR_SD)), grid)
    return validate(slope_model(x, Y), exact=Exact(log_evidence=np.log(z)), seed=1)


def predictive_ratio(wrong):
    x = X[:, 1]
    variance = 1 / (x @ x / NOISE_SD**2 + PRIOR_SD**-2)
    mean = variance * x @ Y / NOISE_SD**2

    def both(rng):
        new_x, new_y = rng.standard_normal(2)
        direct = stats.norm.logpdf(new_y, mean * new_x, np.sqrt(variance * new_x**2 + NOISE_SD**2))
        above = log_z(x, Y) if wrong else log_z(np.r_[x, new_x], np.r_[Y, new_y])
        return direct, above - log_z(x, Y)

    return check_identity(both, seed=1)


def brownian_covariance(wrong):
    times = np.array([1.0, 2.0, 3.0])

    def products(rng):
        path = NOISE_SD * rng.standard_normal(3).cumsum()
        return np.outer(path, path)

    claimed = NOISE_SD**2 * (np.eye(3) if wrong else np.minimum.outer(times, times))
    return check_claim(products, mean=claimed, seed=1)


@pytest.mark.parametrize(
    "check",
    [
        correlation,
        whitening,
        mahalanobis,
        normal_log_likelihood,
        intercept_error,
        prediction_interval,
        noise_variance,
        regression_residual,
        evidence_integral,
        predictive_ratio,
        brownian_covariance,
    ],
)
def test_the_mistake_is_rejected_and_the_correction_accepted(check):
    assert check(wrong=True).verdict == "disagrees"
    assert check(wrong=False).verdict == "agrees"


def test_a_statistic_with_no_mean_is_inconclusive():
    result = check_claim(lambda rng: rng.standard_cauchy(), mean=0, seed=1)
    assert result.verdict == "inconclusive"
    assert "dominate" in result.reasons[0]


def test_few_simulations_are_inconclusive():
    assert (
        check_claim(lambda rng: rng.normal(), mean=0, simulations=20, seed=1).verdict
        == "inconclusive"
    )


def coin():
    with pm.Model() as model:
        pm.Binomial("heads", 10, pm.Beta("p", 1, 1), observed=7)
    return model


def test_the_constant_of_a_right_density_is_the_evidence():
    result = check_density(coin(), lambda at: stats.beta(8, 4).logpdf(at["p"]), seed=1)
    assert result.verdict == "agrees"
    assert result.exact.log_evidence == pytest.approx(-np.log(11), abs=1e-10)


@pytest.mark.parametrize(
    ("claim", "log_evidence"),
    [(stats.beta(8, 4.001), None), (stats.uniform(0, 0.5), None), (stats.beta(8, 4), -np.log(10))],
)
def test_a_wrong_density_or_constant_disagrees(claim, log_evidence):
    result = check_density(
        coin(), lambda at: claim.logpdf(at["p"]), log_evidence=log_evidence, seed=1
    )
    assert result.verdict == "disagrees"


def test_a_density_under_a_flat_prior_is_checked():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 2, observed=[1.0, 2.0])
    for sd, verdict in [(2**0.5, "agrees"), (2, "disagrees")]:
        claim = stats.norm(1.5, sd)
        assert check_density(model, lambda at, f=claim: f.logpdf(at["mu"])).verdict == verdict


def test_a_vague_prior_hides_no_wrong_density():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 1e7), 1, observed=[1.0, 2.0])
    right = stats.norm(1.5, 0.5**0.5)
    result = check_density(model, lambda at: right.logpdf(at["mu"]), seed=1)
    log_evidence = stats.norm.logpdf(1, 0, 2**0.5) + stats.norm.logpdf(1.5, 0, 1e7)
    assert result.exact.log_evidence == pytest.approx(log_evidence, abs=1e-8)
    wrong = check_density(model, lambda at: right.logpdf(at["mu"] + 1e-4), seed=1)
    assert wrong.verdict == "disagrees"


def test_a_density_where_the_model_has_none_disagrees():
    with pm.Model() as model:
        pm.Potential("positive", pm.math.switch(pm.Normal("x") > 0, 0, -np.inf))
    for claim, verdict in (stats.halfnorm(), "agrees"), (stats.norm(), "disagrees"):
        assert (
            check_density(model, lambda at, f=claim: f.logpdf(at["x"]), seed=1).verdict == verdict
        )


def test_a_density_seen_at_one_point_is_inconclusive():
    with pm.Model() as model:
        pm.Bernoulli("k", 1e-6)
    assert check_density(model, lambda at: 0.0, seed=1).verdict == "inconclusive"


def test_a_large_entry_hides_no_error_in_a_small_one():
    def both(rng):
        x = rng.random()
        return [1e10 * x, x], [1e10 * x, 1.1 * x]

    def inverse(rng):
        matrix = rng.standard_normal((5, 5))
        return np.linalg.inv(matrix) @ matrix, np.eye(5)

    assert check_identity(both, seed=1).verdict == "disagrees"
    result = check_identity(inverse, seed=1)
    assert result.verdict == "agrees"
    assert "taken for zero" in result.notes[0]


@pytest.mark.parametrize("claim", [{"mean": 1 - 1e-6}, {"coverage": 1 - 1e-6}])
def test_an_event_too_rare_to_see_is_inconclusive(claim):
    assert check_claim(lambda rng: True, **claim, seed=1).verdict == "inconclusive"


def test_a_hand_derived_posterior_is_checked_in_three_lines():
    right = Exact(marginals={"p": stats.beta(8, 4)}, log_evidence=-np.log(11))
    assert validate(coin(), exact=right, seed=1).verdict == "agrees"
    forgot_the_prior = Exact(marginals={"p": stats.beta(7, 3)}, log_evidence=-np.log(11))
    result = validate(coin(), exact=forgot_the_prior, seed=1)
    assert result.verdict == "disagrees"
    assert result.reasons[0].startswith("p, ")
