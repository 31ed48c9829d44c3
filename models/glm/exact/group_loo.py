"""Leave-one-out within groups.

Most rows only reweight the posterior's points. A row that moves its group's effects too far for
that has them integrated afresh without it, so that only the other parameters are reweighted.
"""

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.progress import progress
from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact import loo
from exactbayes.models.glm.exact.group_effects import GroupedPoints
from exactbayes.models.glm.exact.group_quadrature import GroupBlock, gauss_hermite
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.integral import log_sum

_ORDERS = {1: 40, 2: 12}  # nodes for each effect, by the number of effects


def leave_out_each(
    given: GroupedPoints, rows: Rows, codes: np.ndarray, index: pd.Index
) -> loo.GLMLeaveOneOut:
    """Leave out `rows`, whose matrix multiplies u and then the effects of the group in `codes`."""
    estimates, groups = np.empty((loo.BATCHES, 5, len(codes))), given.posterior.groups
    batches = np.array_split(np.arange(len(given.weights)), loo.BATCHES)
    with progress("Leaving out each row") as advance:
        for code, own in pd.Series(codes).groupby(codes).indices.items():
            (points, weights), group = given.joint(code), rows.pick(own)
            for table, some in zip(estimates, batches, strict=True):
                rate_cv = np.tile(given.at.rate_cv[some], (len(points), 1))
                shares = weights[:, some].ravel() / given.weights[some].sum()
                law = groups.likelihood.with_rate_cv(rate_cv)
                with np.errstate(all="ignore"):  # a row whose weights overflow is integrated below
                    table[:, own] = loo.reweighted(
                        law, group, np.concatenate(points[:, some]), shares
                    )
            is_far = ~(estimates[:, 4, own].mean(axis=0) <= loo.MAX_INFLATION)
            for row in np.flatnonzero(is_far & (group.weights > 0)).tolist():
                found = [_integrated(given, some, group, row) for some in batches]
                estimates[:, [0, 1, 2, 4], own[row]] = found
            advance((code + 1) / groups.size)
    return loo.from_reweighting(estimates, rows, index)


def _integrated(given: GroupedPoints, some: np.ndarray, group: Rows, row: int) -> Array:
    """Return a row's log density, mean and sd given the rest, and `some` points' inflation."""
    at, likelihood = given.at.pick(some), given.posterior.groups.likelihood
    matrix, columns = np.split(group.matrix, [at.beta.shape[1]], axis=1)
    nodes, log_weights = gauss_hermite(_ORDERS[columns.shape[1]], columns.shape[1])
    logs = []
    for weights in (group.weights, group.weights - (np.arange(len(matrix)) == row)):
        rows = group._replace(matrix=matrix, weights=weights)
        block = GroupBlock(likelihood, rows, columns, np.zeros(len(matrix), int))
        effects, each = block.at_nodes(at, nodes[..., None, None])
        logs.append(each[:, 0] + log_weights[:, None])
    law, one = likelihood.with_rate_cv(at.rate_cv), group.pick(np.array([row]))
    shares = given.weights[some] / given.weights[some].sum()
    joint = logs[1] - log_sum(logs[0]) - law.constant(one.y, one.trials)[..., 0] + np.log(shares)
    eta = one.offset + at.beta @ matrix[row] + columns[row] @ effects[:, :, 0]
    posterior, law = special.softmax(joint), law.with_rate_cv(np.tile(at.rate_cv, (len(eta), 1)))
    moments = loo.mean_and_sd(law, eta.reshape(-1, 1), posterior.reshape(-1, 1), one.trials)
    inflation = np.sum(posterior.sum(axis=0) ** 2 / shares)
    return np.hstack([-special.logsumexp(joint), *moments, inflation])
