"""One self-contained web page about a model and its result."""

import base64
import io
import os
import platform
from collections.abc import Iterator, Mapping
from importlib.metadata import version
from numbers import Real

import jinja2
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.figure import Figure

from exactbayes.inference import plots
from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.results.atomic_write import replace_file
from exactbayes.inference.results.saved_exact import own_figures
from exactbayes.models.core.result import Exact
from exactbayes.models.point_null.printing import estimates

_PACKAGES = ("exactbayes", "pymc", "pytensor", "nutpie", "arviz", "numpy", "scipy")
_MAX_ROWS = 400  # of a table; more would bury the rest of the page


def write_report(
    model: object,
    result: Validation | Exact,
    path: str | os.PathLike,
    figures: Mapping[str, Figure] | None = None,
) -> None:
    """Write the verdict, the model in words, tables, plots, versions and seed as one HTML file.

    `figures` are further plots to include, by caption.
    """
    validation = result if isinstance(result, Validation) else None
    exact = result.exact if isinstance(result, Validation) else result
    images = {}
    for caption, figure in _standard_figures(exact, validation):
        images[caption] = _embed(figure)
        plt.close(figure)
    numbers = {} if exact is None else own_figures(exact)
    loader = jinja2.PackageLoader("exactbayes.inference.results", ".")
    template = jinja2.Environment(loader=loader, autoescape=True).get_template("report.jinja")
    page = template.render(
        statements=model.describe().splitlines() if hasattr(model, "describe") else [],
        exact=exact,
        summary=_summary(exact) if exact and exact.marginals else None,
        numbers={name: f"{x:.6g}" for name, x in numbers.items() if isinstance(x, Real)},
        validation=validation,
        checks=validation.formatted(_MAX_ROWS) if validation else None,
        images={caption: _embed(each) for caption, each in (figures or {}).items()} | images,
        versions={"Python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
    )
    replace_file(path, page.encode("utf-8"))


def _standard_figures(
    exact: Exact | None, validation: Validation | None
) -> Iterator[tuple[str, Figure]]:
    if exact is not None and exact.marginals:
        yield "Marginal posteriors", plots.plot_marginals(validation or exact)
    if validation is not None and validation.idata is not None:
        yield "Draws against the exact distribution", plots.plot_ecdf(validation)
    if validation is not None and validation.evidence is not None:
        yield "Evidence", plots.plot_evidence({"SMC": validation.evidence}, exact)


def _summary(exact: Exact) -> pd.DataFrame:
    table = estimates(exact) if hasattr(exact, "prob_null") else exact.summary()
    return table.head(_MAX_ROWS).map("{:.5g}".format)


def _embed(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return base64.b64encode(buffer.getvalue()).decode("ascii")
