"""The checks that need no sampler: each family's fast form and exact result against `to_pymc()`."""

import numpy as np

from exactbayes.inference.checks import same_density
from exactbayes.inference.checks.same_density import LogJoint, check_form, log_joint

POINTS = 6


def scattered_draws(model, rng):
    """Values of a PyMC model's free variables near the origin; discrete ones from their prior."""
    return same_density.scattered_draws(model, POINTS, rng, widest=1.5)


def assert_form_has_the_textbook_density(model):
    rng, form, textbook = np.random.default_rng(0), model.sampling_form(), LogJoint(model.to_pymc())
    for each in filter(None, (form, form.for_smc)):
        draws = scattered_draws(each.model, rng)
        completion = each.conditional_draws(draws, rng)
        key = "form", "log density"
        found = check_form(key, textbook, LogJoint(each.model), draws, completion, floor=1e-8)
        assert found.rows
        assert not found.problems, found.problems
        assert all(abs(row.z) < 4 for row in found.rows.values()), found.rows


def assert_bayes_rule_holds(model, allowed=1e-8):
    """PyMC's log joint minus the exact log posterior is the log evidence at every point."""
    exact = model.exact()
    draws = exact.joint_draws(POINTS, np.random.default_rng(0))
    found = log_joint(model.to_pymc(), draws) - exact.log_density(draws)
    np.testing.assert_allclose(found, exact.log_evidence, rtol=0, atol=allowed)
