"""What a result says to its reader, as one record that every medium shows alike."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from exactbayes.models.core import layout
from exactbayes.models.core.bayes_factors import by_scale, in_words, plain_number

ONE_TEST = "H1 against H0"  # the label of a test's one Bayes factor
ON_REQUEST = "These take further fits: ask with answer(bayes_factors=True), or --bayes-factors."
_IN_SENTENCE = 6  # Bayes factors, or estimates; a reader looks for more in the table
_INTERVAL = ["median", "lower", "upper"]  # what exp() keeps the meaning of, unlike a mean
_LEGENDS = {
    "predictions": "Latent is the mean response at a row, and observed is one new observation.",
}
_PRIOR_WORDS = " ~ ", " = "  # what marks a line of ``describe()`` as a prior


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Answer:
    """The question, the data, the Bayes factors, the estimates and the priors of one analysis.

    Attributes
    ----------
    question, analysis, prior
        What was asked, the method, such as "a Bayesian paired t-test", and its priors in words.
    data, samples
        Lines on the rows used; and ``n``, ``mean`` and ``sd`` by group, or the counts.
    bayes_factors
        ``bf10``, ``evidence`` in words, ``log_bf10``, ``log_bf10_at_0.5`` and the like for other
        multiples of the prior's scale, and ``depends_on_prior``. ``claim`` says what H1 is.
    on_request
        What is shown in their place, where there are none.
    estimates, prob
        As `Exact.summary` gives them, with intervals of mass `prob`.
    headline, finding
        What the `sentence` calls the estimates that it quotes, by row; and anything that it adds.
    ratio
        The name of exp(beta), such as "odds ratio", where it has one.
    notes, details
        What the reader should know; and further tables, dicts or numbers, by name.
    model, evidence
        The lines of ``describe()``, and the log evidence with its method and error.
    check, doubts, checks, check_notes
        One line on the numerical check; its reasons unless it agrees; its table, and its notes.
    """

    question: str = ""
    analysis: str = ""
    prior: str = ""
    data: Sequence[str] = ()
    samples: pd.DataFrame | None = None
    bayes_factors: pd.DataFrame | None = None
    on_request: str = ""
    estimates: pd.DataFrame | None = None
    prob: float = 0.95
    headline: Mapping[str, str] = field(default_factory=dict)
    finding: str = ""
    ratio: str | None = None
    notes: Sequence[str] = ()
    details: Mapping[str, Any] = field(default_factory=dict)
    model: Sequence[str] = ()
    evidence: str = ""
    check: str = ""
    doubts: Sequence[str] = ()
    checks: pd.DataFrame | None = None
    check_notes: Sequence[str] = ()

    @property
    def sentence(self) -> str:
        """The method, the result and the prior, to paste into a paper."""
        return " ".join(self._sentences())

    def text(self, width: int = 80, checks: bool = False) -> str:
        """Return the answer as plain text, with the table of the numerical check on request."""
        line, *table = self.check_sections(checks)
        return layout.as_text([*self._around(self.sections(), line), *table], width)

    def html(self, figures: Mapping[str, bytes] = {}, folded: Mapping[str, bytes] = {}) -> str:
        """Return the answer as a piece of a web page, with the check's table folded away.

        `figures` and `folded` are PNG images by caption, to show and to fold away with the table.
        """
        *results, model = self.sections()
        line, *table = self.check_sections(True)
        shown = [*results, *((caption, [image]) for caption, image in figures.items()), model]
        hidden = [*table, *((caption, [image]) for caption, image in folded.items())]
        return layout.as_html(self._around(shown, line), hidden)

    def sections(self) -> list[layout.Section]:
        """Return everything but the check, in the order of reading."""
        intervals = f"with {100 * self.prob:g}% credible intervals"
        details = {key: x for key, x in self.details.items() if not isinstance(x, float | str)}
        numbers = {layout.title(key): x for key, x in self.details.items() if key not in details}
        if (ratios := self._ratios()) is not None:
            ratios = ratios.rename(lambda label: label[len("beta[") : -1])
        return [
            (self.question, self._sentences()),
            ("", self.notes),
            ("Data", [*self.data, self.samples]),
            ("Bayes factors", [self.bayes_factors, *self._reading()]),
            (f"Estimates, {intervals}", [self.estimates, numbers]),
            (f"{layout.title(self.ratio or '')}s, {intervals}", [ratios]),
            *((layout.title(key), [x, _LEGENDS.get(key)]) for key, x in details.items()),
            ("Model and priors" if self.model else "Evidence", [*self.model, self.evidence]),
        ]

    def check_sections(self, table: bool) -> list[layout.Section]:
        """Return the line on the numerical check with any doubts, and on request its table."""
        line: layout.Section = "", [self.check, *(f"- {doubt}" for doubt in self.doubts)]
        if not table or self.checks is None:
            return [line]
        return [line, ("The arithmetic check, row by row", [self.checks, *self.check_notes])]

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def _around(self, sections: list[layout.Section], line: layout.Section) -> list[layout.Section]:
        """Add the check's line last, or if it fails, before the numbers that it puts in doubt."""
        return [line, *sections] if self.doubts else [*sections, line]

    @property
    def _is_one_test(self) -> bool:
        return self.bayes_factors is not None and list(self.bayes_factors.index) == [ONE_TEST]

    def _reading(self) -> list[str]:
        """Say how to read the Bayes factors."""
        if self.bayes_factors is None:
            return [self.on_request]
        if not self._is_one_test:
            left_out = self.bayes_factors.get("left_out_of_both_models", {})
            return [
                "BF10 is how many times as probable the data are with the effect as without.",
                *(f"{k} is tested with {listed(x)} left out." for k, x in left_out.items() if x),
            ]
        log_bf10 = self.bayes_factors["log_bf10"].iloc[0]
        better, worse = ("H1", "H0") if log_bf10 >= 0 else ("H0", "H1")
        times = plain_number(abs(log_bf10))
        return [f"The data are {times} times as probable under {better} as under {worse}."]

    def _sentences(self) -> list[str]:
        if not self.analysis:
            return []
        parts = f"We used {self.analysis}", self._weighed(), self.finding, self._estimated()
        return [f"{part}." for part in (*parts, self.prior) if part]

    def _weighed(self) -> str:
        if self.bayes_factors is None:
            return ""
        phrases, scales = [], set[float]()
        for term, row in self.bayes_factors.head(_IN_SENTENCE).iterrows():
            values, number = by_scale(row), f"BF10 = {plain_number(row['log_bf10'])}"
            scales.update(values.index)
            span = f", range {plain_number(values.min())} to {plain_number(values.max())}"
            weight = in_words(row["log_bf10"]).replace(" ", " evidence ")
            weight = "no evidence for or against" if weight == "none" else weight
            claim = row.get("claim", f"an effect of {term}")
            phrases.append(f"{weight} {claim} ({number}{span * (len(values) > 1)})")
        text = f"The data give {listed(phrases, len(self.bayes_factors))}"
        if len(scales) == 1:
            return text
        moved = list(self.bayes_factors.index[self.bayes_factors["depends_on_prior"]])
        which = f" on {listed(moved)}" * (not self._is_one_test)
        return (
            f"{text}. {'Ranges are' if phrases[1:] else 'The range is'} over priors "
            f"{min(scales):g} to {max(scales):g} times as wide, which "
            + (f"change the conclusion{which}" if moved else "all give the same conclusion")
        )

    def _estimated(self) -> str:
        table, phrases = self.estimates if self.ratio is None else self._ratios(), list[str]()
        if table is None:
            return ""
        for label in table.index[table.index.isin(list(self.headline))][:_IN_SENTENCE]:
            name = self.headline[label]
            median, lower, upper = layout.numbers(table.loc[label, _INTERVAL], digits=2)
            interval = f"{100 * self.prob:g}% credible interval " * (not phrases)
            phrases.append(
                f"of {name} {'is ' * (not phrases)}{median} ({interval}{lower} to {upper})"
            )
        return f"The posterior median {listed(phrases, len(self.headline))}" if phrases else ""

    def _ratios(self) -> pd.DataFrame | None:
        """Return exp(beta) for the coefficients of the headline; an intercept's is no ratio."""
        if self.ratio is None or self.estimates is None:
            return None
        with np.errstate(over="ignore"):
            return np.exp(self.estimates.filter(list(self.headline), axis=0)[_INTERVAL])


def listed(phrases: Iterable[Any], total: int | None = None) -> str:
    """Join the first few phrases as prose does, and count the rest of `total`."""
    given = list(map(str, phrases))
    shown = given[:_IN_SENTENCE]
    rest = (total or len(given)) - len(shown)
    *first, last = [*shown, f"{rest} more"] if rest else shown or [""]
    return f"{', '.join(first)} and {last}" if first else last


def rows_used(used: int, dropped: int) -> str:
    """Count the rows."""
    return f"{used} rows used" + f", {dropped} dropped for missing values" * bool(dropped)


def describe_samples(names: Iterable[str], samples: Iterable[Any]) -> pd.DataFrame:
    """Tabulate each sample's size, mean and sd."""
    rows = []
    for sample in samples:
        unit = 2.0 ** np.frexp(np.abs(sample).max() / 2)[1]  # in which no square overflows
        scaled = pd.Series(sample / unit)
        rows.append([sample.size, unit * scaled.mean(), unit * scaled.std()])
    return pd.DataFrame(rows, list(names), ["n", "mean", "sd"])


def priors_in(description: str) -> str:
    """Return the priors among the lines of ``describe()``, which follow the likelihood."""
    statements = description.replace("\n  ", ", ").splitlines()  # an indented line continues one
    lines = [line for line in statements if any(words in line for words in _PRIOR_WORDS)]
    shown, rest = lines[1 : _IN_SENTENCE + 1], lines[_IN_SENTENCE + 1 :]
    return f"Priors: {'; '.join(shown)}" * bool(shown) + f"; and {len(rest)} more" * bool(rest)
