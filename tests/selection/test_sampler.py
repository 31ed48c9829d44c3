"""The sampler of subsets, run as plain Python on problems that can also be enumerated."""

import numpy as np
import pytest
from scipy import stats

from exactbayes.models import BetaBinomial, SpikeSlabRegression
from exactbayes.models.priors.coefficients import GPrior
from exactbayes.models.selection import model as front_door
from exactbayes.models.selection.exact import gibbs, sampler
from tests.selection.cases import FORMULA, MTCARS, SLABS, Blocks, sampler_of, simulated

# One false alarm in 1000 over the 60 or so numbers that this file compares.
LIMIT = stats.t.isf(1e-3 / 2 / 60, sampler.CHAINS - 1)


@pytest.fixture
def short_runs(monkeypatch):
    monkeypatch.setattr(gibbs, "advance", gibbs.advance.py_func)
    for name, value in {"DRAWS": 8, "_AIM": 1.0, "_FAIR": 1.0, "_WORST": 0.1}.items():
        monkeypatch.setattr(sampler, name, value)


def collinear():
    X, y = simulated(30, 3, seed=1)
    return SpikeSlabRegression(X.assign(total=X.x0 + X.x1), y, GPrior(), BetaBinomial(1, 2))


MODELS = {
    "factor": lambda: SpikeSlabRegression.from_formula(FORMULA, MTCARS, SLABS["matrix"]),
    "interaction": lambda: SpikeSlabRegression.from_formula("drat ~ wt * qsec", MTCARS),
    "collinear": collinear,
}


@pytest.mark.usefixtures("short_runs")
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_sampled_subsets_give_the_enumerated_result_within_its_errors(build, monkeypatch):
    truth = build().exact()
    monkeypatch.setattr(front_door, "can_enumerate", lambda subsets: False)
    found = build().exact()
    assert found.method == "Gibbs sampling"
    assert (abs(found.inclusion - truth.inclusion) < LIMIT * found.inclusion_error).all()
    assert (abs(found.inclusion - truth.inclusion**2) > LIMIT * found.inclusion_error).any()
    assert abs(found.log_evidence - truth.log_evidence) < LIMIT * found.error
    ours, theirs = found.best_models(2), truth.best_models(2)
    np.testing.assert_allclose(ours.log_bf10, theirs.log_bf10, atol=1e-8)
    ours, theirs = (each.summary().filter(like="beta", axis=0) for each in (found, truth))
    allowed = LIMIT * theirs["sd"] / np.sqrt(found.effective_draws)
    assert (abs(ours["mean"] - theirs["mean"]) < allowed).all()
    with pytest.raises(ValueError, match="needs every subset"):
        found.loo()


@pytest.mark.parametrize("prior", SLABS.values(), ids=SLABS)
def test_the_samplers_formula_gives_each_subsets_evidence(prior):
    model = SpikeSlabRegression.from_formula(FORMULA, MTCARS, prior)
    space, best = sampler_of(model), model.exact()._best
    nodes = space._target.nodes
    fits = best[["rank", "residual", "log_det"]].tolist()
    heights = [[gibbs._log_likelihood(nodes, j, fit) for j in range(len(nodes))] for fit in fits]
    assert np.ptp(np.logaddexp.reduce(heights, axis=1) - best["log_evidence"]) < 1e-8


@pytest.mark.usefixtures("short_runs")
def test_chains_that_cannot_meet_give_no_answer(monkeypatch):
    monkeypatch.setattr(gibbs, "_JOINT_MOVES", 0)
    X, noise = simulated(200, 2, seed=1, signal=0)
    X["x1"] = X.x0 + 1e-3 * X.x1
    model = SpikeSlabRegression(X, 3 * X.x0 + noise, GPrior(), 1e-30)
    monkeypatch.setattr(sampler, "_WORST", 0.01)
    with pytest.raises(ValueError, match="chains over the subsets disagree"):
        sampler_of(model).survey()
    monkeypatch.setattr(gibbs, "_JOINT_MOVES", 2)
    monkeypatch.setattr(sampler, "_WORST", 0.1)
    first, again = (sampler_of(model).survey().inclusion for _ in range(2))
    np.testing.assert_array_equal(first, again)


@pytest.mark.slow
def test_forty_terms_match_a_posterior_that_factorises():

    blocks = Blocks(n_blocks=10, width=4)
    found = blocks.model.exact()
    assert (abs(found.inclusion - blocks.inclusion) < LIMIT * found.inclusion_error).all()
    assert found.inclusion_error.max() < 0.002
    assert found.log_evidence is None
    assert found.best_models(1)["probability"].isna().all()
