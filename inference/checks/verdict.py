"""The outcome of a check: its table, its verdict, and how they print."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.inference.checks.z_scores import Row
from exactbayes.models.core.answer import Answer
from exactbayes.models.core.layout import MAX_ROWS
from exactbayes.models.core.result import Exact

if TYPE_CHECKING:
    import xarray as xr

    from exactbayes.inference.marginal_likelihood import Evidence

# The promise is at most 1%. Effective sizes are estimates and rare events are discrete, so the
# nominal rate, which is shared out among the rows, has to be lower.
FALSE_ALARM_RATE = 0.002
POWER = 0.9  # the chance of being caught that the stated smallest error has
_OUTCOMES = {
    "agrees": "simulation reproduces this posterior",
    "disagrees": "simulation does NOT reproduce this posterior, so do not rely on it",
    "inconclusive": "simulation was too noisy to confirm this posterior or to refute it",
}
_MAX_ROWS_PRINTED = 48  # about a screenful
_MAX_NAMED = 5  # reasons in a verdict
_Z = 'z is about the difference in standard errors, and less where a row is the "worst" of many'
_ALGEBRA = "algebra: drawn from a conditional distribution after sampling, not moved by a sampler"

type Rows = dict[tuple[str, str], Row]


class Findings(NamedTuple):
    """What part of a check has found; the fields are the arguments of `Validation.judge`."""

    rows: Rows
    problems: Sequence[str] = ()
    untrusted: Sequence[tuple[str, str]] = ()
    unlisted_tests: int = 0
    notes: Sequence[str] = ()

    @classmethod
    def join(cls, parts: Iterable[Findings]) -> Findings:
        """Put parts together."""
        rows, problems, untrusted, unlisted, notes = zip(cls({}), *parts, strict=True)
        merged = {key: row for each in rows for key, row in each.items()}
        problems, untrusted, notes = (tuple(chain(*each)) for each in (problems, untrusted, notes))
        return cls(merged, problems, untrusted, sum(unlisted), notes)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation:
    """Estimates held against exact or claimed values.

    Attributes
    ----------
    verdict
        ``"agrees"``, ``"disagrees"``, or ``"inconclusive"`` when the run is too noisy to tell.
    table
        Indexed by quantity and statistic, with ``exact``, ``estimate``, ``error`` and ``z``.
        That of `validate` has ``source`` too: what produced the estimate.
    threshold
        A row disagrees when its z is farther from zero than this.
    reasons
        What disagrees, or why the run is inconclusive.
    notes
        What was left unchecked, and why.
    power
        The smallest errors that the check would have caught, in words; see also `detectable`.
    exact, idata, evidence
        The reference, the draws and the evidence estimate, where the check used them.
    seed
        Repeats a run of `validate`; drawn afresh if none was given, and None after a generator.
    """

    verdict: Literal["agrees", "disagrees", "inconclusive"]
    table: pd.DataFrame
    threshold: float
    reasons: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    exact: Exact | None = None
    idata: xr.DataTree | None = None
    evidence: Evidence | None = None
    seed: int | None = None
    power: str | None = None

    @property
    def detectable(self) -> pd.Series:
        """By row, the error that would be caught about nine times in ten, in the row's units."""
        return _detectable(self.table, self.threshold)

    @classmethod
    def judge(
        cls,
        rows: Rows,
        problems: Iterable[str] = (),
        *,
        untrusted: Iterable[tuple[str, str]] = (),
        unlisted_tests: int = 0,
        notes: Iterable[str] = (),
        power: str | None = None,
        **fields: Any,
    ) -> Self:
        """Reach the verdict on `rows`.

        `problems` rule out agreement, and `untrusted` rows cannot disagree. `unlisted_tests` were
        made but are not among the rows; they count towards the threshold. `power` is by default
        worked out from the errors of the rows that are trusted.
        """
        threshold = float(-special.ndtri(FALSE_ALARM_RATE / 2 / (len(rows) + unlisted_tests)))
        excluded = set(untrusted)
        off = [key for key, row in rows.items() if abs(row.z) > threshold and key not in excluded]
        off.sort(key=lambda key: -abs(rows[key].z))
        undefined = [f"{' '.join(key)} is not a number" for key in rows if np.isnan(rows[key].z)]
        doubts = [*problems, *undefined]
        reasons = [_describe_miss(key, rows[key]) for key in off] or doubts
        index = pd.MultiIndex.from_tuples(list(rows), names=["quantity", "statistic"])
        table = pd.DataFrame(list(rows.values()), index=index, columns=list(Row._fields))
        table = table.astype(dict.fromkeys(Row._fields[:-1], float))
        table = table if any(table["source"]) else table.drop(columns="source")
        trusted = table.loc[[key not in excluded for key in rows]]
        return cls(
            verdict="disagrees" if off else "inconclusive" if reasons else "agrees",
            table=table,
            threshold=threshold,
            reasons=tuple(reasons[:_MAX_NAMED]),
            notes=(*notes, *(doubts[:_MAX_NAMED] if off else ())),
            power=power or _describe_power(trusted, threshold),
            **fields,
        )

    def formatted(self, max_rows: int = _MAX_ROWS_PRINTED) -> pd.DataFrame:
        """Return the table as text. A long one keeps evidences, densities and its worst rows."""
        priority = self.table["z"].abs().to_numpy(copy=True)
        whole = self.table.index.get_level_values("statistic").str.contains("SMC|log density")
        priority[whole] = np.inf
        shown = self.table.iloc[np.sort(np.argsort(-priority, kind="stable")[:max_rows])]
        cells = [
            [
                *_to_precision(row.exact, row.estimate, row.error),
                f"{row.error:.2g}",
                f"{row.z:z.1f}",
            ]
            for row in shown.itertuples()
        ]
        text = pd.DataFrame(cells, index=shown.index, columns=shown.columns[:4])
        return text.join(shown.iloc[:, 4:])

    def conclusion(self, n_shown: int = _MAX_ROWS_PRINTED) -> list[str]:
        """Return the verdict, its reasons, its power and its notes, a line each."""
        worst = self.table["z"].abs().max()
        verdict = f"verdict: {self.verdict} (largest |z| {worst:.1f}, limit {self.threshold:.1f})"
        return [verdict, *(f"- {reason}" for reason in self.reasons), *self._remarks(n_shown)]

    def answer(self, prob: float = 0.95, bayes_factors: Any = None) -> Answer:
        """Return `Exact.answer`, with this check in a line and its table on request."""
        return self.added_to((self.exact or Exact()).answer(prob, bayes_factors))

    def added_to(self, answer: Answer, max_rows: int = MAX_ROWS) -> Answer:
        """Return an answer with this check. The line speaks of arithmetic, never of hypotheses."""
        size = f"{len(self.table)} numbers" + f", seed {self.seed}" * (self.seed is not None)
        notes = [f"{_Z}; the limit is {self.threshold:.1f}", *self._remarks(max_rows)]
        return replace(
            answer,
            check=f"Arithmetic check: {_OUTCOMES[self.verdict]} ({size}).",
            doubts=self.reasons,
            checks=self.formatted(max_rows),
            check_notes=notes,
        )

    def __repr__(self) -> str:
        answer = self._printed()
        return answer.text() if answer.question else answer.text(sys.maxsize, checks=True)

    def _repr_html_(self) -> str:
        return self._printed().html()

    def _printed(self) -> Answer:
        """Return a family's answer with this check; of a user's own claim, the verdict alone."""
        if self.exact and type(self.exact) is not Exact and self.exact._printed.question:
            return self.added_to(self.exact._printed)
        return replace(self.added_to(Answer(), _MAX_ROWS_PRINTED), check=self.conclusion()[0])

    def _remarks(self, n_shown: int) -> list[str]:
        is_algebra = "algebra" in set(self.table.get("source", ()))
        notes = [f"note: {note}" for note in (*[_ALGEBRA] * is_algebra, *self.notes)]
        if len(self.table) > n_shown:
            notes.append(f"note: {n_shown} of {len(self.table)} rows are shown")
        return [f"power: {self.power}"] * bool(self.power) + notes


def under(quantity: str, rows: Mapping[str, Row]) -> Rows:
    """File rows keyed by statistic under one quantity."""
    return {(quantity, statistic): row for statistic, row in rows.items()}


def _detectable(table: pd.DataFrame, threshold: float) -> pd.Series:
    return ((threshold + special.ndtri(POWER)) * table["error"]).rename("detectable")


def _describe_power(table: pd.DataFrame, threshold: float) -> str | None:
    """State, for each kind of statistic, what its least precise row would have caught."""
    exact, sizes = table["exact"].to_dict(), dict[str, float]()
    for (quantity, statistic), size in _detectable(table, threshold).to_dict().items():
        sd = exact.get((quantity, statistic.replace("mean", "sd")))
        if (variance := exact.get((quantity, "score variance"))) is not None:
            sd = np.sqrt(variance)
        if quantity.startswith("ranks of "):  # far weaker than the exact comparison beside them
            continue
        if statistic in ("mean", "score mean") and sd is not None:
            kind, size = "{:.2g} sd in a mean", size / sd if sd else 0.0
        elif statistic in ("sd", "score sd"):
            kind, size = "{:.1%} in an sd", size / sd if sd else 0.0
        elif statistic == "score variance":
            kind, size = "{:.1%} in an sd", size / variance / 2 if variance else 0.0
        elif statistic in ("mean", "variance", "probability", "coverage", "correlation"):
            kind = "{:.2g} in a " + statistic
        elif statistic == "log density":
            kind = "{:.1g} in a log density"
        elif statistic == "SMC":
            kind = "{:.2g} in the " + quantity
        else:
            continue
        sizes[kind] = max(size, sizes.get(kind, 0.0))
    errors = ", ".join(kind.format(size) for kind, size in sizes.items())
    return f"would catch, with probability {POWER:g}, an error of {errors}" if sizes else None


def _describe_miss(key: tuple[str, str], row: Row) -> str:
    exact, estimate = _to_precision(row.exact, row.estimate, row.error)
    return (
        f"{key[0]}, {key[1]}: estimated {estimate} against {exact}, "
        f"off by {row.estimate - row.exact:+.3g} (z = {row.z:.1f})"
    )


def _to_precision(exact: float, estimate: float, error: float) -> list[str]:
    """Write both numbers down to the second digit of the error."""
    largest = max(abs(exact), abs(estimate), error)
    if not (error > 0 and np.isfinite(largest)):
        return [f"{exact:.6g}", f"{estimate:.6g}"]
    last_place, first_place = np.floor(np.log10([error, largest])).astype(int) - [1, 0]
    if -5 < first_place < 9:
        style = f"z.{np.clip(-last_place, 0, 10)}f"
    else:
        style = f".{min(first_place - last_place, 12)}e"
    return [format(exact, style), format(estimate, style)]
