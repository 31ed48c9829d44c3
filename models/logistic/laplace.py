"""The posterior mode, and the normal approximation around it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from exactbayes.models.core.protocol import Array
from exactbayes.models.logistic.columns import triangular_factor
from exactbayes.models.logistic.newton import Ascent, Rows, maximise
from exactbayes.models.logistic.prior import Gaussian
from exactbayes.models.logistic.response import Response

_MAX_STEPS = 500


class Mode(NamedTuple):
    """The model in coordinates u that make the posterior about standard normal."""

    rows: Rows  # the log odds are log_odds + rows.matrix @ u
    log_odds: Array
    coefficients: Gaussian  # beta = mean + root @ u
    prior_scores: Gaussian  # z = mean + root @ u is standard normal under the prior
    log_constant: float  # the prior's normaliser, the Jacobian and the binomial coefficients

    def log_prior(self, points: Array) -> Array:
        """Return all of the log joint density but the likelihood's kernel, at (m, p) points."""
        scores = self.prior_scores.mean + points @ self.prior_scores.root.T
        return self.log_constant - np.einsum("ij,ij->i", scores, scores) / 2

    def laplace_log_evidence(self) -> float:
        size = self.rows.matrix.shape[1]
        height = self.rows.log_likelihood(self.log_odds) + self.log_prior(np.zeros((1, size)))[0]
        return float(height + size / 2 * np.log(2 * np.pi))


@dataclass(frozen=True, eq=False, repr=False)
class Laplace:
    """An approximation: the normal at the posterior mode `map`, and the evidence it implies."""

    map: pd.Series
    cov: pd.DataFrame
    log_evidence: float

    @property
    def sd(self) -> pd.Series:
        """The approximate posterior standard deviations."""
        return pd.Series(np.sqrt(np.diag(self.cov)), self.map.index, name="sd")

    def __repr__(self) -> str:
        table = pd.concat([self.map, self.sd], axis=1).to_string()
        return f"{table}\nlog evidence about {self.log_evidence:.4f} (Laplace approximation)"


def find_mode(matrix: Array, response: Response, prior: Gaussian) -> Mode:
    """Maximise the posterior, which is log-concave and so has exactly one mode."""
    rows = _merge_repeats(Rows(matrix, response.successes, response.trials))
    offset = rows.matrix @ prior.mean
    rows = rows._replace(matrix=rows.matrix @ prior.root)
    size = matrix.shape[1]
    # Start from the likelihood's parabola at even odds: a far prior mean has no curvature to use.
    root = np.linalg.inv(triangular_factor(rows.matrix, np.sqrt(rows.trials) / 2, np.eye(size)))
    start = root @ ((rows.successes - rows.trials * (0.5 + offset / 4)) @ rows.matrix @ root)
    top = maximise(rows, Ascent(start, offset + rows.matrix @ start, root), 1.0, _MAX_STEPS)
    if not top.converged:
        raise ValueError("cannot find the posterior mode: the prior is far too wide for these data")
    # The principal axes, signed by the mode, do not depend on the columns' order or units.
    frame = top.root @ np.linalg.svd(top.root).Vh.T
    frame *= np.where(top.point @ frame < 0, -1, 1)
    log_constant = np.linalg.slogdet(frame)[1] - size / 2 * np.log(2 * np.pi)
    return Mode(
        rows._replace(matrix=rows.matrix @ frame),
        top.log_odds,
        Gaussian(prior.mean + prior.root @ top.point, prior.root @ frame),
        Gaussian(top.point, frame),
        float(log_constant + response.log_choices()),
    )


def approximate(mode: Mode, columns: tuple[str, ...]) -> Laplace:
    """Label the normal approximation by column."""
    mean, root = mode.coefficients
    cov = pd.DataFrame(root @ root.T, index=list(columns), columns=list(columns))
    return Laplace(pd.Series(mean, list(columns), name="map"), cov, mode.laplace_log_evidence())


def _merge_repeats(rows: Rows) -> Rows:
    """Pool equal rows, of which a design of factors has only a few, if that halves their number."""
    hashes = pd.util.hash_pandas_object(pd.DataFrame(rows.matrix, copy=False), index=False)
    groups, distinct = pd.factorize(hashes)
    if 2 * len(distinct) > len(groups):
        return rows
    members = np.empty(len(distinct), np.intp)
    members[groups] = np.arange(len(groups))
    counts = (np.bincount(groups, each) for each in (rows.successes, rows.trials))
    return Rows(rows.matrix[members], *counts)
