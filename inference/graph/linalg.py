"""Rules for linear algebra, on arrays (..., rows, columns, points).

Small matrices are factorised column by column for all points together, which is many times
quicker than a LAPACK call for each. Large ones are left to LAPACK. As in PyTensor, a matrix that
cannot be factorised gives NaN.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pytensor.graph.basic import Apply
from pytensor.tensor.linalg.decomposition.cholesky import Cholesky
from pytensor.tensor.linalg.decomposition.qr import QR
from pytensor.tensor.linalg.inverse import MatrixInverse
from pytensor.tensor.linalg.solvers.general import Solve
from pytensor.tensor.linalg.solvers.psd import CholeskySolve
from pytensor.tensor.linalg.solvers.triangular import SolveTriangular
from pytensor.tensor.linalg.summary import Det, SLogDet
from pytensor.tensor.math import Dot
from scipy import linalg

from exactbayes.inference.graph.tape import Slot, Tape, Value, working_dtype

_SMALL = 24  # rows, up to which a loop over the rows beats one over the points
_BLAS_SPEED = 10  # multiplications in the time of one elementwise operation


def _points_first(x: NDArray) -> NDArray:
    return np.moveaxis(x, -1, 0)


def _points_last(x: NDArray) -> NDArray:
    return np.moveaxis(x, 0, -1)


def transpose(x: NDArray) -> NDArray:
    """Swap the rows and the columns."""
    return x.swapaxes(-2, -3)


def _fixed_times_varying(a: NDArray, b: NDArray) -> NDArray:
    """Multiply for all points in one BLAS call."""
    flat = a[..., 0] @ b.reshape(*b.shape[:-2], b.shape[-2] * b.shape[-1])
    return flat.reshape(*flat.shape[:-1], *b.shape[-2:])


def product(a: NDArray, b: NDArray) -> NDArray:
    """Multiply matrices that both differ from point to point."""
    if a.shape[-3] * a.shape[-2] * b.shape[-2] <= _SMALL**2 or b.shape[-2] == 1:
        return np.einsum("...ikm,...kjm->...ijm", a, b)
    return _points_last(_points_first(a).copy() @ _points_first(b).copy())


def _dot(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    a, b = (tape.cast(each, working_dtype(node.outputs[0])) for each in values)
    call = partial(tape.call, cost=a.size * b.shape[-1] / _BLAS_SPEED)
    if not isinstance(a, Slot):
        return [call(_fixed_times_varying, a, b)]
    if not isinstance(b, Slot):
        flipped = call(_fixed_times_varying, tape.call(transpose, b), tape.call(transpose, a))
        return [tape.call(transpose, flipped)]
    return [call(product, a, b)]


def cholesky(a: NDArray) -> NDArray:
    """Return the lower Cholesky factors."""
    if a.shape[-2] > _SMALL:
        return _large_cholesky(a)
    factor = np.zeros(a.shape)
    for j in range(a.shape[-2]):
        done = np.einsum("...ikm,...km->...im", factor[..., j:, :j, :], factor[..., j, :j, :])
        column = a[..., j:, j, :] - done
        factor[..., j:, j, :] = column / np.sqrt(column[..., :1, :])
    return factor


def _large_cholesky(a: NDArray) -> NDArray:
    matrices = _points_first(a).astype(float, order="C")
    for matrix in matrices.reshape(-1, *a.shape[-3:-1]):
        # LAPACK reads by columns, so the upper factor of the transpose lands in place.
        if linalg.lapack.dpotrf(matrix.T, overwrite_a=True)[1]:
            matrix[:] = np.nan
    return _points_last(matrices)


def _cholesky(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    (a,) = values
    cost = a.size * a.shape[-1] / _BLAS_SPEED
    if _core(node).lower:
        return [tape.call(cholesky, a, cost=cost)]
    return [tape.call(lambda x: transpose(cholesky(transpose(x))), a, cost=cost)]


def _substitute(a: NDArray, b: NDArray, lower: bool) -> NDArray:
    """Solve triangular systems one row at a time, for all points together."""
    if not lower:
        return _substitute(a[..., ::-1, ::-1, :], b[..., ::-1, :, :], True)[..., ::-1, :, :]
    x = np.empty(np.broadcast_shapes((*a.shape[:-2], 1, a.shape[-1]), b.shape))
    for i in range(a.shape[-2]):
        done = np.einsum("...km,...kjm->...jm", a[..., i, :i, :], x[..., :i, :, :])
        x[..., i, :, :] = (b[..., i, :, :] - done) / a[..., i, i : i + 1, :]
    return x


def _solve_one_matrix(a: NDArray, b: NDArray, lower: bool) -> NDArray:
    """Solve with one large triangular matrix a point, taking b's leading axes as more columns."""
    rows_first = np.moveaxis(b, -3, 0)
    n, matrices = len(rows_first), a.reshape(a.shape[-3:])
    n_matrices = a.shape[-1]
    width = 1 if n_matrices == 1 else b.shape[-1]  # one matrix serves all points at once
    columns = rows_first.reshape(n, -1, width)
    x = np.empty((n_matrices, *columns.shape[:2]))
    for point, matrix in enumerate(_points_first(matrices)):
        right = columns[..., point % width]
        flip = matrix.flags.c_contiguous  # BLAS would copy a matrix that is stored by rows
        stored = matrix.T if flip else matrix
        x[point] = linalg.blas.dtrsm(1.0, stored, right, lower=lower != flip, trans_a=flip)
    return np.moveaxis(_points_last(x).reshape(*rows_first.shape[:-1], -1), 0, -3)


def solve_triangular(a: NDArray, b: NDArray, lower: bool) -> NDArray:
    """Solve a x = b for each column of b."""
    one_matrix = a[..., 0].size == a.shape[-2] ** 2
    solve = _solve_one_matrix if one_matrix and a.shape[-2] > _SMALL else _substitute
    return solve(a, b, lower)


def _solve_cholesky(factor: NDArray, b: NDArray, lower: bool) -> NDArray:
    low = factor if lower else transpose(factor)
    return solve_triangular(transpose(low), solve_triangular(low, b, True), False)


def _solve_general(a: NDArray, b: NDArray) -> NDArray:
    matrices, right = _points_first(a), _points_first(b)
    try:
        return _points_last(np.linalg.solve(matrices, right))
    except np.linalg.LinAlgError:  # one singular matrix must not spoil the other points
        singular = np.linalg.slogdet(matrices).sign == 0
        matrices = np.where(singular[..., None, None], np.nan, matrices)
        return _points_last(np.linalg.solve(matrices, right))


def _solve(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    op, (a, b) = _core(node), values
    solver: Any = _solve_general
    if isinstance(op, CholeskySolve):
        solver = partial(_solve_cholesky, lower=op.lower)
    elif isinstance(op, SolveTriangular) and not op.unit_diagonal:
        solver = partial(solve_triangular, lower=op.lower)
    elif getattr(op, "assume_a", None) != "gen":
        return None
    cost = b.size * a.shape[-1] / _BLAS_SPEED
    if op.b_ndim == 2:
        return [tape.call(solver, a, b, cost=cost)]
    return [tape.call(lambda a, b: solver(a, b[..., None, :])[..., 0, :], a, b, cost=cost)]


def _invert(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    (a,) = values
    identity = np.broadcast_to(np.eye(a.shape[-1]), a.shape)
    return [tape.call(_solve_general, a, identity, cost=a.size * a.shape[-1])]


def _determinant(tape: Tape, node: Apply, values: list[Any]) -> list[Value]:
    parts = tape.call(
        lambda a: _points_last(np.stack(np.linalg.slogdet(_points_first(a)), 1)), *values
    )
    if isinstance(_core(node), SLogDet):
        return [tape.call(lambda x: x[0], parts), tape.call(lambda x: x[1], parts)]
    return [tape.call(lambda x: x[0] * np.exp(x[1]), parts)]


def _qr(tape: Tape, node: Apply, values: list[Any]) -> list[Value] | None:
    op, (a,) = _core(node), values
    if op.mode != "r" or op.pivoting:
        return None
    rows, columns = a.shape[-2:]

    def triangle(x: NDArray) -> NDArray:
        result = np.zeros(x.shape)  # PyTensor keeps the rows of zeros that NumPy leaves out
        result[..., : min(rows, columns), :, :] = _points_last(np.linalg.qr(_points_first(x), "r"))
        return result

    return [tape.call(triangle, a, cost=a.size * columns / 2)]


def _core(node: Apply) -> Any:
    return getattr(node.op, "core_op", node.op)


# They also serve each operation inside a Blockwise, since they allow leading axes.
RULES = [
    (Dot, _dot),
    (Cholesky, _cholesky),
    (QR, _qr),
    ((Solve, SolveTriangular, CholeskySolve), _solve),
    (MatrixInverse, _invert),
    ((Det, SLogDet), _determinant),
]
