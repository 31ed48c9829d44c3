"""What the commands that take a formula have in common."""

from __future__ import annotations

import re
import unicodedata
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from exactbayes.cli.commands.shared import questions
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import add_file, add_new_rows

if TYPE_CHECKING:
    import pandas as pd

    from exactbayes.cli.reading.table import Table
    from exactbayes.models.data.formula.syntax import ParsedFormula

LINEAR_PRIORS = "NormalPrior", "NormalInverseGamma", "GPrior", "JZSPrior", "UnitInformationPrior"
_MEASURES = "shape shape_se dispersion deviance null_deviance df_resid log_likelihood aic bic"
_BY_ROW = "weights", "noise_sd"  # the options that name a column
_NAME = re.compile(r"`([^`]*)`|([^\W\d][\w.]*+)(?!\s*\()")


class Regression(NamedTuple):
    """A model with its table and any new rows."""

    model: Any
    table: Table
    new: pd.DataFrame | None


def add_formula(parser: ArgumentParser, example: str) -> None:
    """Declare the file, the formula, and the options for predictions and questions."""
    add_file(parser)
    parser.add_argument("formula", metavar="FORMULA", help=f'such as "{example}"')
    add_new_rows(parser)
    questions.add_arguments(parser)


def add_weights(parser: ArgumentParser) -> None:
    """Declare the column of weights, which `fit` passes on."""
    parser.add_argument(
        "--weights", metavar="COLUMN", help="how many equal observations each row stands for"
    )


def add_group_priors(parser: ArgumentParser) -> None:
    """Declare the priors of group terms, which `fit` passes on."""
    add = parser.add_argument_group("group terms, such as (1 | site) or (x | subject)").add_argument
    add(
        "--group-sd",
        metavar="PRIOR",
        help="the prior of every group sd, such as HalfNormal(5), or a dict such as "
        "{'site': Exponential(2)} (default: scaled to the data)",
    )
    add("--group-eta", type=float, metavar="ETA", help="the LKJ shape of correlations (default: 2)")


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

    formula, given = unicodedata.normalize("NFC", args.formula), vars(args)
    by_row = {key: unicodedata.normalize("NFC", given[key]) for key in _BY_ROW if given.get(key)}
    named = {quoted or bare for quoted, bare in _NAME.findall(formula)}
    table = Table.open(args, named.union(by_row.values()))
    # "." stands for the other columns of data, which a column of weights is not.
    columns = [name for name in table.columns if name in named or name not in by_row.values()]
    parsed = parse(formula, columns)
    grouping = grouping_columns(parsed)
    table.declare_groups(grouping)
    whole = table.read([*parsed.used_columns(), *by_row.values()])
    table.check_numbers(whole[list(dict.fromkeys(by_row.values()))])
    frame = table.complete(whole)
    options |= {key: whole[name] for key, name in by_row.items()} | _group_priors(args)
    # The model gets every row, as a lag must see those that are then dropped.
    # The unused names stay, so that "y ~ . - id" parses and a misspelt name finds its nearest.
    missing = "drop" if args.drop_missing else "raise"
    model = from_formula(formula, whole.reindex(columns=columns), missing=missing, **options)
    table.n_used, table.n_dropped = len(model.design), model.design.n_dropped
    inputs = frame[parsed._replace(response=()).used_columns()]
    for name in inputs.select_dtypes(["datetime", "datetimetz"]):
        table.notes.append(f"the dates in {name!r} count as days since 1970-01-01")
    new = table.new_rows(list(inputs.columns), optional=grouping)
    table.notes += new_levels(model, new)
    return Regression(model, table, new)


def new_levels(model: Any, new: pd.DataFrame | None) -> list[str]:
    """Count the new rows that belong to no fitted group, in a line for each factor."""
    groups = model.design.groups if new is not None and hasattr(model, "design") else ()
    unseen = {group.factor: (group.at(new)[0] < 0).sum() for group in groups}
    return [f"rows predicted for a new level of {name}: {n}" for name, n in unseen.items() if n]


def grouping_columns(parsed: ParsedFormula) -> set[str]:
    """Return the columns that only label groups; ``year`` in ``year + (1 | year)`` is a number."""
    rest = parsed._replace(groups=tuple(group._replace(by=()) for group in parsed.groups))
    labels = {parsed.label(each) for group in parsed.groups for each in group.by}
    plain = {name for name in parsed.used_columns() if labels & {f"C({name})", f"C(`{name}`)"}}
    return plain.difference(rest.used_columns())


def _group_priors(args: Namespace) -> dict[str, Any]:
    sd = read_setting("--group-sd", getattr(args, "group_sd", None))
    priors = {"group_sd": sd, "group_eta": getattr(args, "group_eta", None)}
    return {key: value for key, value in priors.items() if value is not None}


def predictions(exact: Any, new: pd.DataFrame | None, prob: float) -> dict[str, pd.DataFrame]:
    """Return the predictions beside the new rows, under their key in the results."""
    if new is None:
        return {}
    predicted = exact.predict(new, prob).reset_index(drop=True)
    shown = new.rename(columns={name: f"{name} (input)" for name in predicted.columns})
    return {"predictions": shown.reset_index(drop=True).join(predicted)}


def term_tests(model: Any, args: Namespace) -> dict[str, pd.DataFrame]:
    """Return the Bayes factors that were asked for, under their key in the results."""
    from exactbayes.models.regression_answer import term_bayes_factors

    table = term_bayes_factors(model, args.bayes_factors or args.term, args.marginality)
    return {} if table is None else {"bayes_factors": table}


def group_effects(exact: Any, args: Namespace) -> dict[str, pd.DataFrame]:
    """Return each group's effects if they were asked for, under their key in the results."""
    if args.effects and not exact.design.groups:
        raise ValueError("--effects needs a group term, such as (1 | g)")
    return {"group_effects": exact.effects(args.prob)} if args.effects else {}


def maximum_likelihood(model: Any, args: Namespace) -> dict[str, Any]:
    """Return a generalised linear model's classical fit if it was asked for, under its keys."""
    if not args.mle:
        return {}
    fit = model.mle()
    scales = {**fit.group_sd, **fit.group_corr} if model.design.groups else {}
    measures = {name: getattr(fit, name, None) for name in _MEASURES.split()}
    stated = scales | {name: value for name, value in measures.items() if value is not None}
    return {"maximum_likelihood": fit.summary(args.prob), "maximum_likelihood_fit": stated}


def leave_one_out(exact: Any, args: Namespace) -> dict[str, dict[str, float]]:
    """Return the leave-one-out score if it was asked for, under its key in the results."""
    return {"leave_one_out": score(exact.loo())} if args.loo else {}


def score(loo: Any) -> dict[str, float]:
    """Return the totals of a `LeaveOneOut`."""
    return {"elpd": float(loo.elpd), "se": float(loo.se), "p": float(loo.p)}
