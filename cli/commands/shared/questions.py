"""The options that ask a fitted regression for marginal means, contrasts and average effects."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the questions."""
    add = parser.add_argument_group("questions about the fit").add_argument
    repeated: dict[str, Any] = {"action": "append", "default": [], "metavar": "FACTOR"}
    add("--means", **repeated, help="marginal means, or cell means as in a:b; repeatable")
    add("--contrasts", **repeated, help="compare each pair of its levels; repeatable")
    add("--average-effects", action="store_true", help="each predictor's, over the fitted rows")
    about = "response: probabilities or rates; ratio: odds or rate ratios (default: link)"
    add("--scale", choices=["link", "response", "ratio"], default="link", help=about)
    about = "give the probability of lying in this range"
    add("--region", type=float, nargs=2, metavar=("LOW", "HIGH"), help=about)


def ask(exact: Any, args: Namespace) -> dict[str, pd.DataFrame]:
    """Return the tables that were asked for, under their keys in the results."""
    options, results = {"scale": args.scale, "region": args.region, "prob": args.prob}, {}
    if args.means:  # a mean is no ratio, so beside ratios it is a probability or a rate
        own = options | {"scale": "link" if args.scale == "link" else "response"}
        means = {term: exact.marginal_means(term.split(":"), **own) for term in args.means}
        results["marginal_means"] = stacked(means, _heading(exact, own["scale"]), ", ")
    if args.contrasts:
        pairs = {factor: exact.contrasts(factor, **options) for factor in args.contrasts}
        results["contrasts"] = _weighed(stacked(pairs, _heading(exact, args.scale), ""))
    if args.average_effects:
        effects = {"": exact.average_effects(**options)}
        results["average_effects"] = _weighed(stacked(effects, _heading(exact, args.scale), ": "))
    if not results and (args.region or args.scale != "link"):
        raise ValueError("--scale and --region go with --means, --contrasts or --average-effects")
    return results


def stacked(tables: dict[str, pd.DataFrame], heading: str, joint: str) -> pd.DataFrame:
    """Put tables one above the other, with one label for each row."""
    import pandas as pd

    from exactbayes.models.core.layout import cell

    labels = [
        f"{term}: " * bool(term) + joint.join(cell(level, 15) for level in levels)
        for term, table in tables.items()
        for levels in table.index.to_frame().to_numpy()
    ]
    return pd.concat(tables.values(), ignore_index=True).set_axis(pd.Index(labels, name=heading))


def _heading(exact: Any, scale: str) -> str:
    return f"{scale} scale" if getattr(exact.fitted_model(), "is_discrete", False) else ""


def _weighed(table: pd.DataFrame) -> pd.DataFrame:
    """Give any Bayes factors the columns that all printed ones have."""
    import numpy as np

    from exactbayes.models.core.bayes_factors import with_range
    from exactbayes.models.questions.sensitivity import NARROWER, WIDER

    if "bf10" not in table:
        return table
    own, narrower, wider = (np.log(table.pop(f"bf10{x}")) for x in ("", "_narrower", "_wider"))
    return with_range(table.assign(log_bf10=own), {NARROWER: narrower, WIDER: wider})
