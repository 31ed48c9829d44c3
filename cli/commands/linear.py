"""Linear regression, with or without group terms.

examples:
  exactbayes linear cars.csv "dist ~ speed" --at speed=21
  exactbayes linear mtcars.csv "mpg ~ wt * factor(cyl)" --prior jzs --bayes-factors
  exactbayes linear cars.csv "dist ~ speed" --prior "Normal(0, 50, noise_sd=HalfNormal(20))"
  exactbayes linear sleepstudy.csv "Reaction ~ Days + (Days | Subject)" --reml --at Days=5
  exactbayes linear schools.csv "effect ~ 1 + (1 | school)" --noise-sd se --bayes-factors
"""

from argparse import ArgumentParser, Namespace

from exactbayes import models
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    regression.add_arguments(parser, "dist ~ speed")
    add = parser.add_argument
    add(
        "--prior",
        help="Normal(mean, sd, noise_sd), NormalInverseGamma(mean, precision, shape, scale), "
        "G(g) or JZS(scale) (default: unit information, scaled to the data)",
    )
    add("--noise-sd", metavar="COLUMN", help="each row's known noise sd, as in a meta-analysis")
    add("--least-squares", action="store_true", help="give the classical fit too")
    add("--reml", action="store_true", help="give the restricted maximum-likelihood fit too")
    add("--loo", action="store_true", help="give the exact leave-one-out score")
    add("--loo-by", metavar="FACTOR", help="give the score for leaving out each of its groups")


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    prior = read_setting("--prior", args.prior, *regression.LINEAR_PRIORS)
    model, table, new = regression.fit(args, models.LinearRegression.from_formula, prior=prior)
    if args.loo_by and not model.design.groups:
        raise ValueError("--loo-by needs a group term, such as (1 | g)")
    is_mixed = bool(model.design.groups or args.noise_sd)
    if is_mixed and args.least_squares:
        raise ValueError("--least-squares takes no group terms and no --noise-sd: use --mle")
    exact = model.exact()
    results = regression.asked(exact, new, args)
    results |= {"leave_one_out": regression.score(exact.loo())} if args.loo else {}
    if args.loo_by:
        results["leave_one_group_out"] = regression.score(exact.loo(by=args.loo_by))
    if is_mixed:
        for key, reml in [("maximum_likelihood", False)] * args.mle + [("reml", True)] * args.reml:
            results |= regression.classical(key, model.mle(reml=reml), args.prob)
    elif args.least_squares or args.mle or args.reml:
        results |= regression.classical("least_squares", model.least_squares(), args.prob)
    return Analysis(model, exact, table, results)
