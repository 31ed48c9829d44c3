"""Gaussian processes beside celerite2, scikit-learn and the plain PyMC model."""

from collections.abc import Iterator

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import xarray as xr

from benchmarks import evidence_peers as peers
from benchmarks.harness import Cost, Row, if_installed, timed
from exactbayes.inference import evidence, sample, validate
from exactbayes.models import GaussianProcess, kernels


def simulate(n: int, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Return unevenly spaced inputs, for which no two pairs share a distance, and a response."""
    rng = np.random.default_rng(0)
    x = np.sort(rng.uniform(0, span, n))
    return x, np.sin(x) + 0.3 * rng.normal(size=n)


def likelihood_row() -> Row:
    """Both sides are timed from the arrays. The error is on the first 2000 rows, against dense."""
    x, y = simulate(1_000_000, 1e4)
    kernel = kernels.Matern(1, 2, 1.5)
    # A product has no state-space form, and this one changes nothing.
    dense = kernel * kernels.SquaredExponential(1, 1e100)

    def ours(x: np.ndarray, y: np.ndarray, kernel: kernels.Kernel = kernel) -> float:
        return GaussianProcess(x, y, kernel=kernel, noise_sd=0.3, mean=0).exact().log_evidence

    def celerite(x: np.ndarray, y: np.ndarray) -> float:
        import celerite2

        # Its Matérn is the limit as eps falls; a small one costs no more than the default.
        process = celerite2.GaussianProcess(celerite2.terms.Matern32Term(sigma=1, rho=2, eps=1e-5))
        process.compute(x, yerr=0.3)
        return process.log_likelihood(y)

    truth = ours(x[:2000], y[:2000], dense)

    def cost(job) -> Cost:
        return Cost(timed(lambda: job(x, y), 7)[0], abs(job(x[:2000], y[:2000]) - truth))

    theirs = if_installed(lambda: cost(celerite))
    return Row("GP log evidence, Matérn 3/2, n = 1e6", "celerite2", cost(ours), theirs, 2)


def optimize_row(name: str, nu: float, n: int, restarts: int, target: float) -> Row:
    """The error is the shortfall from the higher of the two optima."""
    x, y = simulate(n, n / 20)
    kernel = kernels.Matern(1, 1, nu) if np.isfinite(nu) else kernels.SquaredExponential(1, 1)

    def ours() -> float:
        model = GaussianProcess(x, y, kernel=kernel, noise_sd=1, mean=0)
        return model.optimize(restarts=restarts).exact().log_evidence

    def scikit_learn() -> Cost:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, Matern, WhiteKernel

        start = 1.0 * (Matern(1, nu=nu) if np.isfinite(nu) else RBF(1)) + WhiteKernel(1)
        peer = GaussianProcessRegressor(start, n_restarts_optimizer=restarts, random_state=0)
        seconds, fit = timed(lambda: peer.fit(x[:, None], y), 1, warm_up=False)
        return Cost(seconds, fit.log_marginal_likelihood_value_)

    costs = [Cost(*timed(ours)), if_installed(scikit_learn)]
    best = max(cost.error for cost in costs if cost)
    short = [cost and Cost(cost.seconds, best - cost.error) for cost in costs]
    starts = f"{restarts + 1} starts" if restarts else "one start"
    return Row(f"GP optimisation, {name}, n = {n}, {starts}", "scikit-learn", *short, target)


def sampler_rows() -> Iterator[Row]:
    """The NUTS error is that of the worst mean, in posterior sds. Compilation is not timed."""
    x, y = simulate(200, 10)
    model = GaussianProcess(x, y)
    exact = model.exact()
    summary = exact.summary()
    with pm.Model() as plain:
        amplitude, length, noise = (p.to_pymc(name) for name, p in model.hyperparameters.items())
        covariance = amplitude**2 * pm.gp.cov.Matern52(1, length)
        pm.gp.Marginal(cov_func=covariance).marginal_likelihood("y", model.x, y - model.mean, noise)

    def per_1000_draws(seconds: float, idata: xr.DataTree) -> Cost:
        draws = [idata.posterior[name].values for name in model.free]
        error = (np.abs(np.mean(draws, axis=(1, 2)) - summary["mean"]) / summary["sd"]).max()
        return Cost(1000 * seconds / min(map(az.ess, draws)), error)

    compiled = nutpie.compile_pymc_model(plain)
    sample(GaussianProcess(x[::4], y[::4]), seed=1)
    run = {"draws": 300, "tune": 200, "chains": 2, "seed": 1}
    ours = timed(lambda: sample(model, **run), 1, warm_up=False)
    theirs = timed(lambda: nutpie.sample(compiled, progress_bar=False, **run), 1, warm_up=False)
    job = "NUTS, GP, n = 200, per 1000 effective draws"
    yield Row(job, "PyMC with nutpie", per_1000_draws(*ours), per_1000_draws(*theirs), 2)

    seconds, estimate = timed(lambda: evidence(model, seed=1).log_evidence, 1, warm_up=False)
    peer = peers.cost(peers.pymc_smc(plain), exact.log_evidence, cap=25)
    name = "pm.sample_smc" + ", stopped unfinished" * (peer.error is None)
    yield Row(
        "evidence, GP, n = 200", name, Cost(seconds, abs(estimate - exact.log_evidence)), peer, 2
    )


def validation_row() -> Row:
    """Time is linear in n if ten times the rows take at most ten times as long."""

    def seconds(n: int) -> float:
        taken, result = timed(lambda: validate(GaussianProcess(*simulate(n, 10)), seed=1), 1, False)
        assert result.verdict == "agrees", result.reasons
        return taken

    peer = Cost(10 * seconds(500))
    return Row(
        "`validate`, default GP, n = 5000", "ten runs at n = 500", Cost(seconds(5000)), peer, 1
    )


def mauna_loa_row() -> Row:
    """Plain importance sampling takes 30,000 likelihoods for this error. A hundred are timed."""
    from statsmodels.datasets import co2

    months = co2.load_pandas().data["co2"].resample("MS").mean().dropna()[:461]
    kernel = kernels.SquaredExponential() + kernels.Periodic(period=365.25) + kernels.Matern(nu=1.5)
    model = GaussianProcess(months.index, months, kernel=kernel)
    seconds, exact = timed(model.exact, 1, warm_up=False)

    def scikit_learn() -> Cost:
        from sklearn.gaussian_process import GaussianProcessRegressor
        from sklearn.gaussian_process.kernels import RBF, ExpSineSquared, Matern, WhiteKernel

        terms = RBF(1e4), ExpSineSquared(2, 365.25), Matern(150, nu=1.5)
        same = sum((30.0 * term for term in terms), WhiteKernel(0.04))
        peer = GaussianProcessRegressor(same, optimizer=None).fit(model.x, model.y - model.mean)
        return Cost(30_000 * timed(lambda: peer.log_marginal_likelihood(same.theta), 100)[0])

    job = "GP with trend and season, 7 hyperparameters integrated, n = 461"
    ours, theirs = Cost(seconds, exact.error), if_installed(scikit_learn)
    return Row(job, "30,000 likelihoods in scikit-learn", ours, theirs, 10)


def rows() -> Iterator[Row]:
    yield likelihood_row()
    yield optimize_row("Matérn 3/2", 1.5, 2000, 0, 50)
    yield optimize_row("squared exponential", np.inf, 600, 4, 2)
    yield from sampler_rows()
    yield validation_row()
    yield mauna_loa_row()
