"""Analysis of variance: Bayes factors for between, within and mixed designs.

examples:
  exactbayes anova oats.csv "Y ~ V * N" --subject B
  exactbayes anova oats.csv "Y ~ V * N + B + B:V" --random B --means N --pairwise V
  exactbayes anova oats.csv "Y ~ N" --subject B --order N 0.0cwt 0.2cwt 0.4cwt 0.6cwt
  exactbayes anova iris.csv "size ~ part * Species" --within part --wide Sepal.Width Petal.Width
"""

from __future__ import annotations

import unicodedata
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from exactbayes import models
from exactbayes.cli.commands.shared.questions import stacked
from exactbayes.cli.commands.shared.regression import NAME
from exactbayes.cli.options import Analysis, add_file, at_least

if TYPE_CHECKING:
    from exactbayes.cli.reading.table import Table

_SCALES = {"fixed": "0.5", "random": "1", "covariate": "0.354"}  # the defaults, for the help


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    add_file(parser)
    add = parser.add_argument
    add("formula", metavar="FORMULA", help='such as "rt ~ shape * C(dose) + age"')
    add("--subject", metavar="COLUMN", help="puts the subject and its slopes in every model")
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "FACTOR"}
    add("--random", **repeated, help="a random factor of the formula; repeatable")
    for kind, default in _SCALES.items():
        add(f"--{kind}-scale", type=float, metavar="R", help=f"prior scale (default: {default})")

    add = parser.add_argument_group("a file with one row for each subject").add_argument
    add("--within", nargs="+", metavar="FACTOR", help="names for the within factors")
    about = "the columns of the response, as COLUMN=LEVEL,LEVEL or named like rt_LEVEL_LEVEL"
    add("--wide", nargs="+", metavar="COLUMN", help=about)

    add = parser.add_argument_group("results").add_argument
    add("--top", type=at_least(1), default=10, metavar="N", help="best models shown (default: 10)")
    add("--means", **repeated, help="marginal means, or cell means as in a:b; repeatable")
    add("--pairwise", "--contrasts", **repeated, help="compare each pair of its levels; repeatable")
    about = "weigh the claim that a factor's means increase in this order"
    add("--order", nargs="+", metavar=("FACTOR", "LEVEL"), help=about)


def analyse(args: Namespace) -> Analysis:
    """Fit the models."""
    from exactbayes.models.anova.answer import best_models, rescaled
    from exactbayes.models.core.bayes_factors import across

    model, table = _fit(args)
    table.n_used, table.n_dropped = len(model.layout.y), model.layout.n_dropped
    exact = model.exact()
    restated = {"best_models": exact.best_models(args.top), "effects": exact.effects}
    fits, results = rescaled(exact), {}
    shown = {"best_models": best_models(fits, args.top)}
    if args.means:
        means = {term: exact.means(*term.split(":"), prob=args.prob) for term in args.means}
        results["model_averaged_means"] = stacked(means, "cell", ", ")
    if args.pairwise:
        pairs = {f: across(fits, methodcaller("pairwise", f, args.prob)) for f in args.pairwise}
        results["pairwise_differences"] = stacked(pairs, "difference", " - ")
    if args.order:
        factor, *levels = args.order
        orders = {scale: fit.order(factor, levels) for scale, fit in fits.items()}
        restated["order"] = across(orders, lambda order: order.to_frame().T)
        shown["order"] = across(orders, _against_each)
    answer = exact.answer(args.prob, bayes_factors=True)
    answer = replace(answer, details={**answer.details, **shown})
    return Analysis(model, exact, table, results, restated, answer)


def _against_each(order: Any) -> Any:
    """Give each of an order's two Bayes factors a row that names its rival."""
    rivals = {"log_bf10": "no effect", "log_bf_unconstrained": "any order"}
    logs = order[list(rivals)].rename(lambda key: f"{order.name}, against {rivals[key]}")
    return logs.to_frame("log_bf10").assign(probability=order["probability"])


def _fit(args: Namespace) -> tuple[models.Anova, Table]:
    from exactbayes.cli.reading.table import Table

    if bool(args.wide) != bool(args.within):
        raise ValueError("--wide and --within go together")
    formula = unicodedata.normalize("NFC", args.formula)
    cells = {
        column: levels.split(",") if levels else None
        for column, _, levels in (each.partition("=") for each in args.wide or ())
    }
    labels = [*args.random, *filter(None, [args.subject])]
    named = [quoted or bare for quoted, bare in NAME.findall(formula)]
    table = Table.open(args, {*named, *labels, *cells})
    table.declare_groups(labels)
    if "." in NAME.sub("", formula):  # which stands for every other column
        named = table.columns
    data = table.read([*(name for name in named if name in table.columns), *labels, *cells])
    response = formula.partition("~")[0].strip(" `")
    table.check_numbers(data.filter(list(cells) or [response]))
    table.complete(data)
    scales = {f"{kind}_scale": getattr(args, f"{kind}_scale") for kind in _SCALES}
    options = {name: scale for name, scale in scales.items() if scale is not None}
    options |= {"subject": args.subject, "random": args.random}
    options["missing"] = "drop" if args.drop_missing else "raise"
    if cells:
        wide = models.Anova.from_wide(formula, data, within=args.within, columns=cells, **options)
        table.notes.append(f"each of the file's {len(data)} rows counts as {len(cells)}")
        return wide, table
    # The unused names stay, so that a misspelt name finds its nearest.
    return models.Anova.from_formula(formula, data.reindex(columns=table.columns), **options), table
