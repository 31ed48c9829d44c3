"""One self-contained web page about a model and its result."""

import io
import os
import platform
from collections.abc import Iterable, Mapping
from dataclasses import replace
from html import escape
from importlib.metadata import version
from importlib.resources import files
from string import Template
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from exactbayes.inference import plots
from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.results.atomic_write import replace_file
from exactbayes.models.core.answer import Answer
from exactbayes.models.core.result import Exact

_PACKAGES = ("exactbayes", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy")
_MOST_CURVES = 4  # each takes fifteen integrals
_SAME = 0.01  # in a log Bayes factor: less than a plot can show


def write_report(
    model: object,
    result: Validation | Exact,
    path: str | os.PathLike,
    figures: Mapping[str, Figure] | None = None,
    answer: Answer | None = None,
) -> None:
    """Write the answer, the plots that suit it, any check and the versions as one HTML file.

    `figures` are further plots to include, by caption. `answer` is by default ``result.answer()``.
    """
    answer = answer or result.answer()
    if not answer.model and hasattr(model, "describe"):
        answer = replace(answer, model=model.describe().splitlines())
    if isinstance(result, Validation):
        answer = result.added_to(answer)
    answer = replace(answer, check=answer.check or "No sampler was run to check the arithmetic.")
    shown = _drawn(plots.figures(result, answer.prob, _sensitive_terms(model, answer)))
    shown |= {caption: _as_png(figure) for caption, figure in (figures or {}).items()}
    versions = {"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
    page = Template(files(__package__).joinpath("report.html").read_text("utf-8")).substitute(
        title=escape(answer.question or "exactbayes report"),
        answer=answer.html(shown, _drawn(plots.check_figures(result))),
        versions=", ".join(f"{name} {number}" for name, number in versions.items()),
    )
    replace_file(path, page.encode("utf-8"))


def _sensitive_terms(model: Any, answer: Answer) -> list[str]:
    """Return the terms whose conclusion depends on the prior, and whose curve the model can draw.

    A Bayes factor that averages over families, or over the other terms, is not on that curve.
    """
    if answer.bayes_factors is None or not hasattr(model, "term_log_bf10"):
        return []
    logs = answer.bayes_factors.query("depends_on_prior")["log_bf10"].head(_MOST_CURVES)
    return [term for term, log in logs.items() if abs(model.term_log_bf10(term) - log) < _SAME]


def _drawn(figures: Iterable[tuple[str, Figure]]) -> dict[str, bytes]:
    images = {}
    for caption, figure in figures:
        images[caption] = _as_png(figure)
        plt.close(figure)
    return images


def _as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()
