import numpy as np
import pytest
from scipy import special, stats

from exactbayes.models import LinearRegression, SpikeSlabRegression
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import thin_mixture
from exactbayes.models.priors.coefficients import JZSPrior, NormalPrior
from exactbayes.models.selection.exact.average import EFFECTIVE_DRAWS, FINE
from exactbayes.models.selection.exact.reservoir import Reservoir
from tests.memory import traced
from tests.selection.cases import LEVELS, Blocks, simulated


def test_millions_of_likely_subsets_match_a_posterior_that_factorises():
    blocks = Blocks(n_blocks=5, width=4)
    exact = blocks.model.exact()
    assert exact.best_models(1)["probability"].item() < 1e-3
    assert 1e4 < exact.effective_draws < 1e5
    assert exact.log_evidence == pytest.approx(blocks.log_evidence, abs=1e-10)
    np.testing.assert_allclose(exact.inclusion, blocks.inclusion, atol=1e-12)

    # One false alarm in 1000 over all the quantiles, were they from independent draws.
    limit = stats.norm.isf(1e-3 / 2 / (21 * len(LEVELS)))
    allowed = limit * np.sqrt(LEVELS * (1 - LEVELS) / exact.effective_draws)
    for column, truth in enumerate(blocks.coefficients):
        ours, x = exact.marginals[f"beta[x{column}]"], truth.ppf(LEVELS)
        assert [ours.mean(), ours.std()] == pytest.approx([truth.mean(), truth.std()], abs=1e-12)
        assert (np.abs(ours.cdf(x) - truth.cdf(x)) < allowed).all()
    row = np.linspace(-1, 2, 20)
    latent = exact.predictive(row[None]).latent
    x = latent.ppf(LEVELS[:, None])[:, 0]
    assert (np.abs(blocks.latent_cdf(row, x) - LEVELS) < allowed).all()
    assert (np.abs(blocks.latent_cdf(row, x + 0.05 * latent.std()) - LEVELS) > allowed).any()


def test_memory_is_bounded_and_nothing_drifts_under_jzs():
    peaks = []
    for n_terms in (18, 20):
        X, y = simulated(100, n_terms, seed=1, signal=0.15)
        with traced() as memory:
            exact = SpikeSlabRegression(X, y, JZSPrior()).exact()
        peaks.append(memory.peak)
    assert peaks[1] - peaks[0] < 8 * 2**20  # less than one number for each subset
    null = LinearRegression(X[["one"]], y, JZSPrior()).exact().log_evidence
    for row in exact.best_models(500).iloc[::125].itertuples():
        alone = LinearRegression(X[["one", *row.terms]], y, JZSPrior()).exact()
        assert row.log_bf10 == pytest.approx(alone.log_evidence - null, abs=1e-8)


def test_a_term_too_unlikely_to_be_kept_still_has_its_atom_and_moments():
    X, y = simulated(30, 2, seed=1)
    exact = SpikeSlabRegression(X, y, NormalPrior(0, 1, 1), [0.5, 1e-25]).exact()
    beta = exact.marginals["beta[x1]"]
    assert beta.ppf(0.999) == 0
    assert 0 < beta.cdf(-1e-9) < exact.inclusion["x1"] < 1e-24


def test_the_reservoir_does_not_resonate_with_the_order_of_subsets():
    records = np.zeros(2**18, [("bits", int), ("log_weight", float)])
    records["bits"], reservoir = np.arange(2**18), Reservoir(2**11)
    for block in np.split(records, 64):
        reservoir.add(block)
    kept, effective_draws = reservoir.finish()
    assert len(kept) <= 2**11 + 1
    shares = special.softmax(kept["log_weight"]) @ (kept["bits"][:, None] >> np.arange(18) & 1)
    assert np.abs(shares - 0.5).max() < stats.norm.isf(1e-3 / 36) * 0.5 / np.sqrt(effective_draws)


@pytest.mark.parametrize("df", [4, np.inf])
def test_thinning_keeps_the_moments_and_the_distribution(df):
    rng = np.random.default_rng(1)
    loc = rng.normal(size=20_000) + 6 * rng.integers(2, size=20_000)
    scale, weights = rng.lognormal(0.1 * loc, 0.3), rng.lognormal(0, 2, 20_000)
    whole = Mixture(loc, scale, df, weights)
    *parts, weights = thin_mixture(loc, scale, weights, FINE)
    short = Mixture(*parts, df, weights)
    assert len(weights) < 2000
    assert [short.mean(), short.std()] == pytest.approx([whole.mean(), whole.std()], rel=1e-12)
    error = whole.cdf(short.ppf(LEVELS)) - LEVELS
    assert (np.abs(error) < 3 * np.sqrt(LEVELS * (1 - LEVELS) / EFFECTIVE_DRAWS)).all()
