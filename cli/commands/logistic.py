"""Logistic or probit regression.

examples:
  exactbayes logistic mtcars.csv "am ~ wt + hp" --term wt --at wt=3,hp=120
  exactbayes logistic trial.csv "outcome ~ dose" --success cured
  exactbayes logistic counts.csv "cbind(dead, alive) ~ log(dose)" --prior "Normal(0, 5)"
  exactbayes logistic trial.csv "outcome ~ dose + (1 | site)" --bayes-factors --effects
"""

from argparse import ArgumentParser, Namespace

from exactbayes import models
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    regression.add_arguments(parser, "am ~ wt + hp")
    add = parser.add_argument
    add(
        "--prior",
        help="Normal(mean, sd) or DesignScaled(scale) (default: DesignScaled(2.5), "
        "or 1.5 for probit, wider where the data reject it)",
    )
    add("--link", choices=["logit", "probit"], default="logit", help="(default: logit)")
    add("--success", metavar="LABEL", help="the label to model (default: yes, 1, or the second)")


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    prior = read_setting("--prior", args.prior, "NormalPrior", "DesignScaledPrior")
    model, table, new = regression.fit(
        args,
        models.LogisticRegression.from_formula,
        prior=prior,
        success=args.success,
        link=args.link,
    )
    exact = model.exact()
    restated = {"success": model.success}
    restated |= {"odds_ratios": exact.odds_ratios(args.prob)} if args.link == "logit" else {}
    results = regression.asked(exact, new, args)
    if args.mle:
        results |= regression.classical("maximum_likelihood", model.mle(), args.prob)
    return Analysis(model, exact, table, results, restated)
