"""Parse a formula, as Python or R users write it, into expressions over aliased columns.

Every column that a formula names is replaced by an alias such as ``_c0_`` before anything parses
it, so a name may hold any character and is never evaluated.
"""

import ast
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from formulaic import Formula, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize

from exactbayes.models.core.checks import check_known

_STRING = r"""(?P<string>"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_TOKEN = re.compile(
    r"""\bQ\(\s*(?P<mark>["'])(?P<patsy>.*?)(?P=mark)\s*\)|`(?P<quoted>[^`]*)`|"""
    + _STRING
    + r"|(?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)"
    r"|(?P<name>\.?[^\W\d][\w.]*)(?P<use>\s*(?:\(|=(?!=)))?|(?P<sign>[~^.]|\|\|)"
    r"|(?P<foreign>%(?:in|/)?%|&&|!(?!=))"
)
_ALIAS = re.compile(_STRING + r"|\b_c(?P<index>\d+)_\b")
_FROM_R = {"TRUE": "True", "FALSE": "False", "as.factor": "factor"}
# R's operators that Python lacks, or binds in another order, with the spelling that works.
_INSTEAD = {
    "%%": "(a % b)",
    "%/%": "(a // b)",
    "%in%": "g.isin(['a', 'b']), or a / b to nest b in a",
    "&&": "a & b",
    "!": "(f == 0)",
}
# Stand-ins that cannot be confused with the same signs inside a string or a number.
_TILDE, _DOT, _BARS = "\0", "\1", "\2"
_STRUCTURE = re.compile(_STRING + rf"|[-+|{_BARS}()\[\]{{}}]")

# Each term's factors, in R's order; none for the intercept.
type Terms = tuple[tuple[str, ...], ...]


class ParsedGroup(NamedTuple):
    """A group term: effects on `terms` for each combination of the labels `by`."""

    terms: Terms
    by: tuple[str, ...]
    correlated: bool


class ParsedFormula(NamedTuple):
    """A formula's parts, as Python expressions in which ``_c0_`` is ``columns[0]``."""

    response: tuple[str, ...]
    terms: Terms
    columns: tuple[str, ...]
    offsets: tuple[str, ...] = ()
    groups: tuple[ParsedGroup, ...] = ()

    def aliases(self, expression: str) -> dict[str, str]:
        """Return the columns that an expression reads, by alias."""
        matches = (match for match in _ALIAS.finditer(expression) if match["index"])
        return {match[0]: self.columns[int(match["index"])] for match in matches}

    def label(self, expression: str) -> str:
        """Write an expression with the columns' own names."""
        names = self.aliases(expression)
        if expression in names:
            return names[expression]
        return _ALIAS.sub(lambda m: m["string"] or quote(names[m[0]]), expression)

    def expressions(self) -> list[str]:
        """List every distinct expression, the response first."""
        grouped = [part for group in self.groups for part in (*group.terms, group.by)]
        return list(
            dict.fromkeys(itertools.chain(self.response, *self.terms, self.offsets, *grouped))
        )

    def used_columns(self) -> list[str]:
        """List the columns that the model reads; ``y ~ . - id`` does not read ``id``."""
        return list(dict.fromkeys(c for e in self.expressions() for c in self.aliases(e).values()))


def quote(column: str) -> str:
    """Write a column's name as a formula needs it."""
    return column if column.replace(".", "_").isidentifier() else f"`{column}`"


def parse(formula: str, columns: Sequence[str]) -> ParsedFormula:
    """Split ``response ~ terms`` and expand the terms, for a table with these columns."""
    if not isinstance(formula, str):
        raise ValueError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}")
    parsed = ParsedFormula((), (), tuple(columns))
    aliases = {column: f"_c{index}_" for index, column in enumerate(columns)}
    _check_quoted(formula, columns)
    sides = _TOKEN.sub(lambda token: _translate(token, aliases), formula).split(_TILDE)
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise ValueError(f"formula must have the form 'response ~ terms', not {formula!r}")
    left, right = (side.replace("\n", " ").strip() for side in sides)
    in_response = parsed.aliases(left)
    others = " + ".join(alias for alias in aliases.values() if alias not in in_response)
    right = right.replace(_DOT, f"({others})" if others else "1")
    try:
        fixed, offsets, groups = _split_right(right, parsed)
        response, terms = _split_response(left), _expand(fixed, parsed, bool(groups))
    except SyntaxError as error:
        raise ValueError(f"cannot read the formula {formula!r}: {error.msg}") from error
    except FormulaicError as error:
        reason = "a term, an operator or a bracket is missing or out of place"
        raise ValueError(f"cannot read the formula {formula!r}: {reason}") from error
    for part in response:
        if (part,) in terms:
            raise ValueError(f"the response {parsed.label(part)!r} is also among the terms")
    return parsed._replace(response=response, terms=terms, offsets=offsets, groups=groups)


def _check_quoted(formula: str, columns: Sequence[str]) -> None:
    """Refuse ``y ~ speed-up`` where a column has that name, unless its parts are columns too."""
    bare = _TOKEN.sub(lambda m: m[0] if m.lastgroup in ("name", "use", "number") else " ", formula)
    unknown = {m["name"] for m in _TOKEN.finditer(bare) if m["name"]}.difference(columns)
    for column in columns:
        if quote(column) != column and column in bare:
            parts = {match["name"] for match in _TOKEN.finditer(column)}
            if parts & unknown or re.search(r"\w\s+\w", column):
                raise ValueError(f"put the column's name between backticks: `{column}`")


def _translate(token: re.Match[str], aliases: dict[str, str]) -> str:
    if sign := token["foreign"]:
        raise ValueError(f"a formula does not take R's {sign}: write {_INSTEAD[sign]}")
    if token["sign"]:
        return {"~": _TILDE, ".": _DOT, "^": "**", "||": _BARS}[token["sign"]]
    quoted = token["patsy"] or token["quoted"]
    if quoted is not None:
        check_known("column", quoted, aliases)
        return aliases[quoted]
    name = token["name"]
    if not name:
        return token[0]
    if name in aliases and not token["use"]:
        return aliases[name]
    head = name
    while "." in head:  # a method of a column, as in Sepal.Length.mean()
        head = head.rpartition(".")[0]
        if head in aliases and token["use"]:
            return aliases[head] + token[0].removeprefix(head)
    return _FROM_R.get(name, name) + (token["use"] or "")


def _split_response(left: str) -> tuple[str, ...]:
    """Read ``cbind(s, f)`` and ``s + f`` as two parts, and anything else as arithmetic."""
    match ast.parse(
        left.replace(_BARS, "||").replace("{", "I(").replace("}", ")"), mode="eval"
    ).body:
        case ast.Call(func=ast.Name(id="cbind"), args=[_, _] as parts, keywords=[]):
            return tuple(map(ast.unparse, parts))
        case ast.BinOp(left=ast.Name() as first, op=ast.Add(), right=ast.Name() as second):
            return first.id, second.id
        case whole:
            return (ast.unparse(whole),)


def _split_right(
    right: str, parsed: ParsedFormula
) -> tuple[str, tuple[str, ...], tuple[ParsedGroup, ...]]:
    """Take the offsets and the group terms out of the sum on the right of a formula."""
    fixed, offsets, groups = "", [], []
    for sign, piece in _split_outside_brackets(right, "+-"):
        is_added = sign != "-" and len(_split_outside_brackets(piece[:-1], ")")) == 1
        sides = _split_outside_brackets(piece[1:-1], "|" + _BARS)
        if is_added and re.fullmatch(r"offset\s*\(.+\)", piece):
            offsets.append(
                ast.unparse(ast.parse(piece.removeprefix("offset").strip(), mode="eval"))
            )
        elif is_added and piece.startswith("(") and piece.endswith(")") and len(sides) == 2:
            (_, effects), (bar, factors) = sides
            groups += [
                ParsedGroup(_expand(effects, parsed), tuple(f"C({f})" for f in by), bar == "|")
                for by in _expand(f"0 + {factors}", parsed)
            ]
        else:
            fixed += f" {sign} {piece}"
    if offsets or groups:
        fixed = "1" + fixed if fixed.lstrip()[:1] in ("", "+", "-") else fixed
    return fixed, tuple(offsets), tuple(groups)


def _split_outside_brackets(text: str, marks: str) -> list[tuple[str, str]]:
    """Cut `text` at these marks, and return each piece after the mark that precedes it."""
    pieces, mark, start, depth = [], "", 0, 0
    for match in _STRUCTURE.finditer(text):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if depth <= 0 and match[0] in marks:
            pieces.append((mark, text[start : match.start()].strip()))
            mark, start = match[0], match.end()
    return [*pieces, (mark, text[start:].strip())]


def _expand(right: str, parsed: ParsedFormula, may_be_empty: bool = False) -> Terms:
    if _BARS in right:
        raise ValueError("outside a group term a formula does not take R's ||: write a | b")
    _check_terms(right, parsed)
    terms = Formula(right)
    if not isinstance(terms, SimpleFormula) or not (terms or may_be_empty):
        raise SyntaxError("it has no terms")
    return tuple(tuple(f.expr for f in term.factors if f.expr != "1") for term in terms)


def _check_terms(right: str, parsed: ParsedFormula) -> None:
    """Refuse what formulaic would ignore, or expand otherwise than R."""
    tokens = [token.token for token in tokenize(right)]
    if any(token.startswith("|") for token in tokens):
        raise SyntaxError("a group term stands alone in brackets, as in y ~ x + (1 | g)")
    if any(re.match(r"offset\s*\(", token) for token in tokens):
        raise SyntaxError("an offset is added alone, as in y ~ x + offset(log(t))")
    depth = 0
    for before, token, after in zip(["+", *tokens], tokens, [*tokens[1:], "+"], strict=False):
        depth += (token == "(") - (token == ")")
        if token == "**" and before != ")":
            square = f"I({parsed.label(before)}^2)"
            raise SyntaxError(f"outside I() a power crosses terms; for a square write {square}")
        if "--" in token.replace("+", "") and not token.strip("+-"):
            raise SyntaxError("outside I() a minus sign removes a term, so it cannot be doubled")
        if token[0].isdigit() and before != "**" and (depth or set(before + after) - set("+-")):
            raise SyntaxError("outside I() a number only adds or removes the intercept: 0 + x")
        if token.replace(".", "_").isidentifier() and not parsed.aliases(token):
            check_known("column", token, parsed.columns)  # even one that is only taken away
