"""Sections as plain text and as HTML. Whatever a user wrote stays text in both."""

import base64
import math
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple

import pandas as pd

from exactbayes.models.core.bayes_factors import AT_SCALE, by_scale, in_words, plain_number

MAX_ROWS = 200  # of a table; more would bury the rest
_SHORT = 8  # characters; a number that is written exactly in so few is not rounded
# These columns are printed in another form, or in sentences.
_UNPRINTED = "log_bf10", "bf10", "evidence", "depends_on_prior", "claim", "left_out_of_both_models"
_PROBABILITY = re.compile(r"[Pp]robability( of H0.*| that .*)?|prob_(positive|region|null)")
_ESTIMATE = re.compile(r"mean|median|coef|estimate|se|sd(_.*)?|(.*_)?(lower|upper)")  # in one unit
_STYLE = (
    ".exactbayes .scroll {overflow-x: auto} .exactbayes .words {text-align: left}"
    ".exactbayes p {margin: .3em 0; overflow-wrap: anywhere}"
)

# A heading, and any of: lines, dicts, Series, frames, PNG bytes. What is empty is left out.
type Section = tuple[str, Sequence[Any]]


class _Column(NamedTuple):
    cells: list[str]  # the heading first
    is_words: bool


type _Block = str | bytes | list[_Column]


def as_text(sections: Sequence[Section], width: int) -> str:
    """Wrap the lines to `width`, and continue a table that is too wide below itself."""
    paragraphs = []
    wrapper = textwrap.TextWrapper(width, subsequent_indent="  ", break_on_hyphens=False)
    for heading, blocks in _filled(sections):
        lines = textwrap.wrap(printable(heading), width)
        lines += ["-" * max(map(len, lines))] if lines else []
        for block in blocks:
            if isinstance(block, str):
                lines += wrapper.wrap(printable(block))
            elif isinstance(block, list):
                lines += _text_table(block, width)
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def as_html(sections: Sequence[Section], folded: Sequence[Section] = ()) -> str:
    """Return the sections, and then those that are `folded` until the reader opens them."""
    parts = [f"<style>{_STYLE}</style>"]
    for some, wrapper, tag in (sections, "section", "h3"), (folded, "details", "summary"):
        for heading, blocks in _filled(some):
            body = [_html_block(block, heading) for block in blocks]
            head = f"<{tag}>{escape(heading)}</{tag}>" * bool(heading)
            parts.append(f"<{wrapper}>{head}{''.join(body)}</{wrapper}>")
    # Jupyter would read what lies between two dollar signs as mathematics.
    return f'<div class="exactbayes tex2jax_ignore mathjax_ignore">{"\n".join(parts)}</div>'


def printable(text: object) -> str:
    """Spell out control characters, with which a label could drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in str(text))


def title(key: str) -> str:
    """Turn a key such as ``best_models`` into a heading."""
    return key[:1].upper() + key[1:].replace("_", " ")


def numbers(row: pd.Series, digits: int = 3) -> list[str]:
    """Write a row. An estimate and its bounds show their uncertainty to so many digits."""
    spread = row.get("sd", row.get("sd_latent", row.get("se")))
    if "lower" in row and "upper" in row and row["upper"] > row["lower"]:
        spread = (row["upper"] - row["lower"]) / 4
    return [
        _number(str(name), x, spread, row.get("lower", 0) > 0, digits) for name, x in row.items()
    ]


def _number(name: str, value: Any, spread: Any, is_positive: bool, digits: int) -> str:
    if not isinstance(value, float):
        return cell(value)
    if _PROBABILITY.fullmatch(name) and not abs(value) > 1.001:
        return probability(value)
    is_rounded = isinstance(spread, float) and 0 < spread < math.inf and 0 < abs(value) < math.inf
    if not (is_rounded and _ESTIMATE.fullmatch(name)):
        return cell(value, 2 if name == "error" else 4)
    # A ratio or a variance can be far smaller than its spread, and is still not zero.
    last = _place(min(spread, 10 * value) if is_positive else spread) - digits + 1
    if -7 < last < 7 and abs(value) < 1e12:
        return f"{value:z.{max(-last, 0)}f}"
    return f"{value:.{min(max(_place(value) - last, 1), 15)}e}"


def probability(value: float, decimals: int = 4) -> str:
    """Write a probability, which rounding must not turn into a certainty."""
    shown = f"{min(max(value, 10**-decimals), 1 - 10**-decimals):.{decimals}f}"
    sign = "< " * (value < 10**-decimals) + "> " * (value > 1 - 10**-decimals)
    return "n/a" if math.isnan(value) else sign + shown


def cell(value: Any, digits: int = 4) -> str:
    """Write a label, a tuple of terms, or a number to so many significant digits."""
    if isinstance(value, tuple):
        return " + ".join(value) or "(none)"
    if not isinstance(value, float):
        return str(value).removesuffix(" 00:00:00")
    if len(exactly := repr(float(value) + 0.0).removesuffix(".0")) < _SHORT:
        return exactly.replace("nan", "n/a")
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.{digits - 1}e}"
    return f"{value:.{max(0, digits - 1 - _place(value))}f}"


def _place(value: float) -> int:
    """Return the power of ten of the first digit."""
    return math.floor(math.log10(abs(value)))


def _filled(sections: Sequence[Section]) -> Iterator[tuple[str, list[_Block]]]:
    """Yield the sections that hold anything, with every block as a line or as columns of text."""
    for heading, contents in sections:
        if blocks := [b for each in contents if each is not None and len(each) for b in _of(each)]:
            yield heading, blocks


def _of(content: Any) -> Iterator[_Block]:
    if isinstance(content, str | bytes):
        yield content
    elif isinstance(content, Mapping):
        for name, value in content.items():
            shown = probability(value) if _PROBABILITY.fullmatch(str(name)) else cell(value, 6)
            yield f"{name}: {shown}"
    else:
        table = pd.DataFrame(content).head(MAX_ROWS)
        yield _columns(table)
        if len(content) > MAX_ROWS:
            yield f"{MAX_ROWS} of {len(content)} rows are shown."
        if "depends_on_prior" in table and table.index.inferred_type == "string":
            yield from (_change(*row) for row in table[table["depends_on_prior"]].iterrows())


def _change(label: Any, row: pd.Series) -> str:
    """Say how the conclusion from a Bayes factor changes with the prior."""
    words = by_scale(row).map(in_words)
    others = [f"{each} at ×{scale:g}" for scale, each in words[words != words[1]].items()]
    return f"{label}: the conclusion depends on the prior ({', '.join(others)})."


def _columns(table: pd.DataFrame) -> list[_Column]:
    """Return the labels, then each column as text, with any Bayes factors as plain numbers."""
    columns = []
    if table.index.name or table.index.inferred_type != "integer":
        for level, name in enumerate(table.index.names):
            cells = map(cell, table.index.get_level_values(level))
            columns.append(_Column([str(name or ""), *cells], True))
    if "depends_on_prior" in table:
        logs = {"BF10": table["log_bf10"]} | {
            str(name).replace(AT_SCALE, "prior ×"): column
            for name, column in table.filter(like=AT_SCALE).items()
        }
        weighed = [_Column([name, *map(plain_number, x)], False) for name, x in logs.items()]
        weighed.insert(1, _Column(["evidence", *table["evidence"].fillna("")], True))
        table = table.loc[:, [c not in _UNPRINTED and AT_SCALE not in c for c in table]]
    else:
        weighed = []
    rows = [numbers(row) for _, row in table.astype(object).iterrows()]
    own = [
        _Column(
            [f"{table.columns.name or ''} {name}".strip(), *cells],
            dtype.kind not in "fi" and not cells[0].lstrip("-")[:1].isdigit(),
        )
        for name, dtype, *cells in zip(table.columns, table.dtypes, *rows, strict=True)
    ]
    # Lists of terms vary most in length, so they come last.
    return columns + sorted(own + weighed, key=lambda column: column.cells[0] == "terms")


def _text_table(columns: list[_Column], width: int) -> list[str]:
    """Fit a table by closer columns and headings on two lines, or else continue it below."""
    parts, gap = [[_padded(column) for column in columns]], "  "
    if _width(parts[0], gap) > width:
        first, *others = padded = [_padded(column, two_lines=True) for column in columns]
        parts, gap = [[first]], " " if _width(padded, " ") <= width < _width(padded, gap) else gap
        for column in others:
            is_weighed = column[1].strip() == "BF10" and _width(padded[:-1], gap) > width
            if parts[-1][1:] and (is_weighed or _width([*parts[-1], column], gap) > width):
                parts.append([first])
            parts[-1].append(column)
    rows = ([gap.join(row).rstrip() for row in zip(*part, strict=True)] for part in parts)
    return "\n\n".join("\n".join(filter(None, part)) for part in rows).split("\n")


def _padded(column: _Column, two_lines: bool = False) -> list[str]:
    heading, *cells = map(printable, column.cells)
    cells[:0] = ["", *re.split("[_ ]", heading, maxsplit=1)][-2:] if two_lines else [heading]
    size = max(map(len, cells))
    return [each.ljust(size) if column.is_words else each.rjust(size) for each in cells]


def _width(padded: list[list[str]], gap: str) -> int:
    return len(gap.join(column[0] for column in padded))


def _html_block(block: _Block, heading: str) -> str:
    if isinstance(block, bytes):
        source = f"data:image/png;base64,{base64.b64encode(block).decode()}"
        return f'<img alt="{escape(heading)}" src="{source}">'
    return f"<p>{escape(block)}</p>" if isinstance(block, str) else _html_table(block)


def _html_table(columns: list[_Column]) -> str:
    opening = ['class="words">' if column.is_words else ">" for column in columns]
    head, *rows = (
        "".join(f"<td {start}{escape(text)}</td>" for start, text in zip(opening, row, strict=True))
        for row in zip(*(column.cells for column in columns), strict=True)
    )
    head = head.replace("<td ", "<th ").replace("</td>", "</th>").replace("_", "_<wbr>")
    body = "".join(f"<tr>{row}</tr>" for row in rows)
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead>{body}</table></div>'
