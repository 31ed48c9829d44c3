"""The engine under another likelihood, with an offset and frequency weights."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from exactbayes.models import Design, NormalPrior, SeparationError
from exactbayes.models.glm.classical.mle import GLMMaximumLikelihood
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.result import GLMExact
from exactbayes.models.glm.model import GeneralisedLinearModel
from exactbayes.models.glm.priors import check_prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood
from exactbayes.models.numerics.line import EXP
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density


class Poisson(Likelihood):
    inverse_link = EXP

    def kernel(self, eta, y, trials):
        return y * eta - np.exp(eta)

    def constant(self, y, trials):
        return -special.gammaln(y + 1)

    def derivatives(self, eta, y, trials):
        return y - np.exp(eta), np.exp(eta)

    def variance(self, mean):
        return mean

    def outcome(self, latent):
        raise NotImplementedError


class PyMCPoisson(PyMCLikelihood):
    def distribution(self, eta, rows):
        return pm.Poisson, {"mu": pm.math.exp(eta)}

    def pilot(self, eta, rows):
        return rows.y * eta - np.exp(eta), rows.y - np.exp(eta), np.exp(eta)


class PoissonMLE(GLMMaximumLikelihood):
    def _limited(self):
        return self._rows.y > 0, np.ones(len(self._rows.y), bool)

    def _cause_of_separation(self, columns):
        return f"{columns} pick out zeros"


class Counts(GeneralisedLinearModel):
    _rows = None

    def __init__(self, X, y, trials, offset, weights, prior=None):
        design, rows = Design.from_array(X), Rows(X, y, trials, offset, weights)
        vars(self).update(design=design, y=y, _rows=rows, _likelihood=Poisson())
        vars(self).update(_stated_prior=check_prior(prior, design.columns))

    def _pymc_likelihood(self):
        return PyMCPoisson()

    def exact(self):
        return GLMExact.solve(self._posterior(), self._rows, self.design)

    def mle(self):
        return PoissonMLE(self._likelihood, self._rows, self.design)


def counts(n_rows=12):
    rng = np.random.default_rng(0)
    X, offset = np.c_[np.ones(n_rows), rng.normal(size=n_rows)], rng.normal(2, 1, n_rows)
    y = rng.poisson(np.exp(offset + X @ [-1, 0.5]))
    return Rows(X, 1.0 * y, np.ones(n_rows), offset, 1.0 * rng.integers(0, 4, n_rows))


def test_the_maximum_is_that_of_statsmodels():
    sm = pytest.importorskip("statsmodels.api")
    rows = counts()
    fit, long = Counts(*rows).mle(), rows.pick(rows.observations)
    other = sm.GLM(long.y, long.matrix, sm.families.Poisson(), offset=long.offset).fit(tol=1e-12)
    np.testing.assert_allclose([fit.coef, fit.se], [other.params, other.bse], rtol=1e-6)
    np.testing.assert_allclose(
        [fit.log_likelihood, fit.deviance, fit.null_deviance, fit.df_resid, fit.bic],
        [other.llf, other.deviance, other.null_deviance, other.df_resid, other.bic_llf],
    )


def test_a_level_with_only_zeros_has_no_maximum():
    X, ones = np.array([[1.0, 0], [1, 0], [1, 1]]), np.ones(3)
    with pytest.raises(SeparationError, match=r"\['x1'\] pick out zeros"):
        Counts(X, np.array([3.0, 5, 0]), ones, 0 * ones, ones).mle()


def test_the_evidence_against_a_grid():
    rows, grid = counts(), np.linspace(-3, 3, 301)
    beta = np.stack(np.meshgrid(grid, grid), axis=-1)
    terms = stats.poisson.logpmf(rows.y, np.exp(rows.offset + beta @ rows.matrix.T)) @ rows.weights
    truth = special.logsumexp(terms + stats.norm.logpdf(beta).sum(axis=-1)) + 2 * np.log(0.02)
    assert Counts(*rows, NormalPrior(0, 1)).exact().log_evidence == pytest.approx(truth, abs=1e-6)


def test_a_weight_is_so_many_copies_of_a_row():
    rows = counts()
    copies = rows._replace(weights=np.ones(12)).pick(rows.observations)
    first, second = (Counts(*each).exact().loo() for each in (rows, copies))
    np.testing.assert_allclose(first.table(), second.table(), rtol=1e-3)


def test_both_sides_state_one_density():
    assert_form_has_the_textbook_density(Counts(*counts()))
    assert_bayes_rule_holds(Counts(*counts()))
