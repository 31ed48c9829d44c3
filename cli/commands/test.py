"""Bayes factor for a mean, a difference, proportions, a table or correlations.

examples:
  exactbayes test sleep.csv extra --alternative greater          one sample
  exactbayes test sleep.csv "extra ~ group"                      two samples
  exactbayes test sleep.csv "extra ~ group" --pair-by ID         pairs, a row for each value
  exactbayes test wide.csv after before --paired                 pairs, a row for each pair
  exactbayes test sleep.csv extra --noise-sd 2 --slab-sd 1       a mean, with known noise
  exactbayes test mtcars.csv am --null 0.3                       a proportion
  exactbayes test mtcars.csv "am ~ vs"                           two proportions
  exactbayes test mtcars.csv cyl gear --kind contingency
  exactbayes test cars.csv speed dist --kind correlation
  exactbayes test mtcars.csv mpg hp qsec --given wt              all pairs, partial
  exactbayes test --counts 50 48 --counts 21 41 --fixed rows     a table, row by row
  exactbayes test --t 2.4 --n 30                                 from a reported statistic
  exactbayes test --means 5 4 --sds 2 1 --n 10 --n-other 60      from reported summaries
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, Any

from exactbayes import models
from exactbayes.cli.commands.shared.kind_of_test import SETTINGS, choose, flag, given
from exactbayes.cli.options import Analysis, add_file, at_least, probability

if TYPE_CHECKING:
    from exactbayes.cli.commands.shared.samples import Columns

_STATISTICS = "t", "r", "successes", "successes_other", "counts", "means", "sds", "n", "n_other"
_CLASSES = {
    "t": "TTest",
    "mean": "NormalMeanTest",
    "proportion": "ProportionTest",
    "correlation": "CorrelationTest",
    "proportions": "TwoProportionTest",
    "contingency": "ContingencyTest",
}
_SIZES_SHOWN = 20  # of --sequential, each under three priors; JSON and the plot have them all
_EQUAL_VARIANCE = {"both": None, "equal": True, "unequal": False}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    add_file(parser, nargs="?")
    add = parser.add_argument
    add("columns", nargs="*", metavar="COLUMN", help='one column or more, or "response ~ group"')
    add("--kind", choices=SETTINGS, help="default: the one that fits the options and the columns")
    add("--null", type=float, help="the value under H0 (default: 0, or 0.5 for a proportion)")
    add("--alternative", choices=["two-sided", "greater", "less"])
    add("--null-interval", type=float, nargs=2, metavar=("LOWER", "UPPER"), help="an interval H0")
    add("--prior-null", type=probability, metavar="P", help="P(H0) beforehand (default: 0.5)")
    add("--sensitivity", action="store_true", help="give the Bayes factor across slab scales")
    add("--sequential", action="store_true", help="give the Bayes factor as the rows accumulate")
    add(
        "--losses",
        type=float,
        nargs=2,
        metavar=("REJECT", "RETAIN"),
        help="decide, given the losses of rejecting a true H0 and of retaining a false one",
    )
    add = parser.add_argument_group("t-test").add_argument
    add("--paired", action="store_true", default=None, help="the two samples are pairs")
    add("--pair-by", metavar="COLUMN", help='pair the rows of "response ~ group" by this column')
    add("--variances", choices=_EQUAL_VARIANCE, help="of two samples (default: average over both)")
    add("--scale", type=float, help="of the Cauchy slab on the effect size (default: 0.707)")
    add("--slab-location", type=float, metavar="DELTA", help="centre of an informed slab")
    add("--slab-df", type=float, metavar="DF", help="its degrees of freedom (default: 1)")
    add = parser.add_argument_group("mean with known noise").add_argument
    add("--noise-sd", type=float, metavar="SD", help="required")
    add("--slab-sd", type=float, metavar="SD", help="required")
    add("--slab-mean", type=float, metavar="MEAN", help="default: the null value")
    add = parser.add_argument_group("proportions and correlations").add_argument
    add("--success", metavar="LABEL", help="the label to count (default: yes, 1, or the second)")
    add("--slab", type=float, nargs=2, metavar=("A", "B"), help="a beta slab (default: 1 1)")
    add("--eta", type=float, help="of the LKJ slab on a correlation (default: 1, uniform)")
    add("--given", nargs="+", metavar="COLUMN", help="the covariates of a partial correlation")
    add = parser.add_argument_group("contingency table").add_argument
    add("--fixed", choices=["none", "total", "rows", "columns", "both"], help="default: total")
    add("--concentration", type=float, metavar="A", help="of the Dirichlet prior (default: 1)")
    add("--count-column", metavar="COLUMN", help="how many observations each row stands for")
    add = parser.add_argument_group("a reported statistic, in place of FILE").add_argument
    add("--t", type=float, help="a t statistic; of two samples, the pooled one")
    add("--means", type=float, nargs=2, metavar=("FIRST", "SECOND"), help="of two samples")
    add("--sds", type=float, nargs=2, metavar=("FIRST", "SECOND"), help="of two samples")
    add("--r", type=float, help="a Pearson correlation")
    add("--successes", type=at_least(0), metavar="K", help="a count of successes")
    add("--successes-other", type=at_least(0), metavar="K", help="those of a second sample, B")
    add(
        "--counts",
        type=float,
        nargs="+",
        action="append",
        metavar="K",
        help="a row of a table; repeat for each",
    )
    add("--n", "--trials", type=at_least(1), help="observations, pairs or trials")
    add("--n-other", type=at_least(1), metavar="N", help="the size of a second sample")


def analyse(args: Namespace) -> Analysis:
    """Run the test."""
    from exactbayes.cli.commands.shared.samples import Columns
    from exactbayes.models.point_null.printing import by_n

    if args.file and (statistics := given(args, _STATISTICS)):
        raise ValueError(f"{flag(statistics[0])} takes the place of FILE: give one or the other")
    columns = Columns.open(args) if args.file else None
    kind = choose(args, columns)
    test, more = _build(kind, args, columns)
    exact = test.exact()
    names = "log_bf10", "bf10", "prob_null", "prob_b_better"
    restated = {"kind": kind, **{n: getattr(exact, n) for n in names if hasattr(exact, n)}, **more}
    if args.json and hasattr(exact, "slab"):
        under_h1 = exact.estimates(args.prob).filter(regex=" under H1$", axis=0)
        restated["under_the_alternative"] = under_h1.rename(lambda name: name.split()[0])
    if isinstance(exact, models.TwoSampleExact):
        restated["by_variance"] = exact.by_variance
    answer, results = exact.answer(args.prob), dict[str, Any]()
    if args.losses:
        decision = exact.decide(false_rejection=args.losses[0], false_retention=args.losses[1])
        results["decision"] = decision._asdict()
    if args.sensitivity:
        results["bayes_factor_by_scale"] = test.bayes_factor_by_scale()
    if args.sequential:
        curve = restated["bayes_factor_by_n"] = test.bayes_factor_by_n()
        sizes = curve.index[:: -(len(curve) // _SIZES_SHOWN + 1)][::-1]
        answer = replace(answer, details={**answer.details, "bayes_factor_by_n": by_n(test, sizes)})
    if (pairs := restated.pop("pairs", None)) is not None:
        held = f", given {', '.join(args.given)}" if args.given else ""
        answer = replace(
            answer,
            question=f"Which columns are correlated{held}?",
            analysis="a Bayesian test of each pair's correlation",
            bayes_factors=pairs.assign(claim=[f"a correlation of {x}{held}" for x in pairs.index]),
            notes=[f"The estimates, the model and any check are those of {test.effect}."],
            samples=None,
            headline={},
            details={},
        )
    return Analysis(test, exact, columns.table if columns else None, results, restated, answer)


def _build(kind: str, args: Namespace, columns: Columns | None) -> tuple[Any, dict[str, Any]]:
    """Return the test, and the results that come with building it."""
    names = given(args, ("alternative", "prior_null", *SETTINGS[kind]))
    options = {name: getattr(args, name) for name in names}
    if args.variances:
        options["equal_variance"] = _EQUAL_VARIANCE[args.variances]
    more: dict[str, Any] = {}
    if columns:
        test, more = _of_file(kind, columns, args, options)
    else:
        test = _of_statistic(kind, args, options)
    if args.variances and test.statistic.n_other is None:
        raise ValueError("--variances is for two independent samples")
    if kind == "contingency":
        more["counts"] = test.descriptives().rename(str).rename(columns=str)
    return test, more


def _of_statistic(kind: str, args: Namespace, options: dict[str, Any]) -> Any:
    if unused := given(args, ("given", "count_column")):
        raise ValueError(f"{flag(unused[0])} names a column, so it needs FILE")
    if kind in ("contingency", "proportions"):
        return _of_counts(kind, args, options)
    if args.means or args.sds:
        return _of_summaries(args, options)
    if args.n is None or not given(args, ("t", "r", "successes")):
        raise ValueError("give FILE and a column, or --n with one of --t, --r and --successes")
    if kind == "proportion":
        return models.ProportionTest(args.successes, args.n, **options)
    if kind == "correlation":
        return models.CorrelationTest.from_statistic(args.r, args.n, **options)
    if options.pop("null", 0):
        raise ValueError("--t already measures the distance from the null, so --null has no use")
    if args.paired and args.n_other:
        raise ValueError("--n counts the pairs, so --paired does not go with --n-other")
    if args.n_other and args.variances in ("both", "unequal"):
        raise ValueError("a pooled --t says nothing of the two variances: give --means and --sds")
    return models.TTest.from_statistic(args.t, args.n, args.n_other, **options)


def _of_counts(kind: str, args: Namespace, options: dict[str, Any]) -> Any:
    if kind == "proportions":
        if None in (counts := (args.successes, args.n, args.successes_other, args.n_other)):
            raise ValueError("--successes, --n, --successes-other and --n-other go together")
        return models.TwoProportionTest(*counts, **options)
    if args.counts is None or args.n:
        raise ValueError("give FILE and two columns, or only --counts, once for each row")
    return models.ContingencyTest(args.counts, **options)


def _of_summaries(args: Namespace, options: dict[str, Any]) -> Any:
    if None in (args.means, args.sds, args.n, args.n_other):
        raise ValueError("--means, --sds, --n and --n-other go together")
    if unused := given(args, ("t", "paired", "pair_by")):
        raise ValueError(f"{flag(unused[0])} does not go with --means and --sds")
    first, second = zip(args.means, args.sds, (args.n, args.n_other), strict=True)
    return models.TTest.from_summary(*first, *second, **options)


def _of_file(
    kind: str, columns: Columns, args: Namespace, options: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Return the test and, of more than two columns to correlate, the matrices of all pairs."""
    (roles, reading), table, more = columns.read(kind, args), columns.table, {}
    reading |= {name: getattr(args, name) for name in given(args, ("paired", "success"))}
    if is_matrix := kind == "correlation" and len(roles.terms) > 2:
        covariates = reading.get("given", {})
        frame = {column.name: column for column in roles.terms} | dict(covariates)
        more = _pairs(frame, list(covariates), options)
        roles, reading["missing"] = roles._replace(terms=roles.terms[:2]), "drop"
        table.notes.append("each pair uses the rows in which it is complete")
    test = getattr(models, _CLASSES[kind]).from_roles(roles, **reading, **options)
    table.n_used, table.n_dropped = (len(roles.terms[0]), 0) if is_matrix else test.source[2:]
    return test, more


def _pairs(frame: Any, covariates: list[str], options: dict[str, Any]) -> dict[str, Any]:
    """Return the matrices of all pairs, and a list of the pairs with their range over priors."""
    from exactbayes.models.core.bayes_factors import SCALES, across

    etas = {scale: {"eta": options.get("eta", 1.0) / scale} for scale in SCALES}
    fits = {s: models.correlation_matrix(frame, covariates, **options | etas[s]) for s in SCALES}
    pairs = list(combinations(fits[1].index, 2))
    table = across(fits, lambda fit: fit.stack(level=1).loc[pairs, ["n", "r", "log_bf10"]])
    matrices = {f"{name}_by_pair": fits[1][name] for name in ("log_bf10", "bf10", "r", "n")}
    return matrices | {"pairs": table.set_axis([f"{a} and {b}" for a, b in pairs])}
