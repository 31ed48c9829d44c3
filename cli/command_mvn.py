"""Means, sds and correlations of a multivariate normal.

examples:
  exactbayes mvn iris.csv
  exactbayes mvn mtcars.csv mpg wt hp --prior "LKJ(eta=1)"
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from exactbayes import models
from exactbayes.cli.options import Analysis, add_file
from exactbayes.cli.settings import read_setting

if TYPE_CHECKING:
    import pandas as pd

    from exactbayes.cli.table import Table

_PRIORS = "LKJPrior", "LKJPrecisionPrior", "NormalInverseWishart", "KnownCovariance"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    add_file(parser)
    add = parser.add_argument
    add("columns", nargs="*", metavar="COLUMN", help="default: every column of numbers")
    add(
        "--prior",
        help="LKJ(eta), LKJPrecision(eta), NormalInverseWishart or KnownCovariance(cov), "
        "with their other settings by name (default: LKJ(2), scaled to the data)",
    )
    add("--mle", action="store_true", help="give the maximum-likelihood fit too")


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    from exactbayes.cli.files import tidy_name
    from exactbayes.cli.table import Table

    prior = read_setting("--prior", args.prior, *_PRIORS)
    names = [tidy_name(name) for name in args.columns]
    table = Table.open(args, names)
    frame = table.read(names) if names else _columns_of_numbers(table)
    table.check_numbers(frame)
    model = models.MultivariateNormal(table.complete(frame), prior=prior)
    results = {}
    if args.mle:
        fit = model.mle()
        results = {"maximum_likelihood": fit.summary(args.prob), "sample_correlations": fit.corr}

    def figures(plots: Any) -> dict[str, Any]:
        return {"Sample correlations": plots.plot_correlations(model.moments.corr)}

    return Analysis(model, model.exact(), table, results, figures)


def _columns_of_numbers(table: Table) -> pd.DataFrame:
    """Keep the columns that are mostly numbers, so that a stray word is an error, not a reason."""
    from exactbayes.cli.values import is_number

    if all(name.lstrip("-").replace(".", "", 1).isdecimal() for name in table.columns[1:] or ["x"]):
        raise ValueError("the header holds numbers: add a row of names, or list the columns")
    numeric = []
    for name, cells in table.cells.items():
        given = cells[cells.notna() & ~cells.isin(["", "NA"])].head(1000).astype("str")
        if is_number(given).mean() >= 0.5:
            numeric.append(str(name))
    if others := [name for name in table.columns if name not in numeric]:
        table.notes.append(f"columns left out, as they hold no numbers: {', '.join(others)}")
    if len(numeric) < 2:
        raise ValueError(f"{table.name} needs two columns of numbers, and has {numeric or 'none'}")
    return table.read(numeric)
