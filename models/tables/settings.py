"""A table and its prior, as both sides read them."""

from typing import Any, NamedTuple

from exactbayes.models.core.types import Array


class Table(NamedTuple):
    """A table of counts, turned so that a single fixed margin is that of the rows.

    Attributes
    ----------
    counts
        (n_rows, n_columns).
    coords
        The labels of those two axes, by dimension.
    fixed
        ``"none"``, ``"total"``, ``"rows"`` or ``"both"``.
    concentration
        Each cell's shape under H1: a number or, if the rows are fixed, one for each column.
    expected_total
        The prior mean of the total under H1, if nothing is fixed.
    side
        The sign to which H1 holds the log odds ratio of two fixed rows, or zero.
    with_risk_difference
        Whether the rows are two groups, whose shares of the second column are to be compared.
    """

    counts: Array
    coords: dict[str, list[str]]
    fixed: str
    concentration: Any
    expected_total: float
    prior_null: float
    side: int
    with_risk_difference: bool

    @property
    def largest_row(self) -> int:
        """The row whose variable holds, under H0, the shares that all rows have in common."""
        return int(self.counts.sum(axis=1).argmax())

    @property
    def observed(self) -> Array:
        """The counts as the likelihood has them: a sample for each fixed row, or else all cells."""
        return self.counts if self.fixed == "rows" else self.counts.ravel()
