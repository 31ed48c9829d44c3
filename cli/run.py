"""What every command does with its model: validate it, print the result, write the files."""

import shutil
import sys
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

from exactbayes import inference
from exactbayes.cli import json_output
from exactbayes.cli.options import Analysis
from exactbayes.inference.results.atomic_write import writable
from exactbayes.models.core import layout
from exactbayes.models.core.answer import Answer, rows_used


def run(args: Namespace, output: TextIO, document: dict[str, Any]) -> str | None:
    """Carry out a parsed command, and return the verdict, or None if the samplers were skipped.

    `document`, the object of ``--json``, is filled as results arrive, so that a failure keeps them.
    """
    _check_outputs(args)
    analysis: Analysis = args.analyse(args)
    answer = _answer(analysis, args.prob)
    if args.json:
        document |= json_output.document(args, analysis, answer)
    else:
        _print(answer.sections(), output)  # ahead of the long wait
    validation, skipped = None, "--exact-only was given" if args.exact_only else analysis.unchecked
    try:
        if not skipped:
            validation = inference.validate(
                analysis.model, analysis.exact, draws=args.draws, seed=args.seed
            )
    except (ValueError, MemoryError) as error:  # the samplers have limits that the algebra has not
        skipped = str(error) or "there is too little memory"
    except BaseException:
        _save(analysis.exact, answer, args)
        raise
    checked = validation.added_to(answer) if validation else answer
    if not (validation or args.exact_only):
        checked = replace(answer, check=f"The arithmetic is not checked: {skipped}")
    if args.json:
        document |= json_output.samplers(validation, skipped, checked)
    elif checked.check:
        print(file=output)
        _print(checked.check_sections(args.checks), output)
    result = validation or analysis.exact
    _save(result, answer, args)
    if args.report:
        from exactbayes.inference.plots import plot_bayes_factor

        by_n = analysis.restated.get("bayes_factor_by_n")
        figures = {} if by_n is None else {"As the rows accumulate": plot_bayes_factor(by_n)}
        inference.write_report(analysis.model, result, args.report, figures, checked)
    return validation.verdict if validation else None


def _answer(analysis: Analysis, prob: float) -> Answer:
    """Add the file, and all else that the command was asked for, to the result's own answer."""
    answer, results = analysis.answer or analysis.exact.answer(prob), dict(analysis.results)
    if table := analysis.table:
        rows = f"{table.name}: {rows_used(table.n_used, table.n_dropped)}"
        answer = replace(answer, data=[rows, *table.notes])
    bayes_factors = results.pop("bayes_factors", answer.bayes_factors)
    return replace(answer, bayes_factors=bayes_factors, details=results | dict(answer.details))


def _print(sections: list[layout.Section], output: TextIO) -> None:
    """Wrap lines for a terminal alone."""
    if hasattr(output, "reconfigure"):
        output.reconfigure(errors="backslashreplace")  # σ and ² on a legacy code page
    width = shutil.get_terminal_size().columns if output.isatty() else sys.maxsize
    print(layout.as_text(sections, width), file=output, flush=True)


def _save(result: Any, answer: Answer, args: Namespace) -> None:
    if args.save:
        inference.save(result, args.save, answer)


def _check_outputs(args: Namespace) -> None:
    """Refuse, before the long work, a path that cannot be written or that holds an input."""
    inputs = {"the data file": args.file, "the file of new rows": getattr(args, "predict", None)}
    taken = {role: Path(path).expanduser().resolve() for role, path in inputs.items() if path}
    for option, name in {"--save": args.save, "--report": args.report}.items():
        if name is None:
            continue
        path = writable(name)
        for role, other in taken.items():
            if path == other or (path.exists() and other.exists() and path.samefile(other)):
                raise ValueError(f"{option} {name} would overwrite {role}")
        taken[f"the file of {option}"] = path
