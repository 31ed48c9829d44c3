"""What the commands that take a formula have in common."""

from __future__ import annotations

import re
import unicodedata
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from exactbayes.cli.commands.shared import questions
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import add_file, add_new_rows

if TYPE_CHECKING:
    import pandas as pd

    from exactbayes.cli.reading.table import Table
    from exactbayes.models.data.formula.syntax import ParsedFormula

LINEAR_PRIORS = "NormalPrior", "NormalInverseGamma", "GPrior", "JZSPrior", "UnitInformationPrior"
_MEASURES = (
    "sigma shape shape_se dispersion deviance null_deviance df_resid r_squared adj_r_squared "
    "log_likelihood aic bic"
)
_BY_ROW = "weights", "noise_sd"  # the options that name a column
NAME = re.compile(r"`([^`]*)`|([^\W\d][\w.]*+)(?!\s*\()")


def add_arguments(parser: ArgumentParser, example: str, groups: bool = True) -> None:
    """Declare the file, the formula, and the options that `fit` and `asked` read."""
    add_file(parser)
    add = parser.add_argument
    add("formula", metavar="FORMULA", help=f'such as "{example}"')
    add("--weights", metavar="COLUMN", help="how many equal observations each row stands for")
    one = parser.add_mutually_exclusive_group().add_argument
    one("--term", action="append", help="give this term's Bayes factor; repeatable")
    one("--bayes-factors", action="store_true", help="give every term's")
    add(
        "--no-marginality",
        dest="marginality",
        action="store_false",
        help="let a:b be in a model without a, or I(x^2) without x; "
        "results then depend on origins and on the order of levels",
    )
    add_new_rows(parser)
    questions.add_arguments(parser)
    if not groups:
        parser.set_defaults(group_sd=None, group_eta=None, effects=False)
        return
    add("--mle", action="store_true", help="give the maximum-likelihood fit too")
    add = parser.add_argument_group("group terms, such as (1 | site) or (x | subject)").add_argument
    add(
        "--group-sd",
        metavar="PRIOR",
        help="the prior of every group sd, such as HalfNormal(5), or a dict such as "
        "{'site': Exponential(2)} (default: scaled to the data)",
    )
    add("--group-eta", type=float, metavar="ETA", help="the LKJ shape of correlations (default: 2)")
    add("--effects", action="store_true", help="give each group's effects")


def fit(
    args: Namespace, from_formula: Callable[..., Any], **options: Any
) -> tuple[Any, Table, Any]:
    """Read the columns that the formula uses, and return its model, the table and any new rows."""
    from exactbayes.cli.reading.table import Table
    from exactbayes.models.data.formula.syntax import parse

    formula, given = unicodedata.normalize("NFC", args.formula), vars(args)
    by_row = {key: unicodedata.normalize("NFC", given[key]) for key in _BY_ROW if given.get(key)}
    named = {quoted or bare for quoted, bare in NAME.findall(formula)}
    table = Table.open(args, named.union(by_row.values()))
    # "." stands for the other columns of data, which a column of weights is not.
    columns = [name for name in table.columns if name in named or name not in by_row.values()]
    parsed = parse(formula, columns)
    grouping = grouping_columns(parsed)
    table.declare_groups(grouping)
    whole = table.read([*parsed.used_columns(), *by_row.values()])
    table.check_numbers(whole[list(dict.fromkeys(by_row.values()))])
    frame = table.complete(whole)
    options |= {key: whole[name] for key, name in by_row.items()}
    priors = {"group_sd": read_setting("--group-sd", args.group_sd), "group_eta": args.group_eta}
    options |= {key: value for key, value in priors.items() if value is not None}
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
    return model, table, new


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


def predictions(exact: Any, new: pd.DataFrame | None, prob: float) -> dict[str, pd.DataFrame]:
    """Return the predictions beside the new rows, under their key in the results."""
    if new is None:
        return {}
    predicted = exact.predict(new, prob).reset_index(drop=True)
    shown = new.rename(columns={name: f"{name} (input)" for name in predicted.columns})
    return {"predictions": shown.reset_index(drop=True).join(predicted)}


def asked(exact: Any, new: Any, args: Namespace, average: Any = None) -> dict[str, Any]:
    """Return the results that the shared options ask for, by key.

    An `average` over families gives the Bayes factors and the predictions in place of `exact`.
    """
    from exactbayes.models.regression_answer import term_bayes_factors

    if args.effects and not exact.design.groups:
        raise ValueError("--effects needs a group term, such as (1 | g)")
    model, terms = average or exact.fitted_model(), args.bayes_factors or args.term
    results = {"bayes_factors": term_bayes_factors(model, terms, args.marginality)} if terms else {}
    results |= questions.ask(exact, args) | predictions(average or exact, new, args.prob)
    results |= {"group_effects": exact.effects(args.prob)} if args.effects else {}
    return {key: table for key, table in results.items() if table is not None}


def classical(key: str, fit: Any, prob: float) -> dict[str, Any]:
    """Return a classical fit's coefficients under `key`, and those measures of fit that it has."""
    scales = {**getattr(fit, "group_sd", {}), **getattr(fit, "group_corr", {})}
    measures = {name: getattr(fit, name, None) for name in _MEASURES.split()}
    stated = scales | {name: value for name, value in measures.items() if value is not None}
    return {key: fit.summary(prob), f"{key}_fit": stated}


def score(loo: Any) -> dict[str, float]:
    """Return the totals of a `LeaveOneOut`."""
    return {"elpd": float(loo.elpd), "se": float(loo.se), "p": float(loo.p)}
