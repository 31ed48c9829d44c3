"""The multivariate normal beside the usual ``LKJCholeskyCov`` model with the same prior."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import nutpie
import pymc as pm

from benchmarks.harness import Cost, Row, timed
from exactbayes.inference import evidence, sample
from exactbayes.inference.nuts.convergence import effective_size
from exactbayes.models import Exact, MultivariateNormal, NormalInverseWishart


def correlated_rows(n, k):
    rng = np.random.default_rng(0)
    distance = np.abs(np.subtract.outer(np.arange(k), np.arange(k)))
    return rng.multivariate_normal(np.arange(k), 0.7**distance, n)


def usual_model(model):
    prior = model.prior
    with pm.Model() as usual:
        sd_dist = pm.HalfNormal.dist([each.sd for each in prior.sd])
        chol, _, _ = pm.LKJCholeskyCov("chol", n=len(prior.sd), eta=prior.eta, sd_dist=sd_dist)
        mu = pm.Normal("mu", prior.mean, prior.mean_sd)
        pm.MvNormal("x", mu, chol=chol, observed=model.data)
    return usual


def cost_of_draws(seconds, mu, sd, corr, exact_means):
    """Seconds per 1000 effective draws of the slowest quantity, and the worst posterior mean."""
    pairs = corr.values[..., *np.triu_indices(corr.shape[-1], 1)]
    draws = np.moveaxis(np.concatenate([mu.values, sd.values, pairs], axis=-1), -1, 0)
    error = np.abs(draws.mean(axis=(1, 2)) - exact_means[: len(draws)]).max()
    return Cost(1000 * seconds / min(map(effective_size, draws)), error)


def nuts_row(n, k):
    model = MultivariateNormal(correlated_rows(n, k))
    means = model.exact().summary()["mean"].to_numpy()
    seconds, idata = timed(partial(sample, model, seed=1))
    post = idata["posterior"]
    ours = cost_of_draws(seconds, post["mu"], post["sd"], post["corr"], means)
    # The peer's compilation is left out, and its warm-up is the same share of its run as ours.
    compiled = nutpie.compile_pymc_model(usual_model(model))
    run = partial(
        nutpie.sample, compiled, draws=400, tune=200, chains=2, progress_bar=False, seed=1
    )
    seconds, idata = timed(run, repeats=1, warm_up=False)
    post = idata["posterior"]
    theirs = cost_of_draws(seconds, post["mu"], post["chol_stds"], post["chol_corr"], means)
    job = f"NUTS, multivariate normal, {n} × {k} (1000 effective draws)"
    return Row(job, "plain PyMC model with nutpie", ours, theirs, target=20)


def evidence_row(n, k):
    model = MultivariateNormal(correlated_rows(n, k))
    truth = model.exact().log_evidence
    seconds, result = timed(partial(evidence, model, seed=1))
    ours = Cost(seconds, abs(result.log_evidence - truth))
    run = partial(evidence, usual_model(model), method="pymc-smc", seed=1)
    seconds, result = timed(run, repeats=1)
    theirs = Cost(seconds, abs(result.log_evidence - truth))
    return Row(f"evidence, multivariate normal, {n} × {k}", "pm.sample_smc", ours, theirs, target=2)


def summary_row(n, k):
    """The peer is timed on every tenth marginal."""
    model = MultivariateNormal(correlated_rows(n, k), NormalInverseWishart())
    seconds, table = timed(lambda: model.exact().summary())
    marginals, labels = model.exact().marginals, table.index[::10]
    tenth, direct = timed(
        lambda: Exact(marginals={x: marginals[x] for x in labels}).summary(), 1, False
    )
    ours = Cost(seconds, (table.loc[labels] - direct).abs().max(axis=None))
    job = f"`summary`, conjugate multivariate normal, {n} × {k}"
    return Row(job, "a quadrature for each marginal", ours, Cost(10 * tenth), target=10)


def rows() -> Iterator[Row]:
    yield nuts_row(5000, 8)
    yield evidence_row(50, 3)
    yield summary_row(500, 100)
