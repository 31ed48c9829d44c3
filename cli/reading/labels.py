"""Read a column as labels, and refuse those that seem to be slips."""

import pandas as pd

from exactbayes.cli.reading.cells import as_text, describe_first
from exactbayes.cli.reading.numbers import is_number


def read_labels(cells: pd.Series) -> pd.Series:
    """Return the column as text, with accents and spaces written one way."""
    labels = as_text(cells)
    seen = labels.value_counts().index
    tidy = seen.str.normalize("NFC").str.replace("[\\s\u00a0]+", " ", regex=True)
    # Only in an answer can the case mean nothing: Aa and aa are two genotypes.
    if tidy.str.lower().isin(["yes", "no", "true", "false"]).all():
        tidy = pd.Index(tidy.to_series().groupby(tidy.str.lower()).transform("first"))
    return labels if tidy.equals(seen) else labels.map(dict(zip(seen, tidy, strict=True)))


def in_numeric_order(labels: pd.Series) -> pd.Series:
    """Order labels that are all numbers by value, 2 before 10, keeping each as it is spelt."""
    seen = labels.dropna().drop_duplicates().sort_values()
    values = pd.to_numeric(seen, errors="coerce")
    if seen.empty or values.isna().any():
        return labels
    return labels.astype(pd.CategoricalDtype(seen.iloc[values.argsort(kind="stable")]))


def refuse_two_spellings(labels: pd.Series) -> None:
    """Refuse labels that differ only in case, width, control codes, or quotes and stops."""
    seen = labels.value_counts().index.astype("str")
    visible = seen.str.replace(r"\x1b\[[\d;]*m|[\x00-\x1f]", "", regex=True)
    bare = visible.str.normalize("NFKC").str.casefold().str.strip(" .,;:\"'“”‘’")
    if bare.has_duplicates:
        repeat = bare.duplicated().argmax()
        rare, usual = seen[repeat], seen[bare == bare[repeat]][0]
        raise ValueError(
            f"{describe_first(labels[labels.astype('str') == rare])} beside {usual!r}: correct "
            f"that, or write C({labels.name}) in the formula if they are different labels"
        )


def refuse_unread_values(labels: pd.Series) -> None:
    """Refuse 12 kg, or dates in an unknown spelling, which would get a coefficient each."""
    given = labels.dropna().astype("str")
    seen = given.drop_duplicates()
    # Bands and doses, such as 20-29 and 5 mg, are few, and each has many rows.
    if len(seen) > max(4, len(given) / 3) and seen.str.match(r"\W*\d").all():
        strays_first = seen.sort_values(key=is_number, kind="stable")
        raise ValueError(
            f"{describe_first(strays_first)}, "
            "and does not read as numbers or dates in one spelling: correct that, see "
            f"--date-format, or write C({labels.name}) in the formula if they are labels"
        )
