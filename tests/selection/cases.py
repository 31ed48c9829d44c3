"""Data and slabs that the selection tests share, and the answer by one regression per subset."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import special

from exactbayes.models import LinearRegression, SpikeSlabRegression
from exactbayes.models.gaussian_linear.exact.prior import restrict_prior
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.priors.coefficients import GPrior, JZSPrior, NormalInverseGamma, NormalPrior
from exactbayes.models.selection.exact.sampler import SubsetSampler
from tests.data import example

MTCARS = example("mtcars")
FORMULA = "mpg ~ wt + C(cyl) + hp + qsec"  # six columns, four terms

LEVELS = np.array([0.001, 0.025, 0.3, 0.5, 0.8, 0.975])

_MEAN = [25, 1, -2, -1, 0.02, 0.3]
_SD = np.array([9, 2, 3, 4, 0.05, 0.7])
SLABS = {
    "default": None,
    "g": GPrior(7),
    "jzs": JZSPrior(0.6),
    "known": NormalPrior(_MEAN, _SD, 2.7),
    "diagonal": NormalInverseGamma(_MEAN, 6 / _SD**2, 2.5, 11),
    "matrix": NormalInverseGamma(_MEAN, (4 * np.eye(6) + 2) / np.outer(_SD, _SD), 2.5, 11),
}
every_slab = pytest.mark.parametrize("prior", SLABS.values(), ids=SLABS)


def simulated(n, p, seed, signal=0.3):
    """Return correlated columns after an intercept, and a response that every third explains."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p)) + 0.8 * rng.normal(size=(n, 1))
    y = 3 + signal * X[:, ::3].sum(axis=1) + rng.normal(size=n)
    return pd.DataFrame({"one": 1.0} | {f"x{j}": X[:, j] for j in range(p)}), y


def sampler_of(model):
    """Return the sampler of a model's subsets, however few they are."""
    return SubsetSampler(model.candidates, model.y, model.prior, model.subsets, model.weights)


class OneByOne:
    """Every subset fitted by `LinearRegression`, and averaged by hand."""

    def __init__(self, model):
        subsets, self.model = model.subsets, model
        choices = [[0, 1] if 0 < chance < 1 else [int(chance)] for chance in subsets.inclusion]
        every = map(np.array, itertools.product(*choices))
        self.included = np.array([x for x in every if x[subsets.contains[x == 1].any(0)].all()])
        self.columns = [np.flatnonzero(row) for row in subsets.columns_of(self.included)]
        self.fits = [
            LinearRegression(
                model.design.matrix[:, kept], model.y, restrict_prior(model.prior, kept)
            ).exact()
            for kept in self.columns
        ]
        self.log_evidences = np.array([fit.log_evidence for fit in self.fits])
        self.log_prior = special.log_softmax(self._log_prior())
        log_joint = self.log_evidences + self.log_prior
        self.log_evidence, self.weights = special.logsumexp(log_joint), special.softmax(log_joint)

    def _log_prior(self):
        subsets = self.model.subsets
        if rate := subsets.rate:
            size = self.included[:, subsets.free].sum(axis=1)
            rest = subsets.free.sum() - size
            return special.betaln(rate.a + size, rate.b + rest) - special.betaln(rate.a, rate.b)
        return np.log(np.where(self.included, subsets.inclusion, 1 - subsets.inclusion)).sum(axis=1)

    def coefficient(self, column):
        parts = [
            fit.marginals[f"beta[x{list(kept).index(column)}]"] if column in kept else Mixture(0, 0)
            for fit, kept in zip(self.fits, self.columns, strict=True)
        ]
        return Mixture.average(parts, self.weights)

    def predictive(self, rows):
        each = [f.predictive(rows[:, k]) for f, k in zip(self.fits, self.columns, strict=True)]
        return [Mixture.average(parts, self.weights) for parts in zip(*each, strict=True)]

    def noise_cdf(self, x):
        return self.weights @ [fit.marginals["sigma"].cdf(x) for fit in self.fits]


def assert_equals_one_by_one(model, rtol=1e-8):
    exact, truth = model.exact(), OneByOne(model)
    cdf_error = max(1e-7, 2 / np.sqrt(exact.effective_draws))
    assert exact.log_evidence == pytest.approx(truth.log_evidence, abs=rtol * 10)
    np.testing.assert_allclose(exact.inclusion, truth.weights @ truth.included, rtol=rtol * 10)
    for j, column in enumerate(model.design.columns):
        ours, theirs = exact.marginals[f"beta[{column}]"], truth.coefficient(j)
        assert ours.mean() == pytest.approx(theirs.mean(), rel=rtol, abs=rtol * theirs.std())
        assert ours.std() == pytest.approx(theirs.std(), rel=rtol)
        assert ours.atoms.get(0, 0) == pytest.approx(theirs.atoms.get(0, 0), abs=rtol * 10)
        x = theirs.ppf(LEVELS)
        np.testing.assert_allclose(ours.cdf(x), theirs.cdf(x), atol=cdf_error, rtol=0)
    if sigma := exact.marginals.get("sigma"):
        np.testing.assert_allclose(truth.noise_cdf(sigma.ppf(LEVELS)), LEVELS, atol=1e-7)
        means = [fit.marginals["sigma"].mean() for fit in truth.fits]
        assert sigma.mean() == pytest.approx(truth.weights @ means, rel=rtol)
    return exact, truth


class Blocks:
    """Orthogonal blocks of correlated columns, with known noise: the posterior is their product."""

    def __init__(self, n_blocks, width, seed=1):
        rng, n, prior = np.random.default_rng(seed), 60, NormalPrior(0.1, 0.5, 1.0)
        axes = np.linalg.qr(rng.normal(size=(n, n_blocks * width)))[0]
        blocks = [
            part @ (rng.normal(size=(width, width)) + 2 * rng.normal(size=(width, 1)))
            for part in np.split(axes, n_blocks, axis=1)
        ]
        y = rng.normal(size=n)
        self.model = SpikeSlabRegression(np.hstack(blocks), y, prior)
        # A forced column of zeros changes nothing, but gives the empty subset a column to fit.
        spare = np.zeros((n, 1))
        self._parts = [
            OneByOne(SpikeSlabRegression(np.c_[X, spare], y, prior, forced=f"x{width}"))
            for X in blocks
        ]
        null = self._parts[0].log_evidences[0]
        self.log_evidence = null + sum(part.log_evidence - null for part in self._parts)
        self.inclusion = np.hstack([(part.weights @ part.included)[:-1] for part in self._parts])
        self.coefficients = [part.coefficient(j) for part in self._parts for j in range(width)]

    def latent_cdf(self, row, x):
        """Invert the product of the blocks' characteristic functions (Gil-Pelaez)."""
        t = np.arange(0.5, 4000) * 0.02
        product = np.ones(len(t), complex)
        for part, piece in zip(self._parts, np.split(row, len(self._parts)), strict=True):
            each = part.predictive(np.r_[piece, 0][None])[0]
            exponent = 1j * t[:, None] * each.loc - (t[:, None] * each.scale) ** 2 / 2
            product *= np.exp(exponent) @ each.weights[0]
        return 0.5 - (np.exp(-1j * np.outer(x, t)) * product).imag @ (0.02 / t) / np.pi
