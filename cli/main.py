"""The entry point: choose a command, run it, and turn every outcome into an exit status.

Each module of ``commands`` is a command. Its docstring is its help, `add_arguments`
declares its options, and `analyse` returns an `Analysis`. A command imports NumPy and pandas only
once it runs, so that ``--help`` is instant.
"""

import argparse
import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import re
import sys
import traceback
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NoReturn

from exactbayes.cli import commands
from exactbayes.cli.options import add_common_options

VERDICT_STATUS = {None: 0, "agrees": 0, "disagrees": 1, "inconclusive": 3}
BAD_INPUT, CRASHED, INTERRUPTED, PIPE_CLOSED = 2, 70, 130, 141
# New objects. At Python's 700, collecting takes a fifth of a short command.
_COLLECT_EVERY = 100_000
# The library's messages advise in Python's terms.
_OPTION_FOR = {'missing="drop"': "--drop-missing", "success=": "--success"}
_EXIT_HELP = """Exit status: 0 the samplers agree with the exact result (or were skipped), 1 they
disagree, 2 bad input, 3 inconclusive, 70 a fault in exactbayes, 130 interrupted."""


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        settings["formatter_class"] = argparse.RawDescriptionHelpFormatter  # keeps the examples
        super().__init__(allow_abbrev=False, epilog=_EXIT_HELP, **settings)
        # argparse would take -1e-3 and -inf for options.
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message} (see {self.prog} --help)")


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all the commands."""
    parser = _Parser(
        prog="exactbayes",
        description="Fit a Bayesian model exactly, and hold NUTS and SMC against the answer.",
    )
    parser.add_argument(
        "--version", action="version", version=f"exactbayes {version('exactbayes')}"
    )
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for module in pkgutil.iter_modules(commands.__path__):
        if not module.ispkg:
            command = importlib.import_module(f"{commands.__name__}.{module.name}")
            about = command.__doc__ or ""
            summary = about.partition("\n")[0]
            subparser = subparsers.add_parser(module.name, help=summary, description=about)
            command.add_arguments(subparser)
            add_common_options(subparser)
            subparser.set_defaults(analyse=command.analyse)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if argv is None:  # the process is ours, and nearly all of its objects last until it ends
        gc.set_threshold(_COLLECT_EVERY)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        status = _run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return PIPE_CLOSED
    return status


def _parse(arguments: list[str]) -> argparse.Namespace:
    parser = build_parser()
    args, rest = parser.parse_known_args(arguments)
    if hasattr(args, "columns") and not any(word.startswith("-") for word in rest):
        args.columns = [*args.columns, *rest]  # argparse loses those that follow an option
    elif rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    return args


def _run(arguments: list[str]) -> int:
    output, message = sys.stdout, None
    document: dict[str, Any] = {"verdict": None}
    try:
        args = _parse(arguments or ["--help"])
        from exactbayes.cli.run import run

        with contextlib.redirect_stdout(sys.stderr):  # whatever a library prints is no result
            status = VERDICT_STATUS[run(args, output, document)]
    except (SystemExit, BrokenPipeError):
        raise
    except KeyboardInterrupt:
        status, message = INTERRUPTED, "interrupted"
    except (ValueError, OSError) as error:
        status, message = BAD_INPUT, str(error)
        for argument, option in _OPTION_FOR.items():
            message += f" (on the command line: {option})" if argument in message else ""
    except BaseException as error:  # a panic in the sampler's Rust code is no Exception
        _complain(*traceback.format_exc().splitlines())
        status, message = CRASHED, f"unexpected {type(error).__name__}: {error}"
    if message is not None:
        _complain(f"exactbayes: error: {message}")
        document |= {"error": message, "status": status}
    if "--json" in arguments:
        print(json.dumps(document, indent=2, allow_nan=False))
    return status


def _complain(*lines: str) -> None:
    from exactbayes.models.core.layout import printable

    print(*map(printable, lines), sep="\n", file=sys.stderr)
