"""Read a prior or a kernel that is written as in Python, without running any code."""

import ast
import operator
from typing import Any

SCALE_PRIORS = "HalfNormal", "HalfCauchy", "Exponential", "Gamma", "InverseGamma", "LogNormal"
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Div: operator.truediv}


def read_setting(option: str, text: str | None, *names: str, source: Any = None) -> Any:
    """Build what `text` states from literals, ``+ * /``, scale priors and the classes `names`.

    A name may be in any case and leave out "Prior", and its brackets if they would be empty:
    ``jzs`` is ``JZSPrior()``. The classes come from `source`, by default `exactbayes.models`.
    """
    from exactbayes import models

    if text is None:
        return None
    owners = dict.fromkeys(names, source or models) | dict.fromkeys(SCALE_PRIORS, models)
    try:
        return _build(ast.parse(text.strip(), mode="eval").body, owners)
    except (SyntaxError, TypeError, ValueError, ArithmeticError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else error
        raise ValueError(f"{option} {text}: {reason}") from error


def _build(node: ast.expr, owners: dict[str, Any]) -> Any:
    match node:
        case ast.Name(id=name):
            return _find(name, owners)()
        case ast.Call(func=ast.Name(id=name), args=args, keywords=keywords):
            named = {str(keyword.arg): _build(keyword.value, owners) for keyword in keywords}
            return _find(name, owners)(*(_build(arg, owners) for arg in args), **named)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_build(left, owners), _build(right, owners))
        case ast.List(elts=entries) | ast.Tuple(elts=entries):
            return tuple(_build(entry, owners) for entry in entries)
        case ast.Dict(keys=keys, values=values) if all(keys):
            pairs = zip(filter(None, keys), values, strict=True)
            return {ast.literal_eval(key): _build(value, owners) for key, value in pairs}
    try:
        return ast.literal_eval(node)
    except ValueError:
        raise ValueError(f"{ast.unparse(node)} is no number, list, prior or kernel") from None


def _find(name: str, owners: dict[str, Any]) -> Any:
    from exactbayes.models.core.checks import check_known

    for known, owner in owners.items():
        if name.replace("_", "").lower() in (known.lower(), known.lower().removesuffix("prior")):
            return getattr(owner, known)
    return check_known("name", name, owners)
