"""Poisson and negative binomial regression, for counts and rates.

Both are fitted and weighed by their evidence, unless --family names one.

examples:
  exactbayes counts warpbreaks.csv "breaks ~ wool + tension" --bayes-factors
  exactbayes counts claims.csv "claims ~ age + offset(log(holders))" --at age=30,holders=1000
  exactbayes counts warpbreaks.csv "breaks ~ tension" --family negative-binomial --mle
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from exactbayes import models
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis

_FAMILIES = {"poisson": "PoissonRegression", "negative-binomial": "NegativeBinomialRegression"}
_BOTH = (
    "the posterior, the rate ratios and any contrasts are those of the more probable family; "
    "terms' Bayes factors and predictions average over both"
)


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    regression.add_arguments(parser, "claims ~ age + offset(log(holders))")
    add = parser.add_argument
    add(
        "--family",
        type=lambda name: name.lower().replace("_", "-"),
        choices=list(_FAMILIES),
        help="fit this one alone (default: weigh both)",
    )
    add(
        "--prior",
        help="Normal(mean, sd) or DesignScaled(scale) (default: DesignScaled(2.5) about the "
        "overall rate, wider where the data reject it)",
    )
    add(
        "--rate-cv",
        metavar="PRIOR",
        help="the negative binomial's prior on 1 / sqrt(shape) (default: Exponential(1))",
    )


def analyse(args: Namespace) -> Analysis:
    """Fit the families, and describe the more probable."""
    from exactbayes.models.counts.families import WeighedFamilies

    if args.rate_cv and args.family == "poisson":
        raise ValueError("--rate-cv is a prior of the negative binomial, not of --family poisson")
    prior = read_setting("--prior", args.prior, "NormalPrior", "DesignScaledPrior")
    own = {"negative-binomial": {"rate_cv": read_setting("--rate-cv", args.rate_cv)}}
    built = {}

    def build(*given: Any, **options: Any) -> Any:
        for name in [args.family] if args.family else _FAMILIES:
            family = getattr(models, _FAMILIES[name])
            built[name] = family.from_formula(*given, **options, **own.get(name, {}))
        return built[name]

    _, table, new = regression.fit(args, build, prior=prior)
    weighed = WeighedFamilies(built)
    model, exact = built[weighed.best], weighed.results[weighed.best]
    answer, results = exact.answer(args.prob), dict[str, Any]()
    restated = {"family": weighed.best, "rate_ratios": exact.rate_ratios(args.prob)}
    if not args.family:
        results["families"], restated["note"] = weighed.table, _BOTH
        answer = replace(answer, finding=f"Poisson and negative binomial were weighed: {_BOTH}")
    poisson: Any = weighed.results.get("poisson")
    if poisson:
        restated["poisson_dispersion"] = poisson.dispersion
        restated |= {"warning": poisson.warning} if args.family and poisson.warning else {}
    if hasattr(exact, "shape"):
        restated["shape"] = exact.shape(args.prob).to_dict()
    results |= regression.asked(exact, new, args, None if args.family else weighed)
    if args.mle:
        results |= regression.classical("maximum_likelihood", model.mle(), args.prob)
    return Analysis(model, exact, table, results, restated, answer)
