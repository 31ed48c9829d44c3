"""Tell a formula that only computes on its columns from one that could run any code."""

import ast
from collections.abc import Sequence

import numpy as np

from exactbayes.models.data.formula.functions import FUNCTIONS
from exactbayes.models.data.formula.syntax import parse

# Of a column: none reads a file or calls other code.
_METHODS = {"abs", "clip", "isin", "max", "mean", "median", "min", "std", "sum", "var", "where"}
_ATTRIBUTES = {
    *_METHODS,
    *vars(FUNCTIONS["contr"]),
    *(name for name, value in vars(np).items() if isinstance(value, np.ufunc | float)),
}


def check_self_contained(formula: str, columns: Sequence[str]) -> None:
    """Refuse any name but the columns, the built-in functions and NumPy's elementwise ones."""
    parsed = parse(formula, columns)
    for source in parsed.expressions():
        known = FUNCTIONS.keys() | parsed.aliases(source).keys()
        for node in ast.walk(ast.parse(source, mode="eval")):
            if (
                (isinstance(node, ast.Name) and node.id not in known)
                or (isinstance(node, ast.Attribute) and node.attr not in _ATTRIBUTES)
                or isinstance(node, ast.Lambda | ast.comprehension | ast.NamedExpr)
            ):
                raise ValueError(f"{parsed.label(source)} needs code from outside the formula")
