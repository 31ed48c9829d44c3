"""The dimensions of the variables, in the PyMC model and in the exact result alike."""

from exactbayes.models.data.labelled import Columns

VECTOR, MATRIX = ("column",), ("column", "other_column")
# A factor of a precision that takes the columns last to first inverts to a lower Cholesky factor.
REVERSED = ("reversed_column", "other_reversed_column")


def coords_of(columns: Columns) -> dict[str, Columns]:
    """Return the labels along each dimension."""
    return dict.fromkeys(MATRIX, columns) | dict.fromkeys(REVERSED, columns[::-1])
