"""The checks that need no sampler: each family's fast form and exact result against `to_pymc()`."""

import numpy as np

from exactbayes.inference.checks.same_density import density_row, log_joint
from exactbayes.inference.graph.model import BatchedModel

POINTS = 6


def scattered_draws(model, rng):
    """Values of a PyMC model's free variables near the origin; discrete ones are 0 or 1."""
    batched = BatchedModel(model)
    discrete = [
        rng.integers(2, size=(POINTS, *batched.examples[rv].shape)) for rv in batched.discrete
    ]
    return batched.variables(rng.uniform(-1, 1, (POINTS, batched.dim)), discrete)


def assert_form_has_the_textbook_density(model):
    rng, form = np.random.default_rng(0), model.sampling_form()
    for each in filter(None, (form, form.for_smc)):
        row = density_row(model.to_pymc(), each, scattered_draws(each.model, rng), rng)
        assert abs(row.z) < 4, row


def assert_bayes_rule_holds(model, allowed=1e-8):
    """PyMC's log joint minus the exact log posterior is the log evidence at every point."""
    exact = model.exact()
    draws = exact.joint_draws(POINTS, np.random.default_rng(0))
    found = log_joint(model.to_pymc(), draws) - exact.log_density(draws)
    np.testing.assert_allclose(found, exact.log_evidence, rtol=0, atol=allowed)
