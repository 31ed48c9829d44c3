"""Bayes factor for a mean, a difference, a proportion or a correlation.

examples:
  exactbayes test sleep.csv extra --alternative greater          one sample
  exactbayes test sleep.csv "extra ~ group"                      two samples
  exactbayes test sleep.csv "extra ~ group" --pair-by ID         pairs, a row for each value
  exactbayes test wide.csv after before --paired                 pairs, a row for each pair
  exactbayes test sleep.csv extra --noise-sd 2 --slab-sd 1       a mean, with known noise
  exactbayes test mtcars.csv am --kind proportion --null 0.3
  exactbayes test cars.csv speed dist --kind correlation
  exactbayes test --t 2.4 --n 30                                 from a reported statistic
  exactbayes test --means 5 4 --sds 2 1 --n 10 --n-other 60      from reported summaries
"""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from exactbayes import models
from exactbayes.cli.options import Analysis, add_file, at_least, probability

if TYPE_CHECKING:
    from exactbayes.cli.reading.table import Table

_SHARED = "null", "alternative", "prior_null", "null_interval"
_SLAB_OPTIONS = {
    "t": ("scale", "slab_location", "slab_df"),
    "mean": ("noise_sd", "slab_sd", "slab_mean"),
    "proportion": ("slab",),
    "correlation": ("eta",),
}
_DATA_OPTIONS = {
    "t": ("t", "means", "sds", "n_other", "paired", "pair_by", "variances"),
    "mean": (),
    "proportion": ("successes", "success"),
    "correlation": ("r",),
}
_EQUAL_VARIANCE = {"both": None, "equal": True, "unequal": False}


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    add_file(parser, nargs="?")
    add = parser.add_argument
    add("columns", nargs="*", metavar="COLUMN", help='one column, two, or "response ~ group"')
    add("--kind", choices=_SLAB_OPTIONS, help="default: the one whose options are given, else t")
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
    add = parser.add_argument_group("proportion and correlation").add_argument
    add("--success", metavar="LABEL", help="the label to count (default: yes, 1, or the second)")
    add("--slab", type=float, nargs=2, metavar=("A", "B"), help="a beta slab (default: 1 1)")
    add("--eta", type=float, help="of the LKJ slab on a correlation (default: 1, uniform)")
    add = parser.add_argument_group("a reported statistic, in place of FILE").add_argument
    add("--t", type=float, help="a t statistic; of two samples, the pooled one")
    add("--means", type=float, nargs=2, metavar=("FIRST", "SECOND"), help="of two samples")
    add("--sds", type=float, nargs=2, metavar=("FIRST", "SECOND"), help="of two samples")
    add("--r", type=float, help="a Pearson correlation")
    add("--successes", type=at_least(0), metavar="K", help="a count of successes")
    add("--n", "--trials", type=at_least(1), help="observations, pairs or trials")
    add("--n-other", type=at_least(1), metavar="N", help="the size of a second sample")


def analyse(args: Namespace) -> Analysis:
    """Run the test."""
    test, table = _build(args)
    exact = test.exact()
    results = {"log_bf10": exact.log_bf10, "bf10": exact.bf10, "prob_null": exact.prob_null}
    if args.json:  # in text it is the first row of the estimates
        slab = models.Exact(marginals={test.parameter: exact.slab})
        results["under_the_alternative"] = slab.summary(args.prob)
    if isinstance(exact, models.TwoSampleExact):
        results["by_variance"] = exact.by_variance
    if args.losses:
        decision = exact.decide(false_rejection=args.losses[0], false_retention=args.losses[1])
        results["decision"] = decision._asdict()
    if args.sensitivity:
        results["bayes_factor_by_scale"] = test.bayes_factor_by_scale()
    if args.sequential:
        results["bayes_factor_by_n"] = test.bayes_factor_by_n()

    def figures(plots: Any) -> dict[str, Any]:
        curves = {"The Bayes factor across slab scales": test.bayes_factor_by_scale()}
        if args.sequential:
            curves["The Bayes factor as data accumulate"] = results["bayes_factor_by_n"]
        return {caption: plots.plot_bayes_factor(curve) for caption, curve in curves.items()}

    return Analysis(test, exact, table, results, figures)


def _build(args: Namespace) -> tuple[Any, Table | None]:
    kind = _kind(args)
    options = {name: getattr(args, name) for name in _given(args, _SHARED + _SLAB_OPTIONS[kind])}
    statistics = _given(args, ("t", "r", "successes", "means", "sds", "n", "n_other"))
    if args.variances:
        options["equal_variance"] = _EQUAL_VARIANCE[args.variances]
    if args.file and statistics:
        raise ValueError(f"{_flag(statistics[0])} takes the place of FILE: give one or the other")
    test, table = _of_file(kind, args, options) if args.file else _of_statistic(kind, args, options)
    if args.variances and test.statistic.n_other is None:
        raise ValueError("--variances is for two independent samples")
    return test, table


def _given(args: Namespace, names: tuple[str, ...]) -> list[str]:
    return [name for name in names if getattr(args, name) is not None]


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _kind(args: Namespace) -> str:
    """Return the kind of test, refusing an option that it would ignore."""
    given = {kind: _given(args, own + _DATA_OPTIONS[kind]) for kind, own in _SLAB_OPTIONS.items()}
    chosen = args.kind or next((kind for kind, names in given.items() if names), "t")
    for kind, names in given.items():
        if names and kind != chosen:
            raise ValueError(f"{_flag(names[0])} belongs to the {kind} test, not the {chosen} test")
    if chosen == "mean" and None in (args.noise_sd, args.slab_sd):
        raise ValueError("a test of a mean with known noise needs --noise-sd and --slab-sd")
    return chosen


def _of_statistic(kind: str, args: Namespace, options: dict[str, Any]) -> tuple[Any, None]:
    if args.means or args.sds:
        return _of_summaries(args, options), None
    if args.n is None or not _given(args, ("t", "r", "successes")):
        raise ValueError("give FILE and a column, or --n with one of --t, --r and --successes")
    if kind == "proportion":
        return models.ProportionTest(args.successes, args.n, **options), None
    if kind == "correlation":
        return models.CorrelationTest.from_statistic(args.r, args.n, **options), None
    if options.pop("null", 0):
        raise ValueError("--t already measures the distance from the null, so --null has no use")
    if args.paired and args.n_other:
        raise ValueError("--n counts the pairs, so --paired does not go with --n-other")
    if args.n_other and args.variances in ("both", "unequal"):
        raise ValueError("a pooled --t says nothing of the two variances: give --means and --sds")
    return models.TTest.from_statistic(args.t, args.n, args.n_other, **options), None


def _of_summaries(args: Namespace, options: dict[str, Any]) -> Any:
    if None in (args.means, args.sds, args.n, args.n_other):
        raise ValueError("--means, --sds, --n and --n-other go together")
    if unused := _given(args, ("t", "paired", "pair_by")):
        raise ValueError(f"{_flag(unused[0])} does not go with --means and --sds")
    first, second = zip(args.means, args.sds, (args.n, args.n_other), strict=True)
    return models.TTest.from_summary(*first, *second, **options)


def _of_file(kind: str, args: Namespace, options: dict[str, Any]) -> tuple[Any, Table]:
    from exactbayes.cli.commands.shared import samples

    if kind == "proportion":
        table, outcomes = samples.outcomes(args)
        return models.ProportionTest.from_outcomes(outcomes, **options), table
    if kind == "correlation":
        table, (x, y) = samples.two_columns(args)
        return models.CorrelationTest(x, y, **options), table
    table, groups = samples.one_or_two(args)
    if kind == "t":
        return models.TTest(*groups, paired=bool(args.paired or args.pair_by), **options), table
    if len(groups) > 1:
        raise ValueError("a test of a mean with known noise takes one column")
    return models.NormalMeanTest(groups[0], **options), table
