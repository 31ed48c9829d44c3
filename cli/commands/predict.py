"""Predict at new rows from a regression or a Gaussian process that --save stored.

examples:
  exactbayes linear cars.csv "dist ~ speed" --save cars.nc
  exactbayes predict cars.nc --at speed=21 --at speed=30
  exactbayes predict cars.nc --predict new.csv --json
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from exactbayes import inference
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.options import Analysis, add_new_rows


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    parser.add_argument("file", metavar="FIT.nc", help="a file that --save, or save(), wrote")
    add_new_rows(parser, required=True)
    parser.set_defaults(exact_only=True, save=None, checks=False)


def analyse(args: Namespace) -> Analysis:
    """Build the saved model again, and predict."""
    from exactbayes.cli.reading.table import read_new_rows
    from exactbayes.models.core.answer import Answer

    loaded = inference.load(args.file)
    exact: Any = getattr(loaded, "exact", loaded)
    if not isinstance(exact, inference.SavedExact):
        raise ValueError(f"{args.file} holds no exact result to predict with")
    model, saved = exact.fitted_model(), exact.answer()
    data, names, grouping = _inputs(model)
    labels = [name for name in names if data[name].dropna().map(type).eq(str).all()]
    new = read_new_rows(args, names, grouping, as_text={*labels, *grouping}, known=list(data))
    answer = Answer(
        question="What does the fit predict at these rows?",
        analysis=f"{saved.analysis or 'the fit'}, as saved in {args.file}",
        data=[*saved.data, *regression.new_levels(model, new)],
        prob=args.prob,
        model=saved.model,
    )
    return Analysis(model, exact, None, regression.predictions(exact, new, args.prob), {}, answer)


def _inputs(model: Any) -> tuple[Any, list[str], set[str]]:
    """Return the stored table, the columns that a new row has, and those that label groups."""
    import pandas as pd

    from exactbayes.models.data.formula.syntax import parse

    given = model._recipe()
    if "formula" in given:
        parsed = parse(given["formula"], list(given["data"].columns))
        names = parsed._replace(response=()).used_columns()
        return given["data"], names, regression.grouping_columns(parsed)
    names = list(model.design.columns if "X" in given else model.inputs.columns)
    return pd.DataFrame(0.0, [0], names), names, set()
