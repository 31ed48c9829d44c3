"""What the commands that take a formula have in common."""

from __future__ import annotations

import re
import unicodedata
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from exactbayes.cli.options import add_file, add_new_rows

if TYPE_CHECKING:
    import pandas as pd

    from exactbayes.cli.reading.table import Table

LINEAR_PRIORS = "NormalPrior", "NormalInverseGamma", "GPrior", "JZSPrior", "UnitInformationPrior"
_NAME = re.compile(r"`([^`]*)`|([^\W\d][\w.]*+)(?!\s*\()")


class Regression(NamedTuple):
    """A model with its table, the columns on the right of its formula, and any new rows."""

    model: Any
    table: Table
    inputs: pd.DataFrame
    new: pd.DataFrame | None


def add_formula(parser: ArgumentParser, example: str) -> None:
    """Declare the file, the formula and the options for predictions."""
    add_file(parser)
    parser.add_argument("formula", metavar="FORMULA", help=f'such as "{example}"')
    add_new_rows(parser)


def add_term_tests(parser: ArgumentParser) -> None:
    """Declare the options that ask for Bayes factors."""
    group = parser.add_mutually_exclusive_group()
    group.add_argument("--term", action="append", help="give this term's Bayes factor; repeatable")
    group.add_argument("--bayes-factors", action="store_true", help="give every term's")
    parser.add_argument(
        "--no-marginality",
        dest="marginality",
        action="store_false",
        help="let a:b be in a model without a, or I(x^2) without x; "
        "results then depend on origins and on the order of levels",
    )


def fit(args: Namespace, from_formula: Callable[..., Any], **options: Any) -> Regression:
    """Read the columns that the formula uses, and build its model."""
    from exactbayes.cli.reading.table import Table
    from exactbayes.models.data.formula.syntax import parse

    formula = unicodedata.normalize("NFC", args.formula)
    table = Table.open(args, {quoted or bare for quoted, bare in _NAME.findall(formula)})
    parsed = parse(formula, table.columns)
    whole = table.read(parsed.used_columns())
    frame = table.complete(whole)
    # The model gets every row, as a lag must see those that are then dropped.
    # The unused names stay, so that "y ~ . - id" parses and a misspelt name finds its nearest.
    missing = "drop" if args.drop_missing else "raise"
    model = from_formula(formula, whole.reindex(columns=table.columns), missing=missing, **options)
    table.n_used, table.n_dropped = len(model.design), model.design.n_dropped
    inputs = frame[parsed._replace(response=()).used_columns()]
    for name in inputs.select_dtypes(["datetime", "datetimetz"]):
        table.notes.append(f"the dates in {name!r} count as days since 1970-01-01")
    return Regression(model, table, inputs, table.new_rows(list(inputs.columns)))


def predictions(exact: Any, new: pd.DataFrame | None, prob: float) -> dict[str, pd.DataFrame]:
    """Return the predictions beside the new rows, under their key in the results."""
    if new is None:
        return {}
    predicted = exact.predict(new, prob).reset_index(drop=True)
    shown = new.rename(columns={name: f"{name} (input)" for name in predicted.columns})
    return {"predictions": shown.reset_index(drop=True).join(predicted)}


def term_tests(model: Any, args: Namespace) -> dict[str, pd.DataFrame]:
    """Return the log Bayes factors that were asked for, under their key in the results."""
    import pandas as pd

    design, terms = model.design, args.term or []
    if args.bayes_factors:
        terms = [
            term for term, where in design.terms.items() if not design.only_adds_constant(where)
        ]
    if not terms:
        return {}
    factors = [model.term_log_bf10(term, marginality=args.marginality) for term in terms]
    table = pd.DataFrame({"log_bf10": factors}, index=terms)
    if args.marginality and any(left_out := [design.containing(term) for term in terms]):
        table["left_out_of_both_models"] = left_out
    return {"bayes_factors": table[~table.index.duplicated()]}


def fit_figure(plots: Any, exact: Any, inputs: pd.DataFrame, y: Any, prob: float) -> dict[str, Any]:
    """Draw the fit, unless there is no input to draw it against or a transform dropped rows."""
    if inputs.empty or len(inputs) != len(y):
        return {}
    return {"The fit": plots.plot_fit(exact, inputs, y, prob)}


def leave_one_out(exact: Any, args: Namespace) -> dict[str, dict[str, float]]:
    """Return the leave-one-out score if it was asked for, under its key in the results."""
    if not args.loo:
        return {}
    loo = exact.loo()
    return {"leave_one_out": {"elpd": float(loo.elpd), "se": float(loo.se), "p": float(loo.p)}}
