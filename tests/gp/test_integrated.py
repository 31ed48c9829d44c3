"""Free hyperparameters: maximised, and integrated out."""

import numpy as np
import pytest
from scipy import special, stats

from exactbayes.models import GaussianProcess, HalfCauchy, InverseGamma, LogNormal, kernels
from tests.gp.oracle import fixed_model, matern52, squared_exponential_grid, wiggly

STANDARD_ERRORS = stats.t(4).isf(0.01 / 2)  # from five lattices, at 1 false alarm in 100


def two_scales():
    """A slow wave and a fast one, which a long length scale takes for noise."""
    rng = np.random.default_rng(3)
    x = np.sort(rng.uniform(0, 10, 40))
    return x, np.sin(0.6 * x) + 0.6 * np.sin(5 * x) + 0.27 * rng.normal(size=40)


def test_quadrature_matches_a_grid_when_the_length_scale_has_two_modes():
    x, y = two_scales()
    model = GaussianProcess(
        x, y, kernel=kernels.SquaredExponential(), noise_sd=InverseGamma(0.5, y.std() / 100)
    )
    logs = np.linspace(-9, 2.5, 130), np.linspace(-7, 8, 260), np.linspace(-9, 1.5, 200)
    log_joint = squared_exponential_grid(x, y - model.mean, *map(np.exp, logs))
    for u, prior in zip(np.ix_(*logs), model.settings, strict=True):
        log_joint += prior.logpdf(np.exp(u)) + u + np.log(np.diff(u.ravel())[0])
    mass = special.softmax(log_joint).sum(axis=(0, 2))
    tops = (mass[1:-1] > mass[:-2]) & (mass[1:-1] > mass[2:]) & (mass[1:-1] > mass.max() / 20)
    assert tops.sum() == 2

    exact = model.exact()
    assert (
        abs(exact.log_evidence - special.logsumexp(log_joint))
        < STANDARD_ERRORS * exact.error
        < 3e-3
    )
    edges = np.exp(logs[1] + np.diff(logs[1])[0] / 2)
    np.testing.assert_allclose(exact.marginals["length_scale"].cdf(edges), mass.cumsum(), atol=3e-3)
    peaks = np.exp(logs[1][1:-1][tops])
    np.testing.assert_allclose(np.sort(exact.modes().length_scale), peaks, rtol=0.25)
    assert "has 2 modes, with length_scale near" in exact.describe_modes()


@pytest.fixture(scope="module")
def free_noise():
    """Only the noise is free, and one row is an outlier; with a grid of log noise sds."""
    x, y = wiggly(20)
    y[5] += 5
    options = {"kernel": kernels.Matern(1, 2), "noise_sd": LogNormal(-1, 1), "mean": 3}
    return GaussianProcess(x, y, **options), np.linspace(-5, 3, 400)


def on_grid(model, logs, kept, new):
    """Return the log evidence of the kept rows, and the predictive mean and covariances."""
    x, y = model.x[kept], model.y[kept] - 3
    totals = matern52(x, x, 1, 2) + np.exp(2 * logs)[:, None, None] * np.eye(len(x))
    log_joint = [stats.multivariate_normal(cov=total).logpdf(y) for total in totals]
    log_joint += stats.norm(-1, 1).logpdf(logs) + np.log(logs[1] - logs[0])
    weights, gains = special.softmax(log_joint), matern52(new, x, 1, 2) @ np.linalg.inv(totals)
    within = matern52(new, new, 1, 2) - np.tensordot(weights, gains, 1) @ matern52(x, new, 1, 2)
    latent = within + np.cov((gains @ y).T, aweights=weights, ddof=0)
    return (
        special.logsumexp(log_joint),
        3 + weights @ (gains @ y),
        latent,
        weights @ np.exp(2 * logs),
    )


def test_predictions_include_the_uncertainty_of_the_hyperparameters(free_noise):
    model, logs = free_noise
    new = np.array([0.0, model.x[5, 0], 6.0])
    log_evidence, mean, latent, noise = on_grid(model, logs, slice(None), new)
    exact = model.exact()
    table = exact.predict(new)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=STANDARD_ERRORS * exact.error)
    np.testing.assert_allclose(table["mean"], mean, rtol=1e-5)
    np.testing.assert_allclose(exact.covariance(new), latent, atol=1e-5)
    np.testing.assert_allclose(table.sd_observed**2, np.diag(latent) + noise, rtol=1e-4)
    paths = exact.paths(new, 20_000, seed=0)
    limit = stats.norm.isf(1e-5 / 6) * table.sd_latent / np.sqrt(20_000)
    assert (np.abs(paths.mean(axis=0) - mean) < limit).all()


def test_leave_one_out_integrates_the_hyperparameters_without_the_row(free_noise):
    model, logs = free_noise
    loo, whole = model.exact().loo().table(), on_grid(model, logs, slice(None), [0])[0]
    for row in (2, 5):
        rest, mean, latent, noise = on_grid(model, logs, np.arange(20) != row, model.x[row])
        expected = mean.item(), np.sqrt(latent.item() + noise), whole - rest
        np.testing.assert_allclose(loo.iloc[row], expected, rtol=1e-4)


def test_map_and_bic_use_only_the_free_hyperparameters(free_noise):
    model, _ = free_noise
    sds = np.linspace(0.8, 1.6, 801)
    kernel = matern52(model.x, model.x, 1, 2)
    fits = [stats.multivariate_normal(cov=kernel + s**2 * np.eye(20)) for s in sds]
    log_likelihoods = np.array([fit.logpdf(model.y - 3) for fit in fits])
    assert model.bic() == pytest.approx(np.log(20) - 2 * log_likelihoods.max(), abs=1e-4)
    mode = sds[(log_likelihoods + model.noise_sd.logpdf(sds)).argmax()]
    assert model.exact().map()["noise_sd"] == pytest.approx(mode, abs=1e-3)
    with pytest.raises(ValueError, match="no hyperparameter has a prior"):
        fixed_model("white").bic()


def test_mle_of_a_noise_sd_alone_is_the_textbook_one():
    x, y = wiggly(30)
    fit = GaussianProcess(x, y, kernel=kernels.Constant(1e-9), mean=2).mle()
    sd = np.sqrt(np.mean((y - 2) ** 2))
    assert fit.coef.to_dict() == pytest.approx({"noise_sd": sd}) == {"noise_sd": fit.sigma}
    assert fit.se["noise_sd"] == pytest.approx(sd / np.sqrt(60), rel=1e-4)
    assert fit.log_likelihood == pytest.approx(stats.norm(2, sd).logpdf(y).sum())


def test_a_maximum_at_zero_noise_has_no_standard_error():
    x = np.linspace(0, 6, 15)
    fit = GaussianProcess(x, np.sin(x), kernel=kernels.Matern(nu=1.5)).mle()
    assert fit.se.isna().to_dict() == {"amplitude": False, "length_scale": False, "noise_sd": True}


def test_nearly_noise_free_data_take_no_more_work_than_others():
    x, noise = np.linspace(0, 10, 60), np.random.default_rng(0).normal(size=60)
    precise, ordinary = (GaussianProcess(x, 100 * x + sd * noise).exact() for sd in (1e-3, 30))
    assert precise.integral.evaluations < 2 * ordinary.integral.evaluations
    assert ordinary.describe_modes() == ""


def test_two_terms_that_can_swap_roles_have_both_modes_counted():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 100, 600)
    truth = kernels.Matern(3, 20, 0.5) + kernels.Matern(1, 0.2, 1.5)
    y = GaussianProcess(x, x, kernel=truth, noise_sd=1, mean=0).prior_paths(x, seed=0)[0]
    kernel = kernels.Matern(nu=1.5) + kernels.Matern(nu=1.5)
    marginals = GaussianProcess(x, y, kernel=kernel, noise_sd=0.05).exact().marginals
    assert marginals["length_scale_1"].cdf(1.0) == pytest.approx(0.5, abs=0.01)


def test_an_unknown_period_is_found():
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 100, 50)
    y = np.sin(2 * np.pi * x / 7.3) + 0.2 * rng.normal(size=50)
    model = GaussianProcess(x, y, kernel=kernels.Periodic(1, 1.5), noise_sd=0.2)
    assert model.exact().marginals["period"].ppf(0.5) == pytest.approx(7.3, abs=0.05)
    assert model.optimize().kernel.period == pytest.approx(7.3, abs=0.05)


def test_a_moment_that_does_not_exist_is_infinite():
    x, y = wiggly(6)
    vague = GaussianProcess(x, y, kernel=kernels.Matern(0.5, HalfCauchy(3)), noise_sd=1).exact()
    assert vague.marginals["length_scale"].mean() == np.inf
    noise = GaussianProcess(x, y, kernel=kernels.Matern(0.5, 1), noise_sd=HalfCauchy(3)).exact()
    assert noise.marginals["noise_sd"].std() < 1


@pytest.mark.parametrize("kernel", [kernels.Matern(), kernels.SquaredExponential()], ids=repr)
def test_data_without_noise_have_a_posterior_under_the_default_priors(kernel):
    x = np.linspace(0, 6, 30)
    model = GaussianProcess(x, np.sin(x), kernel=kernel)
    for fitted in model, model.optimize():
        assert fitted.exact().predict([2.5])["mean"][0] == pytest.approx(np.sin(2.5), abs=1e-3)


@pytest.mark.parametrize("noise_sd", [0.01, 1.0])
def test_the_default_prior_leaves_small_noise_to_the_data(noise_sd):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60)
    posterior = GaussianProcess(x, 100 * x + rng.normal(0, noise_sd, 60)).exact().marginals
    lower, upper = posterior["noise_sd"].ppf([5e-5, 1 - 5e-5])  # 1 false alarm in 10,000
    assert noise_sd / 2 < lower < noise_sd < upper < 2 * noise_sd


def test_noise_below_the_floor_is_left_open_and_the_evidence_matches_a_grid():
    x = np.linspace(0, 10, 20)
    y = 100 * x + np.random.default_rng(0).normal(0, 1e-4, 20)
    model = GaussianProcess(x, y, kernel=kernels.Linear(100, 5))
    exact, logs = model.exact(), np.linspace(-60, 0, 6001)
    lower, upper = exact.marginals["noise_sd"].ppf([0.025, 0.975])
    assert lower < 1e-4 < upper < model.noise_floor
    noise = (np.exp(8 * logs) + (1e-5 * y.std()) ** 8) ** (1 / 4)
    line, squares = x - 5, ((x - 5) ** 2).sum()
    slope, along = line @ y / squares, noise + 100**2 * squares
    misfit = ((y - model.mean - slope * line) ** 2).sum() / noise + slope**2 * squares / along
    log_joint = -(20 * np.log(2 * np.pi) + 19 * np.log(noise) + np.log(along) + misfit) / 2
    log_joint += stats.gamma(0.5, scale=y.std()).logpdf(np.exp(logs)) + logs + np.log(0.01)
    assert (
        abs(exact.log_evidence - special.logsumexp(log_joint))
        < STANDARD_ERRORS * exact.error
        < 0.01
    )


def test_the_default_amplitude_suits_a_length_scale_far_beyond_the_data():
    x = np.linspace(0, 10, 60)
    y = 3 * x + np.random.default_rng(0).normal(0, 0.1, 60)
    exact = GaussianProcess(x, y, kernel=kernels.Matern(length_scale=1e4)).exact()
    assert exact.marginals["noise_sd"].ppf(1 - 1e-4) < 0.2


def test_restarts_leave_a_poor_start_behind():
    x = np.linspace(0, 10, 80)
    y = np.sin(8 * x) + 0.1 * np.random.default_rng(0).normal(size=80)
    model = GaussianProcess(x, y, kernel=kernels.SquaredExponential(0.1, 30), noise_sd=1)
    stuck, best = (model.optimize(**options).exact() for options in ({"restarts": 0}, {}))
    assert best.log_evidence > stuck.log_evidence + 50
    assert model.kernel.length_scale == 30


def test_optimize_keeps_what_is_known():
    noise = np.linspace(0.2, 0.4, 25)
    best = fixed_model("matern 3/2", noise_sd=noise).optimize(fixed="length_scale")
    np.testing.assert_array_equal(best.noise_sd, noise)
    assert best.kernel.length_scale == 2
    assert best.kernel.amplitude != 1.3
    with pytest.raises(ValueError, match="did you mean 'length_scale'"):
        best.optimize(fixed="lengthscale")
