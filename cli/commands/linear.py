"""Linear regression.

examples:
  exactbayes linear cars.csv "dist ~ speed" --at speed=21
  exactbayes linear mtcars.csv "mpg ~ wt * factor(cyl)" --prior jzs --bayes-factors
  exactbayes linear cars.csv "dist ~ speed" --prior "Normal(0, 50, noise_sd=HalfNormal(20))"
"""

from argparse import ArgumentParser, Namespace

from exactbayes import models
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    regression.add_formula(parser, "dist ~ speed")
    add = parser.add_argument
    add(
        "--prior",
        help="Normal(mean, sd, noise_sd), NormalInverseGamma(mean, precision, shape, scale), "
        "G(g) or JZS(scale) (default: unit information, scaled to the data)",
    )
    regression.add_term_tests(parser)
    add("--least-squares", action="store_true", help="give the classical fit too")
    add("--loo", action="store_true", help="give the exact leave-one-out score")


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    prior = read_setting("--prior", args.prior, *regression.LINEAR_PRIORS)
    model, table, inputs, new = regression.fit(
        args, models.LinearRegression.from_formula, prior=prior
    )
    exact = model.exact()
    results = {
        **regression.term_tests(model, args),
        **regression.leave_one_out(exact, args),
        **regression.predictions(exact, new, args.prob),
    }
    if args.least_squares:
        fit = model.least_squares()
        measures = "sigma", "df_resid", "r_squared", "adj_r_squared", "log_likelihood", "aic", "bic"
        results["least_squares"] = fit.summary(args.prob)
        results["least_squares_fit"] = {name: getattr(fit, name) for name in measures}
    return Analysis(
        model,
        exact,
        table,
        results,
        lambda plots: regression.fit_figure(plots, exact, inputs, model.y, args.prob),
    )
