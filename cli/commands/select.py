"""Variable selection, over the subsets of the terms that respect marginality.

examples:
  exactbayes select mtcars.csv "mpg ~ . - model"
  exactbayes select mtcars.csv "mpg ~ wt + hp + factor(cyl)" --prior g --force wt
  exactbayes select mtcars.csv "mpg ~ . - model" --prior-inclusion "BetaBinomial(1, 1)"
  exactbayes select mtcars.csv "am ~ wt + hp + qsec"
  exactbayes select mtcars.csv "carb ~ wt + hp + qsec" --family poisson
"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from exactbayes import models
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis, at_least


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    regression.add_arguments(parser, "mpg ~ .", groups=False)
    add = parser.add_argument
    add(
        "--family",
        choices=("normal", "logistic", "poisson"),
        help="of the response (default: logistic if it has two values, else normal)",
    )
    add("--success", metavar="LABEL", help="the label whose probability is modelled")
    add("--prior", help="the slab, written as for that family's regression (default: the same)")
    add(
        "--prior-inclusion",
        default="0.5",
        metavar="P",
        help="a probability, a list or dict of them by term, or BetaBinomial(a, b) (default: 0.5)",
    )
    add("--force", action="append", default=[], metavar="TERM", help="keep in; repeatable")
    add("--top", type=at_least(1), default=5, metavar="N", help="best models shown (default: 5)")


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    model, table, new = regression.fit(
        args,
        models.SpikeSlabRegression.from_formula,
        prior=read_setting("--prior", args.prior, *regression.LINEAR_PRIORS, "DesignScaledPrior"),
        family=args.family,
        success=args.success,
        prior_inclusion=read_setting("--prior-inclusion", args.prior_inclusion, "BetaBinomial"),
        forced=args.force,
        marginality=args.marginality,
    )
    exact = model.exact()
    sampled = model.is_discrete or exact.inclusion_error.any()
    restated = {
        "inclusion": exact.inclusion.rename("probability"),
        **({"inclusion_error": exact.inclusion_error} if sampled else {}),
        "best_models": exact.best_models(args.top).reset_index(drop=True),
    }
    results = regression.asked(exact, new, args)
    has_own = "bayes_factors" in results or not args.marginality
    answer = exact.answer(args.prob, bayes_factors=False if has_own else None)
    best = {"best_models": restated["best_models"][["probability", "terms"]]}
    answer = replace(answer, details={**answer.details, **best})
    unchecked = "PyMC would take hours over so many terms" * (exact.method == "Gibbs sampling")
    return Analysis(model, exact, table, results, restated, answer, unchecked)
