"""Measure the errors quoted in the manual: ``python -m benchmarks.selection_accuracy``."""

import resource
from unittest import mock

import numpy as np

from benchmarks.selection import correlated
from exactbayes.models import LinearRegression, SpikeSlabRegression
from exactbayes.models.priors.coefficients import GPrior, JZSPrior
from exactbayes.models.selection.exact import average
from exactbayes.models.selection.exact.enumeration import Enumeration
from tests.selection.cases import Blocks

LEVELS = np.array([0.005, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.995])


def report(case, effective_draws, found, truth):
    """Print the worst miss of a cdf, plain and in standard errors of the stated draws."""
    miss, truth = np.abs(np.subtract(found, truth)), np.asarray(truth)
    z = miss / np.sqrt(truth * (1 - truth) / effective_draws)
    print(
        f"{case}: effective draws {effective_draws:.2g}, worst cdf error {miss.max():.1g}", end=""
    )
    print(f" ({z.max():.2g} standard errors)", flush=True)


def against_the_whole_mixture(case, X, y, prior):
    """Compare quantiles with the mixture of every component, neither thinned nor merged."""
    model, new = SpikeSlabRegression(X, y, prior), 1.5 * X[:3] - 0.5

    def distributions(result):
        latent, observed = result.predictive(new)
        columns = model.design.columns[:6]
        return [*(result.marginals[f"beta[{name}]"] for name in columns), latent, observed]

    short = model.exact()
    ours = distributions(short)
    points = [each.ppf(LEVELS[:, None]) for each in ours]
    found = np.hstack([each.cdf(x) for each, x in zip(ours, points, strict=True)])
    with (
        mock.patch.object(Enumeration, "capacity", 2**21),
        mock.patch.multiple(average, FINE=2**22, COARSE=2**22),
    ):
        whole = distributions(model.exact())
        truth = np.column_stack(
            [[d.cdf(at) for at in x] for d, x in zip(whole, points, strict=True)]
        )
    report(case, short.effective_draws, found, truth)


def against_a_product_of_blocks():
    blocks = Blocks(n_blocks=5, width=5)
    result = blocks.model.exact()
    print(f"25 terms in blocks: best subset {result.best_models(1)['probability'].item():.1g}")
    print(f"  log evidence error {abs(result.log_evidence - blocks.log_evidence):.1g}")
    print(f"  inclusion error {np.abs(result.inclusion - blocks.inclusion).max():.1g}")
    found, truth = [], []
    for column, each in enumerate(blocks.coefficients):
        x = each.ppf(LEVELS)
        found.append(result.marginals[f"beta[x{column}]"].cdf(x))
        truth.append(each.cdf(x))
    for row in np.random.default_rng(1).normal(size=(3, 25)):
        found.append(LEVELS)
        truth.append(
            blocks.latent_cdf(row, result.predictive(row[None]).latent.ppf(found[-1][:, None]))
        )
    report("  quantiles", result.effective_draws, found, truth)


def drift_under_jzs():
    X, y = correlated(200, 25, signal=0.15)
    result, reverse = (SpikeSlabRegression(x, y, JZSPrior()).exact() for x in (X, X[:, ::-1]))
    gap = np.abs(result.inclusion.to_numpy() - reverse.inclusion.to_numpy()[::-1]).max()
    null, misses = LinearRegression(X[:, 0], y, JZSPrior()).exact().log_evidence, []
    for row in result.best_models(500).iloc[::10].itertuples():
        alone = LinearRegression(X[:, [0, *(int(term[1:]) for term in row.terms)]], y, JZSPrior())
        misses.append(abs(alone.exact().log_evidence - null - row.log_bf10))
    print(f"25 terms under JZS: reversing the columns moves inclusion by {gap:.1g}")
    print(f"  log Bayes factor error {max(misses):.1g}, stated {result.error:.1g}")
    print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    drift_under_jzs()
    against_a_product_of_blocks()
    for name, prior, p in [("g", GPrior(), 13), ("default", None, 9), ("JZS", JZSPrior(), 8)]:
        for n, shared in [(18, 3.0), (200, 0.8)]:
            data = correlated(n, p, signal=0.3, shared=shared)
            against_the_whole_mixture(f"{name}, {p} terms, {n} rows", *data, prior)
    for name, prior, p in [("g", GPrior(4), 18), ("default", None, 14), ("JZS", JZSPrior(), 13)]:
        data = correlated(40, p, signal=0.1, shared=3.0)
        against_the_whole_mixture(f"{name}, {p} terms, 40 rows", *data, prior)
