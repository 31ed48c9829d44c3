"""The predictive draws and the pointwise log likelihood, for all kinds of observed variable."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor import scalar as ps

from exactbayes.inference.graph import elementwise as batched_elementwise
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.nuts.predictive_groups import add_predictive_groups
from exactbayes.inference.trace import posterior_tree
from tests.inference.distributions import ARGUMENTS, LEFT_OUT, RING, smallest_p_value

LEVEL = 1e-3 / len(ARGUMENTS)  # one false alarm in 1,000 for all the distributions together
# These draw until they succeed, which takes seconds to compile: benchmarks/graph_rules.py has them.
SLOW = "HurdleNegativeBinomial", "HurdlePoisson", "Truncated"


def test_no_distribution_is_forgotten():
    classes = {name for name in pm.distributions.__all__ if isinstance(getattr(pm, name), type)}
    assert classes <= ARGUMENTS.keys() | LEFT_OUT.keys()


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:PyTensor could not link")
@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name not in SLOW])
def test_draws_follow_those_of_pymc(name):
    p_value, compiled = smallest_p_value(name, 200, "FAST_COMPILE")
    assert p_value > LEVEL
    assert not compiled


def test_a_wrong_rule_shows_in_the_draws_unless_they_are_checked(monkeypatch):
    def wrong_clip(x, low, high):
        return np.maximum(np.minimum(x, high), low)

    monkeypatch.setitem(batched_elementwise._FUNCTIONS, ps.Clip, wrong_clip)
    p_value, compiled = smallest_p_value("Censored", 200, "FAST_COMPILE")
    assert p_value > LEVEL
    assert compiled
    monkeypatch.setattr(BatchedFunction, "checked", BatchedFunction.__call__)
    assert smallest_p_value("Censored", 200, "FAST_COMPILE")[0] < LEVEL


def groups_of(observe):
    """Return a model with one free variable, and its groups at 40 made-up draws."""
    with pm.Model(coords={"time": range(4), "series": ["u", "v"]}) as model:
        observe(pm.Uniform("a", default_transform=None))
    idata = posterior_tree(model, {"a": np.linspace(0.2, 0.8, 40).reshape(2, 20)})
    add_predictive_groups(idata, model, 1, None)
    return model, idata


def random_walk(a):
    start = pm.MvNormal.dist(0, np.eye(2))
    data, dims = np.arange(8.0).reshape(4, 2), ("time", "series")
    pm.MvGaussianRandomWalk(
        "y", pt.stack([a, a]), cov=np.eye(2), init_dist=start, observed=data, dims=dims
    )


OBSERVED = {
    "censored": lambda a: pm.Censored("y", pm.Normal.dist(a), None, 1, observed=[0.2, 1]),
    "truncated": lambda a: pm.Truncated("y", pm.Poisson.dist(3 * a), 1, 6, observed=[1, 2, 5]),
    "spatial": lambda a: pm.CAR("y", np.zeros(4), RING, a, 2 * a, observed=np.arange(4.0)),
    "random walk": random_walk,
    "no rows": lambda a: pm.Normal("y", a + np.ones((0, 2)) @ pt.stack([a, a]), observed=[]),
    "no rows of vectors": lambda a: pm.MvNormal("y", a, np.eye(2), observed=np.ones((0, 2))),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", OBSERVED)
def test_both_groups_can_be_read(name):
    model, idata = groups_of(OBSERVED[name])
    draws = idata.posterior_predictive["y"].values
    assert draws.shape == (2, 20, *idata.observed_data["y"].shape)
    assert np.isfinite(draws).all()
    assert name != "censored" or draws.max() == 1
    found = idata.log_likelihood["y"].values[0, 0]
    if draws.size:
        (expected,) = model.compile_logp(model["y"], sum=False, mode="FAST_COMPILE")({"a": 0.2})
        np.testing.assert_allclose(found.ravel(), expected.ravel())
