"""Other programs' estimates of the evidence, each timed after its compilation and under a cap."""

import io
import logging
import signal
import time
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.smc.kernels import IMH
from pytensor.graph.replace import graph_replace
from scipy import special, stats

from benchmarks.harness import Cost
from exactbayes.inference import evidence

logging.getLogger("pymc").setLevel(logging.ERROR)

type Estimator = Callable[[int], tuple[float, float]]  # seed to log evidence and standard error


class _OutOfTime(BaseException):
    """Not an Exception, which a peer might catch and carry on."""


class _CompileOnly(IMH):
    """Goes through ``pm.sample_smc`` in one idle stage, to fill the compile cache."""

    def update_beta_and_weights(self):
        self.beta = 1.0

    def resample(self):
        pass

    tune = mutate = resample

    def sample_stats(self):
        return {"log_marginal_likelihood": 0.0, "beta": 1.0, "accept_rate": 0.0}

    def sample_settings(self):
        return {}


def capped(estimator: Estimator, seed: int, seconds: float) -> tuple[float, float, float] | None:
    """Return the seconds, the estimate and its standard error; None if stopped at the cap."""

    def stop(*_):
        raise _OutOfTime

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, seconds, 1)  # repeats, in case a callback swallows it
    start = time.perf_counter()
    try:
        muted = io.StringIO()  # dynesty prints a traceback when it is stopped
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(muted),
            redirect_stderr(muted),
        ):
            estimate = estimator(seed)
        return time.perf_counter() - start, *estimate
    except (_OutOfTime, SystemError):  # the latter is how numba reports the interruption
        if time.perf_counter() - start < seconds:
            raise
        return None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def cost(estimator: Estimator, truth: float, cap: float) -> Cost:
    """Time one run; one that is stopped at the cap has no error."""
    run = capped(estimator, 1, cap)
    return Cost(cap) if run is None else Cost(run[0], abs(run[1] - truth))


def pymc_smc(model: pm.Model) -> Estimator:
    """``pm.sample_smc`` at its defaults, two chains on two cores, with a warm compile cache."""
    with warnings.catch_warnings(action="ignore"):
        quiet = {"progressbar": False, "compute_convergence_checks": False}
        pm.sample_smc(10, _CompileOnly, model=model, chains=1, cores=1, random_seed=0, **quiet)

    def run(seed):
        result = evidence(model, "pymc-smc", seed=seed)
        return result.log_evidence, result.standard_error

    return run


def dynesty(log_likelihood: Callable, dim: int) -> Estimator:
    """Static nested sampling at its defaults, of a log likelihood on the prior's unit cube."""
    from dynesty import NestedSampler

    def run(seed):
        sampler = NestedSampler(log_likelihood, np.copy, dim, rstate=np.random.default_rng(seed))
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1], sampler.results.logzerr[-1]

    log_likelihood(np.full(dim, 0.5))
    return run


def nautilus(log_likelihood: Callable, dim: int) -> Estimator:
    """Importance nested sampling with neural networks, at its defaults."""
    from nautilus import Sampler

    def run(seed):
        sampler = Sampler(np.copy, log_likelihood, dim, pass_dict=False, seed=seed)
        sampler.run()
        return sampler.log_z, sampler.n_eff**-0.5

    log_likelihood(np.full(dim, 0.5))
    return run


def pocomc(log_likelihood: Callable, dim: int) -> Estimator:
    """SMC that is preconditioned by a normalising flow, at its defaults."""
    from pocomc import Prior, Sampler

    def run(seed):
        sampler = Sampler(Prior([stats.uniform()] * dim), log_likelihood, random_state=seed)
        sampler.run(progress=False)
        return sampler.evidence()

    log_likelihood(np.full(dim, 0.5))
    return run


def on_unit_cube(model: pm.Model) -> tuple[Callable, int]:
    """Compile a model's log likelihood as a function of its priors' quantiles.

    Raises NotImplementedError where PyMC has no quantile function, as for a simplex or a matrix.
    """
    cube, values, dim = pt.dvector("cube"), {}, 0
    for rv in model.free_RVs:
        shape = tuple(rv.shape.eval(mode="FAST_COMPILE"))
        levels = cube[dim : (dim := dim + int(np.prod(shape)))].reshape(shape)
        value = graph_replace(pm.icdf(rv, levels, warn_rvs=False), values, strict=False)
        values[rv] = rv.type.filter_variable(value.astype(rv.dtype))
    terms = [pm.logp(rv, model.rvs_to_values[rv], warn_rvs=False) for rv in model.observed_RVs]
    total = sum(term.sum() for term in terms + model.potentials)
    function = pm.compile([cube], graph_replace(total, values), trust_input=True)
    return lambda point: float(function(point)), dim


def regression_on_unit_cube(X, y) -> tuple[Callable, int]:
    """The suite's conjugate regression, written by hand in NumPy as a dynesty user would."""

    def log_likelihood(cube):
        s2 = 2 / special.gammainccinv(2, cube[0])
        residuals = y - X @ (10 * np.sqrt(s2) * special.ndtri(cube[1:]))
        return -(len(y) * np.log(2 * np.pi * s2) + residuals @ residuals / s2) / 2

    return log_likelihood, X.shape[1] + 1


def blackjax_regression(X, y, n_particles: int = 1000) -> Estimator:
    """Adaptive tempered SMC with HMC moves, whose dense metric is refitted at every stage."""
    import blackjax
    import jax
    import jax.numpy as jnp
    from blackjax.smc import extend_params, resampling, tempered

    jax.config.update("jax_enable_x64", True)
    n, p = X.shape

    def log_prior(x):  # log s2, then the coefficients; constants do not matter here
        return -(2 + p / 2) * x[0] - (2 + x[1:] @ x[1:] / 200) * jnp.exp(-x[0])

    def log_likelihood(x):
        residuals = y - X @ x[1:]
        return -(n * (np.log(2 * np.pi) + x[0]) + residuals @ residuals * jnp.exp(-x[0])) / 2

    @jax.jit
    def step(key, state):
        moves = {
            "step_size": 0.7 * (p + 1) ** -0.25,
            "inverse_mass_matrix": jnp.cov(state.particles.T),
            "num_integration_steps": 5,
        }
        kernel = blackjax.hmc.build_kernel(), blackjax.hmc.init, extend_params(moves)
        smc = blackjax.adaptive_tempered_smc(
            log_prior, log_likelihood, *kernel, resampling.systematic, 0.5, num_mcmc_steps=3
        )
        return smc.step(key, state)

    rng = np.random.default_rng(1)
    s2 = 2 / rng.gamma(2, size=(n_particles, 1))
    draws = np.hstack([np.log(s2), 10 * np.sqrt(s2) * rng.normal(size=(n_particles, p))])
    start = tempered.init(jnp.asarray(draws))

    def run(seed):
        state, key, log_evidence = start, jax.random.key(seed), 0.0
        while state.tempering_param < 1:
            key, stage_key = jax.random.split(key)
            state, info = step(stage_key, state)
            log_evidence += float(info.log_likelihood_increment)
        return log_evidence, np.nan

    key, _ = jax.random.split(jax.random.key(0))
    jax.block_until_ready(step(key, step(key, start)[0]))  # the two steps compile separately
    return run
