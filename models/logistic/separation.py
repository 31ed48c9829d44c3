"""Decide by linear programming whether a hyperplane separates the successes from the failures.

The maximum likelihood estimate exists exactly when none does (Albert and Anderson's condition).
"""

import numpy as np

from exactbayes.models.core.protocol import Array
from exactbayes.models.logistic.columns import columns_along
from exactbayes.models.logistic.newton import Rows

_FEASIBLE = 1e-10  # in standard deviations of the predictors; the solver's finest tolerance
_APART = 1e-8
_ROWS_PER_ROUND = 200


class SeparationError(ValueError):
    """The likelihood rises without end along some direction, so it has no maximum."""


def refuse_separation(rows: Rows, basis: Array, columns: tuple[str, ...]) -> None:
    """Raise `SeparationError` for separated rows; ``rows.matrix @ basis`` must be well scaled."""
    whitened = rows.matrix @ basis
    signed = np.vstack([whitened[rows.successes > 0], -whitened[rows.successes < rows.trials]])
    direction = _best_direction(signed, signed.mean(axis=0))
    if (signed @ direction).max() <= _APART:
        return
    # The last variable is a margin that every row must keep.
    with_margin = np.column_stack([signed, -np.ones(len(signed))])
    widest = _best_direction(with_margin, np.eye(len(basis) + 1)[-1])
    if not rows.successes.any() or (rows.successes == rows.trials).all():
        cause = f"every trial is a {'success' if rows.successes.any() else 'failure'}"
    else:
        names = columns_along((basis @ direction)[:, None], rows.matrix, columns)
        cause = f"a combination of {names} splits the successes from the failures"
    kind = "complete" if widest[-1] > _APART else "quasi-complete"
    raise SeparationError(
        f"the maximum likelihood estimate does not exist: {cause} ({kind} separation). "
        "The posterior does exist: use exact()"
    )


def _best_direction(constraints: Array, gain: Array) -> Array:
    """Maximise ``gain @ x`` over the box, subject to ``constraints @ x >= 0``.

    Only rows that an earlier solution broke are handed to the solver, so the programs stay small.
    """
    from scipy.optimize import linprog

    active = np.zeros(len(constraints), bool)
    direction = np.sign(gain)
    while True:
        slack = np.where(active, 0.0, constraints @ direction)
        broken = np.flatnonzero(slack < -_FEASIBLE)
        if not broken.size:
            return direction
        active[broken[np.argsort(slack[broken])[:_ROWS_PER_ROUND]]] = True
        solution = linprog(
            -gain,
            A_ub=-constraints[active],
            b_ub=np.zeros(active.sum()),
            bounds=(-1, 1),
            options={"primal_feasibility_tolerance": _FEASIBLE},
        )
        if not solution.success:
            raise ValueError(f"cannot tell whether the data are separated: {solution.message}")
        direction = solution.x
