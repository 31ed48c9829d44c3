"""The closed form at fixed hyperparameters, on both routes."""

import mpmath
import numpy as np
import pytest
from scipy import stats

from exactbayes.models import GaussianProcess, LinearRegression, NormalPrior, kernels
from exactbayes.models.gp.exact.dense import Dense
from exactbayes.models.gp.exact.fixed import closed_form
from exactbayes.models.gp.exact.state_space import StateSpace
from tests.gp.oracle import KERNELS, MARKOV, by_inverse, fixed_model, wiggly

ROUTES = [(name, Dense) for name in KERNELS] + [(name, StateSpace) for name in MARKOV]
on_both_routes = pytest.mark.parametrize(("name", "route"), ROUTES)
ROW_NOISE = np.linspace(0.1, 0.6, 25)


def exact_on(route, model):
    return closed_form(model, route.of(model))


def new_rows(model):
    """Rows before, among, on and beyond the data, one of them twice."""
    return np.vstack([model.x[:1], np.outer([12, 0.1, 5, 5, 5.2], np.ones(model.x.shape[1]))])


def assert_standard_normal(draws, mean, covariance):
    """Check every mean and second moment, at a false-alarm rate of 1e-5 in all."""
    centred, sd = draws - mean, np.sqrt(np.diag(covariance))
    limit = stats.norm.isf(1e-5 / (2 * (covariance.size + len(sd)))) / np.sqrt(len(draws))
    assert np.abs(centred.mean(axis=0) / sd).max() < limit
    spread = np.sqrt(np.outer(sd, sd) ** 2 + covariance**2)
    assert np.abs((centred.T @ centred / len(draws) - covariance) / spread).max() < limit


@on_both_routes
@pytest.mark.parametrize("noise_sd", [0.35, ROW_NOISE], ids=["one noise", "noise by row"])
def test_evidence_and_predictions_match_a_plain_inverse(name, route, noise_sd):
    model = fixed_model(name, noise_sd=noise_sd)
    exact, new = exact_on(route, model), new_rows(model)
    log_evidence, mean, covariance = by_inverse(model, new)
    table = exact.predict(new)
    assert exact.log_evidence == pytest.approx(log_evidence, abs=1e-9)
    np.testing.assert_allclose(table["mean"], mean, atol=1e-9)
    for joint in exact.covariance(new), exact.solver.covariance(np.array(model.settings), new):
        np.testing.assert_allclose(joint, covariance, atol=1e-9)
    np.testing.assert_allclose(table.sd_latent**2, np.diag(covariance), atol=1e-9)
    np.testing.assert_allclose(table.sd_observed**2 - table.sd_latent**2, np.mean(noise_sd**2))


@on_both_routes
def test_gradients_match_finite_differences(name, route):
    model = fixed_model(name, noise_sd=ROW_NOISE)
    solver, values = exact_on(route, model).solver, np.array(model.settings)
    steps = np.exp(1e-6 * np.eye(len(values)))
    slopes = solver.log_likelihoods(values * steps)[0] - solver.log_likelihoods(values / steps)[0]
    np.testing.assert_allclose(solver.gradient(values)[2], slopes / 2e-6, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["periodic", "product of a sum", "markov sum"])
def test_calendar_months_with_gaps_share_their_lags_and_lose_nothing(name):
    months = np.arange("2000-01", "2005-01", dtype="datetime64[M]").astype("datetime64[D]")
    x = np.random.default_rng(0).permutation(months.astype(float) / 64 - 170)[:56]
    x[1] = x[0]
    model = GaussianProcess(x, np.sin(x), kernel=KERNELS[name], noise_sd=0.3)
    solver, values = Dense.of(model), np.array(model.settings)
    assert solver._lags.pairs[0].size < 56**2 / 10
    assert solver.gradient(values)[0] == pytest.approx(by_inverse(model, x)[0], abs=1e-8)
    steps = np.exp(1e-6 * np.eye(len(values)))
    slopes = solver.log_likelihoods(values * steps)[0] - solver.log_likelihoods(values / steps)[0]
    np.testing.assert_allclose(solver.gradient(values)[2], slopes / 2e-6, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("route", [Dense, StateSpace])
def test_leave_one_out_matches_refitting(route):
    model = fixed_model("markov sum", noise_sd=ROW_NOISE)
    loo = exact_on(route, model).loo().table()
    for row in (0, 7, 24):
        kept = np.arange(25) != row
        options = {"kernel": model.kernel, "noise_sd": ROW_NOISE[kept], "mean": model.mean}
        others = GaussianProcess(model.x[kept], model.y[kept], **options).exact()
        observed = others.predictive(model.x[[row]], noise_sd=ROW_NOISE[row]).observed
        expected = observed.mean(), observed.std(), np.log(observed.pdf(model.y[row]))
        np.testing.assert_allclose(loo.iloc[row], np.ravel(expected))


def test_arviz_compares_leave_one_out_results():
    import arviz as az

    results = {name: fixed_model(name).exact().loo() for name in ("white", "matern 5/2")}
    assert az.compare(results).index[0] == "matern 5/2"
    assert 3 < results["matern 5/2"].p < 12


@pytest.mark.parametrize("name", [*MARKOV, "product of a sum"])
def test_paths_have_the_stated_mean_and_covariance(name):
    model = fixed_model(name)
    new = new_rows(model)
    assert_standard_normal(model.prior_paths(new, 20_000, seed=1), model.mean, model.kernel(new))
    for route, count in [(Dense, 20_000), (StateSpace, 2000)][: 1 + (name in MARKOV)]:
        paths = exact_on(route, model).paths(new, count, seed=2)
        assert_standard_normal(paths, *by_inverse(model, new)[1:])


def test_the_check_of_paths_catches_a_wrong_length_scale():
    model = fixed_model("matern 3/2")
    paths = model.prior_paths([0, 2, 4], 20_000, seed=1)
    with pytest.raises(AssertionError):
        assert_standard_normal(paths, model.mean, kernels.Matern(1.3, 2.3, 1.5)([0, 2, 4]))


@pytest.mark.parametrize(("name", "size"), [("squared exponential", 1500), ("matern 5/2", 100_000)])
def test_paths_on_a_dense_grid_are_smooth(name, size):
    model, grid = fixed_model(name), np.linspace(0, 10, size)
    for paths in model.prior_paths(grid, 3, seed=0), model.exact().paths(grid, 3, seed=0):
        # The second derivative's sd is under 2; a jitter of 1e-6 would make it 50 or far more.
        assert np.abs(np.diff(paths, 2)).max() / (grid[1] - grid[0]) ** 2 < 12


@pytest.mark.parametrize("route", [Dense, StateSpace])
def test_without_noise_the_posterior_passes_through_the_data(route):
    x = np.linspace(0, 1, 8)
    model = GaussianProcess(x, np.sin(5 * x), kernel=kernels.Matern(1, 0.3), noise_sd=0)
    exact = exact_on(route, model)
    assert exact.log_evidence == pytest.approx(by_inverse(model, x)[0], abs=1e-10)
    np.testing.assert_allclose(exact.predict(x)["mean"], model.y, atol=1e-12)
    np.testing.assert_allclose(exact.predict(x).sd_observed, 0, atol=1e-7)
    np.testing.assert_allclose(exact.paths(x, 2, seed=0), [model.y] * 2, atol=1e-7)


@pytest.mark.parametrize("route", [Dense, StateSpace])
def test_repeated_inputs_without_noise_are_refused(route):
    with pytest.raises(ValueError, match="singular"):
        exact_on(route, fixed_model("matern 3/2", noise_sd=0))


@pytest.mark.parametrize("n", range(8, 22, 2))
def test_a_nearly_singular_evidence_is_within_its_error_or_refused(n):
    x = np.linspace(0, 1, n)
    options = {"kernel": kernels.SquaredExponential(1, 0.3), "noise_sd": 0, "mean": 0}
    model = GaussianProcess(x, np.sin(5 * x), **options)
    if n > 14:
        with pytest.raises(ValueError, match="singular"):
            model.exact()
        return
    with mpmath.workdps(60):
        t, y = [mpmath.mpf(each) for each in x], mpmath.matrix(model.y)
        matrix = mpmath.matrix([[mpmath.exp(-(((a - b) / 0.3) ** 2) / 2) for a in t] for b in t])
        squares = (y.T * mpmath.lu_solve(matrix, y))[0]
        truth = -(squares + mpmath.log(mpmath.det(2 * mpmath.pi * matrix))) / 2
    exact = model.exact()
    assert abs(exact.log_evidence - truth) <= max(exact.error, 1e-8)


def test_a_linear_kernel_is_bayesian_linear_regression():
    x, y = wiggly(30, inputs=3)
    process = GaussianProcess(x, y, kernel=kernels.Linear(1.7), noise_sd=0.6, mean=0).exact()
    regression = LinearRegression(x, y, prior=NormalPrior(0, 1.7, noise_sd=0.6)).exact()
    assert process.log_evidence == pytest.approx(regression.log_evidence, abs=1e-9)
    ours = process.predict(x[:4] + 1)
    np.testing.assert_allclose(ours, regression.predict(x[:4] + 1)[ours.columns], rtol=1e-8)


def test_a_long_series_takes_the_linear_time_route():
    rng = np.random.default_rng(0)
    t = rng.permutation(200_000) + 1.0
    model = GaussianProcess(t, 0 * t, kernel=kernels.Brownian(0.3), noise_sd=0, mean=0)
    y = model.prior_paths(t, seed=1)[0]
    exact = model.with_observed({"y": y}).exact()
    steps = np.diff(y[np.argsort(t)], prepend=0)
    assert exact.log_evidence == pytest.approx(stats.norm(0, 0.3).logpdf(steps).sum(), abs=1e-5)
    assert exact.predict([1000.5]).sd_latent[0] == pytest.approx(0.15)  # a Brownian bridge
    assert np.median(exact.loo().sd) == pytest.approx(0.3 / np.sqrt(2))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_the_filter_holds_in_any_units(unit):
    t = np.arange(1200.0)

    def fit(c):
        kernel = kernels.Matern(c, 3, 2.5)
        return GaussianProcess(t, c * np.sin(t), kernel=kernel, noise_sd=0.1 * c).exact()

    plain, scaled = fit(1.0), fit(unit)
    assert isinstance(scaled.solver, StateSpace)
    assert scaled.log_evidence + len(t) * np.log(unit) == pytest.approx(plain.log_evidence)
    np.testing.assert_allclose(scaled.predict([3.5]) / unit, plain.predict([3.5]))


@pytest.mark.parametrize("route", [Dense, StateSpace])
def test_each_component_matches_a_plain_inverse(route):
    model = fixed_model("markov sum")
    new, total = new_rows(model), model.kernel(model.x) + model.noise_sd**2 * np.eye(25)
    tables = exact_on(route, model).components(new, 0.9)
    assert list(tables) == ["1: Constant", "2: Linear", "3: WhiteNoise", "4: Matern"]
    for table, part in zip(tables.values(), model.kernel.parts, strict=True):
        gain = part(new, model.x) @ np.linalg.inv(total)
        mean, sd = gain @ (model.y - model.mean), np.diag(part(new) - gain @ part(model.x, new))
        expected = mean, np.sqrt(sd), *stats.norm(mean, np.sqrt(sd)).interval(0.9)
        np.testing.assert_allclose(table.T, expected, atol=1e-8)


def test_a_forecast_with_a_trend_follows_least_squares_and_widens_with_it():
    days = np.arange(200.0)
    y = 50 + 0.3 * days + np.random.default_rng(0).normal(size=200)
    options = {"kernel": kernels.Matern(1e-6, 5), "noise_sd": 1}
    forecast = GaussianProcess(1e9 + days, y, trend=True, **options).exact().predict([1e9 + 900])
    coefficients, covariance = np.polyfit(days, y, 1, cov="unscaled")
    assert forecast["mean"][0] == pytest.approx(np.polyval(coefficients, 900), rel=1e-4)
    assert forecast.sd_latent[0] ** 2 == pytest.approx([900, 1] @ covariance @ [900, 1], rel=1e-4)
