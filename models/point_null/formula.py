"""Evaluate the variables of a test's formula, which has single terms and may have no response."""

from typing import Any

import pandas as pd

from exactbayes.models.data.formula.expression import Expression, caller_scope, check_finite
from exactbayes.models.data.formula.factor import learn_factor
from exactbayes.models.data.formula.syntax import ParsedFormula, parse
from exactbayes.models.data.frames import as_frame, pick
from exactbayes.models.point_null.source import Roles


def read_roles(formula: str, data: Any, options: dict[str, Any]) -> tuple[Roles, dict[str, Any]]:
    """Return the columns of ``y ~ a + b``, ``y ~ 1`` or ``~ a + b``, and those of any options."""
    data, named = as_frame("data", data), {}
    is_one_sided = isinstance(formula, str) and formula.lstrip().startswith("~")
    parsed = parse("1 " + formula if is_one_sided else formula, list(dict.fromkeys(data.columns)))
    if parsed.offsets or parsed.groups or any(len(term) > 1 for term in parsed.terms):
        raise ValueError(
            f"the formula of a test adds single variables, unlike {formula!r}: it has no "
            "interaction, offset or group term. For pairs, name a column with subject="
        )
    for option in "subject", "given":
        names = options.get(option)
        if isinstance(names, str):
            named[option] = pick(data, [names])[names]
        elif isinstance(names, list | tuple) and all(isinstance(name, str) for name in names):
            named[option] = pick(data, names) if names else None
    terms = [_evaluate(term[0], parsed, data) for term in parsed.terms if term]
    parts = [] if is_one_sided else [_evaluate(part, parsed, data) for part in parsed.response]
    if options.get("missing") != "drop":
        for name, column in pd.concat([data[[]], *parts, *terms, *named.values()], axis=1).items():
            check_finite(str(name), column, '; missing="drop" leaves such rows out')
    response = pd.concat(parts, axis=1) if parts[1:] else next(iter(parts), None)
    return Roles(response, terms), named


def _evaluate(source: str, parsed: ParsedFormula, data: pd.DataFrame) -> Any:
    used = pick(data, (aliases := parsed.aliases(source)).values())
    if source in aliases:
        return used[aliases[source]]
    expression = Expression(source, parsed, caller_scope())
    value = expression.learn(used, drop=True)
    if isinstance(value, pd.DataFrame):
        return value.add_prefix(f"{expression.label} ")
    if not expression.declared:
        return value.rename(expression.label)
    levels = learn_factor(expression, value.dropna())[0].levels  # type: ignore[union-attr]
    name = used.columns[0] if value.equals(used.iloc[:, 0]) else expression.label  # g, of C(g)
    return value.astype(pd.CategoricalDtype(levels)).rename(name)
