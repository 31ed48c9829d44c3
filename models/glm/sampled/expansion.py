"""The log likelihood of many rows, from a few of their moments wherever those determine it.

With many rows, most linear predictors barely move over the posterior. Within a ball about the mode
each such row's log likelihood is then a polynomial, up to a known bound, and their sum is one
polynomial in the coefficients. Outside the ball every row is read, so the density is that of the
rows everywhere; the samplers just seldom go there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.polynomial import chebyshev
from pytensor import ifelse
from pytensor.compile.builders import OpFromGraph
from pytensor.gradient import disconnected_type
from scipy import special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood

_DEGREE = 6  # a quadratic form in the monomials of up to three factors
_ALLOWED = 1e-5  # nats, were all the rows' errors of one sign: it would take 1e10 draws to show
_REACH = 3.0  # sds past the usual distance from the mode, which leaves out one draw in 25,000
_FEWEST_ROWS = 5000  # with fewer, the linear predictors move too far
_MAX_SIZE = 12  # coefficients: past this, forming the moments costs about as much as they save
_BLOCK = 2048  # rows whose monomials stay in the cache

# Returns `value`, and takes `slope` for its gradient in `point`. PyTensor's own gradient of an
# ifelse would run through both branches.
_point, _value, _slope = pt.dvector(), pt.dscalar(), pt.dvector()
_with_slope = OpFromGraph(
    [_point, _value, _slope],
    [_value.copy()],
    pullback=lambda inputs, _, above: [above[0] * inputs[2], *[disconnected_type()] * 2],
    connection_pattern=[[True], [False], [False]],
    on_unused_input="ignore",
)


def expand(likelihood: PyMCLikelihood, rows: Rows) -> Callable[[Any], Any] | None:
    """Return a faster `of_rows` for coefficients that are about standard normal; None if none."""
    n, size = rows.matrix.shape
    if n < _FEWEST_ROWS or size > _MAX_SIZE or likelihood.log_constant(rows) is None:
        return None
    radius = np.sqrt(size) + _REACH
    powers, bounds = _row_polynomials(likelihood, rows, radius)
    order = np.argsort(bounds)
    # One row at least is left over, so that the graph is the same for all data.
    count = min(int(np.sum(bounds[order].cumsum() < _ALLOWED)), n - 1)
    if count < n / 2:
        return None
    expanded, others = rows.pick(order[:count]), rows.pick(order[count:])
    factors, form = _quadratic_form(expanded.matrix, powers[:, order[:count]])
    form[0, 0] += likelihood.log_constant(expanded)
    # Each factor is an affine map of u: joining and indexing take numba seconds longer to compile.
    picks = np.diag(np.r_[1, np.full(size, 1 / radius)])[factors]

    def log_likelihood(u: pt.TensorVariable) -> pt.TensorVariable:
        with pm.Model("near"):
            is_near = u @ u < pm.Data("radius", radius) ** 2
            first, second, third = (
                pm.Data(f"one_{k}", x[:, 0].copy()) + u @ pm.Data(f"pick_{k}", x[:, 1:].T.copy())
                for k, x in enumerate(picks)
            )
            monomials = first * second * third
            near = monomials @ pm.Data("form", form) @ monomials + of_rows(likelihood, others, u)
        branches = ([value, pt.grad(value, u)] for value in (near, of_rows(likelihood, rows, u)))
        return _with_slope(u, *ifelse(is_near, *branches))

    return log_likelihood


def of_rows(likelihood: PyMCLikelihood, rows: Rows, u: pt.TensorVariable) -> pt.TensorVariable:
    """Return the log likelihood of the coefficients `u`, from every row."""
    # By rows of coefficients, which makes both products with it run along memory.
    whitened = pm.Data("whitened", np.ascontiguousarray(rows.matrix.T))
    return likelihood.log_likelihood(pm.Data("offset", rows.offset) + u @ whitened, rows)


def _row_polynomials(likelihood: PyMCLikelihood, rows: Rows, radius: float) -> tuple[Array, Array]:
    """Expand each row in t, its eta's move as a share of the longest within `radius`.

    Returns the (_DEGREE + 1, n) coefficients of the powers of t. Chebyshev's series converges
    geometrically, so its next two terms give the (n,) bounds on the error.
    """
    nodes, reach = chebyshev.chebpts2(_DEGREE + 3), radius * np.linalg.norm(rows.matrix, axis=1)
    values = rows.weights * [likelihood.pilot(rows.offset + t * reach, rows)[0] for t in nodes]
    basis = chebyshev.chebvander(nodes, _DEGREE + 2)
    terms, to_powers = (
        np.linalg.inv(basis) @ values,
        np.linalg.solve(np.vander(nodes)[:, ::-1], basis),
    )
    return to_powers[:-2, :-2] @ terms[:-2], np.abs(terms[-2:]).sum(axis=0)


def _quadratic_form(matrix: Array, powers: Array) -> tuple[np.ndarray, Array]:
    """Sum the rows' polynomials in ``t = row @ v / |row|``, as a form in m monomials of (1, v).

    Returns the (3, m) places of each monomial's factors, and the (m, m) matrix.
    """
    triples = np.sort(np.indices([matrix.shape[1] + 1] * 3).reshape(3, -1), axis=0)
    factors, counts = np.unique(triples, axis=1, return_counts=True)
    # These are the terms of (1 + t)³, so those of degree d add up to (3 choose d) t^d.
    degrees, form = (factors > 0).sum(axis=0), np.zeros((len(counts), len(counts)))
    lengths = np.maximum(np.linalg.norm(matrix, axis=1), np.finfo(float).tiny)
    units = np.vstack([np.ones(len(matrix)), matrix.T / lengths])
    for block in (slice(i, i + _BLOCK) for i in range(0, len(matrix), _BLOCK)):
        terms = units[:, block][factors].prod(axis=0) * (counts / special.comb(3, degrees))[:, None]
        for power, weights in enumerate(powers[:, block]):
            left, right = degrees == power // 2, degrees == power - power // 2
            form[np.ix_(left, right)] += terms[left] * weights @ terms[right].T
    return factors, form
