"""The maximum-likelihood fit with one grouping factor, as lme4's ``glmer`` gives it."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import linalg, optimize

from exactbayes.models.core.checks import as_count
from exactbayes.models.core.result import labels
from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.glm.classical.mle import wald_table
from exactbayes.models.glm.exact.group_quadrature import Groups, Parameters
from exactbayes.models.glm.exact.laplace import Gaussian
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.exact.span import span
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.scale import CoefficientScale, HasRatios
from exactbayes.models.numerics.peaks import differences, find_peaks
from exactbayes.models.priors.groups import GroupPrior

_MAX_ORDER = 200  # far past any gain, and short of where the weights underflow
_SETTLED = 1e-6  # sds, for the groups' modes: Laplace's approximation depends on where they are
_CONVERGED = 1e-5  # a change in the log likelihood from one rule to the next that ends the search
_STEP = 1e-3  # of the central differences, in standard errors
_START = 0.7  # for the sds, in units of eta, and for the negative binomial's rate_cv
_LEAST_CV = 1e-4  # of the negative binomial's rates: ordinary counts cannot tell it from zero
_MAX_SD = 30.0  # of eta: groups so far apart have nothing in common that the data could show
_NO_MAXIMUM = (
    "the maximum likelihood estimate was not found: a group sd grows without bound, as it does "
    "where nearly every group has one outcome only. The posterior does exist: use exact()"
)


class GroupedMLE(HasRatios):
    """The maximum of the likelihood from which the groups' effects are integrated out.

    Attributes
    ----------
    coef, se, cov
        By design column; the last two are from the observed information of all the parameters.
    group_sd, group_corr, effects
        By the posterior's labels. The effects are conditional modes, as lme4's ``ranef`` gives.
    shape
        The negative binomial's, and otherwise None.
    log_likelihood
        With all its constants, some of which ``glmer`` leaves out if nAGQ exceeds 1.
    n_agq
        The number of nodes for each effect; 1 is Laplace's approximation.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        rows: Rows,
        design: Design,
        terms: Sequence[GroupPrior],
        start: Array,
        scale: CoefficientScale,
        *,
        has_shape: bool,
        n_agq: int | None,
    ) -> None:
        if n_agq is not None and as_count("n_agq", n_agq) > _MAX_ORDER:
            raise ValueError(f"n_agq is {n_agq}; the limit is {_MAX_ORDER}")
        self.design, self.scale = design, scale
        basis, columns = span(rows, design.intercept)[0], np.hstack([t.term.matrix for t in terms])
        # The root of the effects' covariance is free of bounds, so an sd of zero is a smooth peak.
        k, correlated = columns.shape[1], terms[0].eta is not None
        self._free = np.tri(k, dtype=bool) if correlated else np.eye(k, dtype=bool)
        factor = np.linalg.qr(columns, "r") if correlated else np.diag(linalg.norm(columns, axis=0))
        whitener = np.linalg.pinv(factor / np.sqrt(len(columns)))
        moved = Gaussian(start, basis).restate(rows)
        self._groups = Groups(likelihood, moved, columns @ whitener, terms[0].term.codes)
        first = np.r_[np.zeros(len(start)), _START * np.eye(k)[self._free], [_START] * has_shape]
        point, cov, self.n_agq = self._maximise(first, n_agq)
        at, names = self._parameters(point[None]), list(design.columns)
        self.log_likelihood = float(self._height(point[None], self.n_agq)[0])
        self.coef = pd.Series(start + basis @ at.beta[0], names, name="coef")
        self.cov = pd.DataFrame(basis @ cov[: len(names), : len(names)] @ basis.T, names, names)
        self.se = pd.Series(np.sqrt(np.diag(self.cov)), names, name="se")
        self.shape = float(at.rate_cv[0, 0] ** -2) if has_shape else None
        self.aic = -2 * self.log_likelihood + 2 * len(point)
        self.bic = -2 * self.log_likelihood + np.log(rows.weights @ rows.trials) * len(point)
        self._label_groups(terms, at, whitener)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate ``coef``, ``se``, ``z``, ``p_value`` and the Wald ``lower`` and ``upper``."""
        return wald_table(self.coef, self.se, prob)

    def __repr__(self) -> str:
        scales = [self.group_sd, self.group_corr, pd.Series({"shape": self.shape}, dtype=float)]
        return (
            f"{self.scale.meaning}, within a group\n{self.summary().to_string()}\n"
            f"{pd.concat(scales).dropna().to_string()}\nlog likelihood {self.log_likelihood:.4f} "
            f"(n_agq={self.n_agq}), AIC {self.aic:.5g}"
        )

    def _parameters(self, points: Array) -> Parameters:
        cuts = np.cumsum([len(self.design.columns), self._free.sum()])
        u, entries, rate_cv = np.split(points, cuts, axis=1)
        roots = np.zeros((len(points), *self._free.shape))
        roots[:, self._free] = entries
        return Parameters(u, roots, np.hypot(rate_cv, _LEAST_CV))

    def _height(self, points: Array, order: int) -> Array:
        with np.errstate(all="ignore"):
            found = self._groups.log_likelihood(self._parameters(points), order, _SETTLED)
        return np.where(np.isfinite(found), found, -np.inf)

    def _maximise(self, point: Array, n_agq: int | None) -> tuple[Array, Array, int]:
        """Return the maximum, the inverse information, and the order that was given or needed."""
        orders = [n_agq] if n_agq else self._groups.orders(5)
        while True:
            height = partial(self._height, order=(order := orders[0]))
            point, root = _climb(height, point)
            if np.abs(self._parameters(point[None]).roots).max() > _MAX_SD:
                break
            if n_agq:
                return point, root @ root.T, order
            values = (self._height(point[None], each)[0] for each in orders)
            changes = (abs(a - b) for a, b in itertools.pairwise(values))
            enough = next((j for j, x in enumerate(changes) if x < _CONVERGED), None)
            if enough == 0:
                return point, root @ root.T, order
            if enough is None:
                break
            orders = orders[enough:]
        raise ValueError(_NO_MAXIMUM)

    def _label_groups(self, terms: Sequence[GroupPrior], at: Parameters, whitener: Array) -> None:
        root = whitener @ at.roots[0]
        sd = np.linalg.norm(root, axis=1)
        names = [x for t in terms for x in labels(f"sd_{t.name}", t.term.columns)]
        self.group_sd = pd.Series(sd, names, name="sd")
        pair = labels(f"corr_{terms[0].name}", terms[0].pairs)
        self.group_corr = pd.Series(
            [root[0] @ root[1] / sd.prod() for _ in pair], pair, float, "corr"
        )
        modes = [block.at_modes(at, _SETTLED)[0] for block in self._groups.blocks]
        parts = np.split(whitener @ np.hstack(modes), len(terms))
        names = [
            x for t in terms for x in labels(f"effect_{t.name}", t.term.levels, t.term.columns)
        ]
        self.effects = pd.Series(np.concatenate([x.T.ravel() for x in parts]), names, name="effect")


def _climb(height: Callable[[Array], Array], start: Array) -> tuple[Array, Array]:
    """Return the maximum above `start`, and a root of the inverse of the curvature there."""
    if not (peaks := find_peaks(height, start)):
        raise ValueError(_NO_MAXIMUM)
    centre, root, top = peaks[0]
    size = len(centre)
    stencil = _STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])

    def descent(x: Array) -> tuple[float, Array]:
        values = top - height(centre + (x + stencil) @ root.T)
        return values[0], (values[1 : size + 1] - values[size + 1 :]) / (2 * _STEP)

    with np.errstate(invalid="ignore"):
        best = optimize.minimize(descent, np.zeros(size), jac=True, method="BFGS", tol=1e-5)
    point = centre + root @ best.x
    # A tenth of the usual stencil, for errors of a few parts in 100,000.
    curvature = 100 * differences(height, point, top - best.fun, root / 10)[1]
    values, axes = np.linalg.eigh(curvature)
    return point, root @ axes / np.sqrt(np.abs(values))
