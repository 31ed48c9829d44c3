"""Means, sds and correlations of a multivariate normal.

examples:
  exactbayes mvn iris.csv
  exactbayes mvn mtcars.csv mpg wt hp --prior "LKJ(eta=1)"
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from exactbayes import models
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis, add_file

if TYPE_CHECKING:
    import pandas as pd

    from exactbayes.cli.reading.table import Table

_PRIORS = "LKJPrior", "LKJPrecisionPrior", "NormalInverseWishart", "KnownCovariance"


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    add_file(parser)
    add = parser.add_argument
    add("columns", nargs="*", metavar="COLUMN", help="default: all numbers but identifiers")
    add(
        "--prior",
        help="LKJ(eta), LKJPrecision(eta), NormalInverseWishart or KnownCovariance(cov), "
        "with their other settings by name (default: LKJ(2), scaled to the data)",
    )
    add("--mle", action="store_true", help="give the maximum-likelihood fit too")


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    from exactbayes.cli.reading.cells import tidy_name
    from exactbayes.cli.reading.table import Table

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
    return Analysis(model, model.exact(), table, results)


def _columns_of_numbers(table: Table) -> pd.DataFrame:
    """Keep the columns that are mostly numbers, so that a stray word is an error, not a reason."""
    from exactbayes.cli.reading.identifiers import is_identifier
    from exactbayes.cli.reading.numbers import mostly_numbers

    frame = table.read(str(name) for name, cells in table.cells.items() if mostly_numbers(cells))
    table.check_numbers(frame)
    if others := [name for name in table.columns if name not in frame]:
        table.notes.append(f"columns left out, as they hold no numbers: {', '.join(others)}")
    if ids := [name for name in frame if is_identifier(frame[name], name == table.columns[0])]:
        table.notes.append(f"columns left out, as they identify the rows: {', '.join(ids)}")
    kept = [name for name in frame if name not in ids]
    if len(kept) < 2:
        raise ValueError(
            f"{table.name} needs two columns of measurements, and has {kept or 'none'}: "
            f"list the columns to model, from {table.columns[:20]}"
        )
    return frame[kept]
