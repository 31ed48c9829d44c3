"""The object that ``--json`` prints."""

from __future__ import annotations

import math
from argparse import Namespace
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from exactbayes.cli.options import Analysis

if TYPE_CHECKING:
    from exactbayes.inference import Validation
    from exactbayes.models import Answer

_ANSWER_KEYS = (
    "question sentence notes data samples bayes_factors estimates prob details model evidence "
    "check doubts"
)


def document(args: Namespace, analysis: Analysis, answer: Answer) -> dict[str, Any]:
    """Return the exact result as JSON values."""
    exact, table = analysis.exact, analysis.table
    found = _pick(exact, "log_evidence method error arbitrary_constant")
    found |= {"prob": args.prob, "summary": exact.summary(args.prob)}
    parts = {
        "command": args.command,
        "answer": _pick(answer, _ANSWER_KEYS),
        "model": analysis.model.describe().splitlines(),
        "data": table and {"rows": table.n_used, "dropped": table.n_dropped, "notes": table.notes},
        "exact": {**found, **analysis.restated, **analysis.results},
        "validation": None,
    }
    return plain(parts)


def samplers(validation: Validation | None, skipped: str, answer: Answer) -> dict[str, Any]:
    """Return what the samplers found, or why they were skipped, as JSON values."""
    found = {"answer": _pick(answer, _ANSWER_KEYS)}
    if validation is None:
        return plain(found | {"samplers_skipped": skipped})
    check, evidence = _pick(validation, "seed threshold reasons notes power"), validation.evidence
    check["evidence"] = evidence and _pick(evidence, "log_evidence standard_error reliable")
    check["table"] = validation.table.reset_index()
    return plain(found | {"verdict": validation.verdict, "validation": check})


def _pick(record: Any, names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names.split()}


def plain(value: Any) -> Any:
    """Convert to JSON values. JSON has no infinity and no NaN, so both become null.

    A frame with labelled rows becomes an object by label, and any other a list of rows.
    """
    if isinstance(value, pd.DataFrame):
        if value.index.inferred_type in ("string", "empty"):
            return plain(value.to_dict("index"))
        return plain(value.reset_index(drop=value.index.name is None).to_dict("records"))
    if isinstance(value, Mapping | pd.Series):
        return {str(key): plain(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [plain(entry) for entry in value]
    if isinstance(value, np.generic | np.ndarray):
        return plain(value.tolist())
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)
