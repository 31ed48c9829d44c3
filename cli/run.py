"""What every command does with its model: validate it, print the result, write the files."""

import gc
import os
from argparse import Namespace
from pathlib import Path
from typing import Any, TextIO

from exactbayes import inference
from exactbayes.cli.options import Analysis
from exactbayes.cli.output import json_output


def run(args: Namespace, output: TextIO, document: dict[str, Any]) -> str | None:
    """Carry out a parsed command, and return the verdict, or None if the samplers were skipped.

    `document`, the object of ``--json``, is filled as results arrive, so that a failure keeps them.
    """
    _check_outputs(args)
    analysis: Analysis = args.analyse(args)
    summary = analysis.exact.summary(args.prob)
    if args.json:
        document |= json_output.document(args, analysis, summary)
    else:
        from exactbayes.cli.output import text_output

        show = text_output.printer(output)
        show(text_output.exact_result(analysis, summary, args.prob))  # ahead of the long wait
    validation, skipped = None, "--exact-only was given"
    try:
        validation = None if args.exact_only else _validate(analysis, args)
    except (ValueError, MemoryError) as error:  # the samplers have limits that the algebra has not
        skipped = str(error) or "there is too little memory"
    except BaseException:
        _save(analysis.exact, args)
        raise
    if args.json:
        document |= json_output.samplers(validation, skipped)
    elif not args.exact_only:
        show(text_output.validation(validation) if validation else text_output.skipped(skipped))
    result = validation or analysis.exact
    _save(result, args)
    if args.report:
        from exactbayes.inference import plots

        inference.write_report(analysis.model, result, args.report, analysis.figures(plots))
    return validation.verdict if validation else None


def _save(result: Any, args: Namespace) -> None:
    if args.save:
        inference.save(result, args.save)


def _validate(analysis: Analysis, args: Namespace) -> "inference.Validation":
    # Importing the samplers makes many objects that last. Collecting among them costs a second.
    gc.disable()
    validate = inference.validate
    gc.freeze()
    gc.enable()
    return validate(analysis.model, analysis.exact, draws=args.draws, seed=args.seed)


def _check_outputs(args: Namespace) -> None:
    """Refuse, before the long work, a path that cannot be written or that holds an input."""
    inputs = {"the data file": args.file, "the file of new rows": getattr(args, "predict", None)}
    taken = {role: Path(path).expanduser().resolve() for role, path in inputs.items() if path}
    for option, name in {"--save": args.save, "--report": args.report}.items():
        if name is None:
            continue
        path = Path(name).expanduser().resolve()
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{option} {name}: it must name a file in a folder that exists")
        if not os.access(path.parent, os.W_OK):
            raise ValueError(f"{option} {name}: the folder is not writable")
        for role, other in taken.items():
            if path == other or (path.exists() and other.exists() and path.samefile(other)):
                raise ValueError(f"{option} {name} would overwrite {role}")
        taken[f"the file of {option}"] = path
