"""The posterior of the group effects, as weighted nodes for each value of the other parameters.

Each value gets its own randomly shifted lattice, spread about the group's mode with logistic tails.
So its nodes integrate smooth functions as a quadrature does, and together they fill the line.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy import special

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.group_posterior import GroupedPosterior
from exactbayes.models.glm.exact.group_quadrature import GroupBlock, Groups, Parameters
from exactbayes.models.glm.exact.predictive import tabulate
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.distributions import Tabulated
from exactbayes.models.numerics.integral import Integral
from exactbayes.models.numerics.line import LineDensity

_LATTICES = {1: (10, [1]), 2: (34, [1, 21])}  # size and generator; the second is Fibonacci's
_STRATA = 8  # of rate_cv, which keep about 95% of its variance
_TAIL = 0.8  # the logistic's scale: wide enough for a group whose data bound one side only


class GroupedPoints:
    """The marginals and predictions that an integral gives, the effects' from `size` points."""

    def __init__(self, posterior: GroupedPosterior, integral: Integral, size: int) -> None:
        self.posterior, self.integral = posterior, integral
        self.reported = posterior.reported(integral.points)
        points, self.weights = integral.rule(size)
        self.at = posterior.parameters(points)
        self._last: tuple[int, Array, Array] | None = None

    def marginal(self, name: str, entry: int) -> LineDensity:
        """Return the posterior of an entry of one of the `reported` variables."""
        values, transform = self.reported[name]
        return self.integral.marginal(values.reshape(len(values), -1)[:, entry], transform)

    def effect(self, code: int, column: int) -> Tabulated:
        """Return the posterior of one effect of one group."""
        effects, weights = self._cloud(code)
        values = (self.posterior.basis[column] @ effects).reshape(-1, 1)
        return _gather([tabulate(0.0, np.ones((1, 1)), values, weights.ravel())], 0)

    def predictive(self, codes: np.ndarray, forms: Array) -> Predictive:
        """Predict rows of these groups, where eta is `forms` times one, u and the effects."""
        distinct, back = np.unique(np.column_stack([codes, forms]), axis=0, return_inverse=True)
        likelihood, at = self.posterior.groups.likelihood, self.at
        # A new count's law depends on rate_cv, and so may its mean: each stratum has its own.
        ranks = np.argsort(at.rate_cv.sum(axis=1), kind="stable")
        strata = np.array_split(ranks, _STRATA if at.rate_cv.size else 1)
        shares = np.array([self.weights[own].sum() for own in strata])
        tables: list[list[Tabulated]] = [[] for _ in strata]
        for rows in np.split(distinct, np.flatnonzero(np.diff(distinct[:, 0])) + 1):
            points, weights = self.joint(int(rows[0, 0]))
            for table, own, share in zip(tables, strata, shares, strict=True):
                rule = np.concatenate(points[:, own]), weights[:, own].ravel() / share
                table.append(tabulate(rows[:, 1], rows[:, 2:], *rule, likelihood.inverse_link))
        squares = np.array([(self.weights[own] @ at.rate_cv[own] ** 2).sum() for own in strata])
        law = likelihood.with_rate_cv(np.sqrt(squares / shares))
        return law.predictive(*(_gather(table, back) for table in tables), shares=shares)

    def joint(self, code: int) -> tuple[Array, Array]:
        """Return (j, m, p + k) points of u and a group's effects, and their (j, m) weights."""
        effects, weights = self._cloud(code)
        u = np.broadcast_to(self.at.beta, (len(effects), *self.at.beta.shape))
        return np.dstack([u, effects.mT]), weights

    def central_fit(self) -> tuple[Rows, Array, float]:
        """Return the rows, eta at the posterior's centre, and the fit's degrees of freedom."""
        at = self.posterior.parameters((self.integral.weights @ self.integral.points)[None])
        groups = self.posterior.groups
        _, eta, used = zip(*(block.at_modes(at) for block in groups.blocks), strict=True)
        return groups.rows, np.concatenate(eta), at.beta.size + sum(used)

    def _cloud(self, code: int) -> tuple[Array, Array]:
        """Return a group's effects (j, k, m) and their weights (j, m); -1 is a new group."""
        if self._last is None or self._last[0] != code:
            rng, groups = np.random.default_rng(0), self.posterior.groups
            if code < 0:
                effects, weights = _new_effects(self.at, rng)
            else:
                effects, weights = _weighted_effects(groups.block(code, code + 1), self.at, rng)
            self._last = code, effects[:, :, 0], weights[:, 0] * self.weights
        return self._last[1:]


def _weighted_effects(
    block: GroupBlock, at: Parameters, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return effects (j, k, groups, m), and weights (j, groups, m) that sum to one over j."""
    parts = []
    for batch in block.batches(len(at.beta), _LATTICES[at.roots.shape[1]][0]):
        nodes, log_weights = _shifted_nodes(some := at.pick(batch), block.size, rng)
        effects, logs = block.at_nodes(some, nodes)
        parts.append((effects, special.softmax(logs + log_weights, axis=0)))
    effects, weights = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return effects, weights


def _new_effects(at: Parameters, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the same for one group without data."""
    nodes, log_weights = _shifted_nodes(at, 1, rng)
    weights = special.softmax(log_weights - (nodes**2).sum(axis=1) / 2, axis=0)
    return np.einsum("mab,jbgm->jagm", at.roots, nodes), weights


def draw_effects(groups: Groups, at: Parameters, rng: np.random.Generator) -> Array:
    """Return (m, groups, k) effects, one draw for each value of the parameters."""

    def draw(block: GroupBlock, rng: np.random.Generator) -> Array:
        effects, weights = _weighted_effects(block, at, rng)
        picks = (weights.cumsum(axis=0)[:-1] < rng.random(weights.shape[1:])).sum(axis=0)
        return np.take_along_axis(effects, picks[None, None], axis=0)[0]

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as threads:
        draws = list(threads.map(draw, groups.blocks, rng.spawn(len(groups.blocks))))
    return np.concatenate(draws, axis=1).T


def _gather(batches: list[Tabulated], order: np.ndarray | int) -> Tabulated:
    """Join batches of distributions, and pick some in this order."""
    parts = zip(*((each.quantiles, each.means, each.sds) for each in batches), strict=True)
    quantiles, means, sds = (np.concatenate(part)[order] for part in parts)
    return Tabulated(quantiles, means, sds, batches[0].transform)


def _shifted_nodes(at: Parameters, groups: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return (j, k, groups, m) nodes, and their (j, groups, m) log weights up to a constant."""
    count, k, _ = at.roots.shape
    size, generator = _LATTICES[k]
    lattice = np.outer(np.arange(size), generator)[..., None, None] / size
    uniform = (lattice + rng.random((k, groups, count))) % 1
    return _TAIL * special.logit(uniform), -np.log(uniform * (1 - uniform)).sum(axis=1)
