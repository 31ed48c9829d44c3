"""The posterior in coordinates about its mode, and the normal approximation there."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.newton import first_guess, maximise
from exactbayes.models.glm.rows import Rows

_MAX_STEPS = 500  # under separation a step moves eta by about 1, and the mode is nearer than this


class Gaussian(NamedTuple):
    """The vector ``mean + root @ z``, for standard normal z; `mean` is (p,) and `root` (p, p)."""

    mean: Array
    root: Array

    def restate(self, rows: Rows) -> Rows:
        """Return the same linear predictors, with z for their coefficients."""
        offset = rows.offset + rows.matrix @ self.mean
        return rows._replace(matrix=rows.matrix @ self.root, offset=offset)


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


class Posterior:
    """Prior times likelihood, in coordinates u that make it about standard normal.

    Attributes
    ----------
    rows
        The distinct rows, with the linear predictor ``rows.offset + rows.matrix @ u``.
    coefficients, scores
        Map u to beta, and to the variables that are standard normal under the prior.
    """

    def __init__(self, likelihood: Likelihood, rows: Rows, prior: Gaussian) -> None:
        self.likelihood, self.prior = likelihood, prior
        rows = prior.restate(merge_repeats(rows))
        top = maximise(likelihood, rows, first_guess(likelihood, rows, 1.0), 1.0, _MAX_STEPS)
        if not top.converged:
            raise ValueError("cannot find the posterior mode: the prior is far too wide")
        # The principal axes, signed by the mode, do not depend on the columns' order or units.
        frame = top.root @ np.linalg.svd(top.root).Vh.T
        frame *= np.where(top.point @ frame < 0, -1, 1)
        self.size = len(frame)
        self.rows = rows._replace(matrix=rows.matrix @ frame, offset=top.eta)
        self.coefficients = Gaussian(prior.mean + prior.root @ top.point, prior.root @ frame)
        self.scores = Gaussian(top.point, frame)
        self._log_constant = np.linalg.slogdet(frame)[1] + likelihood.fixed(rows)

    def likelihood_at(self, points: Array) -> Likelihood:
        """Return the likelihood for eta (m, n) at (m, p) points, which may set its shape."""
        return self.likelihood

    def given(self, rows: Rows) -> "Posterior":
        """Return the posterior from other rows, under the same prior."""
        return Posterior(self.likelihood, rows, self.prior)

    def log_prior(self, points: Array) -> Array:
        """Return all of the log joint density but the likelihood's kernel, at (m, p) points."""
        scores = self.scores.mean + points @ self.scores.root.T
        squares = np.einsum("ij,ij->i", scores, scores)
        return self._log_constant - (squares + self.size * np.log(2 * np.pi)) / 2

    def laplace_log_evidence(self) -> float:
        """Return the log of the height at the mode times the volume of a standard normal."""
        kernel = self.likelihood.total(self.rows.offset, self.rows)
        return float(kernel + self._log_constant - self.scores.mean @ self.scores.mean / 2)

    def laplace(self, columns: tuple[str, ...]) -> Laplace:
        """Label the normal approximation by column."""
        (mean, root), names = self.coefficients, list(columns)
        cov = pd.DataFrame(root @ root.T, names, names)
        return Laplace(pd.Series(mean, names, name="map"), cov, self.laplace_log_evidence())


def merge_repeats(rows: Rows) -> Rows:
    """Pool equal rows, of which a design of factors has only a few, if that halves their number."""
    table = pd.DataFrame(np.column_stack([rows.matrix, rows.y, rows.trials, rows.offset]))
    groups, distinct = pd.factorize(pd.util.hash_pandas_object(table, index=False))
    if 2 * len(distinct) > len(groups):
        return rows
    members = np.empty(len(distinct), np.intp)
    members[groups] = np.arange(len(groups))
    return rows.pick(members)._replace(weights=np.bincount(groups, rows.weights))
