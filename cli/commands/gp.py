"""Gaussian process regression.

examples:
  exactbayes gp mcycle.csv "accel ~ times" --at times=20
  exactbayes gp co2.csv "co2 ~ date" --kernel "Matern(nu=1.5) + Periodic(period=365.25)" --optimize
  exactbayes gp field.csv "yield ~ east + north" --kernel SquaredExponential --noise-sd 0.2
"""

from argparse import ArgumentParser, Namespace
from typing import Any

from exactbayes import models
from exactbayes.cli.commands.shared import regression
from exactbayes.cli.commands.shared.settings import read_setting
from exactbayes.cli.options import Analysis, add_file, add_new_rows

_KERNELS = (
    "Matern",
    "SquaredExponential",
    "RationalQuadratic",
    "Periodic",
    "Linear",
    "Brownian",
    "Constant",
    "WhiteNoise",
)


def add_arguments(parser: ArgumentParser) -> None:
    """Declare the command's own arguments."""
    add_file(parser)
    add = parser.add_argument
    add("formula", metavar="FORMULA", help='"y ~ x" or "y ~ x1 + x2"; inputs are numbers or dates')
    add(
        "--kernel",
        help=f"sums and products of {', '.join(_KERNELS)}; a hyperparameter is a number or a "
        "prior, and gets a prior scaled to the data if left out (default: Matern(nu=2.5))",
    )
    noise = parser.add_mutually_exclusive_group()
    noise.add_argument("--noise-sd", metavar="SD", help="a number, or a prior like HalfNormal(2)")
    noise.add_argument("--noise-column", metavar="COLUMN", help="holds each row's known noise sd")
    add("--mean", type=float, help="the prior mean (default: the average response)")
    add("--trend", action="store_true", help="add a straight line, which forecasts then follow")
    add("--optimize", action="store_true", help="maximise over hyperparameters, not integrate")
    add("--loo", action="store_true", help="give the exact leave-one-out score")
    add_new_rows(parser)


def analyse(args: Namespace) -> Analysis:
    """Fit the model."""
    from exactbayes.cli.reading.table import Table, split_roles

    response, inputs = split_roles(args.formula)
    if not inputs or response in inputs:
        raise ValueError(f"FORMULA must have the form 'response ~ input', not {args.formula!r}")
    kernel = read_setting("--kernel", args.kernel, *_KERNELS, source=models.kernels)
    noise_sd = read_setting("--noise-sd", args.noise_sd)
    outputs = [response, args.noise_column] if args.noise_column else [response]
    table = Table.open(args, outputs + inputs)
    inputs = [name for name in table.columns if name not in outputs] if inputs == ["."] else inputs
    if not inputs:
        raise ValueError(f"{table.name} has no column for '.' to stand for")
    frame = table.read(outputs + inputs)
    table.check_numbers(frame[outputs])
    table.check_numbers(frame[inputs], dates=True)
    frame, new = table.complete(frame), table.new_rows(inputs)
    model = models.GaussianProcess(
        frame[inputs],
        frame[response],
        kernel=kernel,
        noise_sd=frame[args.noise_column] if args.noise_column else noise_sd,
        mean=args.mean,
        trend=args.trend,
    )
    if args.optimize:
        model = model.optimize(seed=args.seed or 0)
    exact = model.exact()
    fixed = {name: x for name, x in model.hyperparameters.items() if isinstance(x, float)}
    results: dict[str, Any] = {"fixed_hyperparameters": fixed} if fixed else {}
    results |= {"leave_one_out": regression.score(exact.loo())} if args.loo else {}
    results |= regression.predictions(exact, new, args.prob)
    return Analysis(model, exact, table, results)
