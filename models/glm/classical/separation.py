"""Decide by linear programming whether the likelihood rises without end in some direction.

The maximum likelihood estimate exists exactly when it does not (Albert and Anderson's condition).
"""

import numpy as np

from exactbayes.models.core.types import Array

_FEASIBLE = 1e-10  # in standard deviations of the predictors; the solver's finest tolerance
_APART = 1e-8  # a margin that the solver's tolerance cannot explain
_ROWS_PER_ROUND = 200  # a few rounds of small programs beat one with every row


class SeparationError(ValueError):
    """The likelihood rises without end along some direction, so it has no maximum."""


def find_separation(signed: Array) -> tuple[Array, str] | None:
    """Return a direction x with ``signed @ x >= 0``, not all zero, and the kind of separation.

    `signed` is (m, p) and well scaled: rows whose eta must not fall, and minus those whose eta must
    not rise.
    """
    direction = _best_direction(signed, signed.mean(axis=0))
    if (signed @ direction).max() <= _APART:
        return None
    # The last variable is a margin that every row must keep.
    with_margin = np.column_stack([signed, -np.ones(len(signed))])
    widest = _best_direction(with_margin, np.eye(with_margin.shape[1])[-1])
    return direction, "complete" if widest[-1] > _APART else "quasi-complete"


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
