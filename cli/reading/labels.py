"""Read a column as labels, and refuse one that seems to be spelt in two ways."""

import pandas as pd

from exactbayes.cli.reading.cells import as_text, describe_first


def read_labels(cells: pd.Series) -> pd.Series:
    """Return the column as text, with accents and spaces written one way."""
    labels = as_text(cells)
    seen = labels.value_counts().index
    tidy = seen.str.normalize("NFC").str.replace("[\\s\u00a0]+", " ", regex=True)
    # Only in an answer can the case mean nothing: Aa and aa are two genotypes.
    if tidy.str.lower().isin(["yes", "no", "true", "false"]).all():
        tidy = pd.Index(tidy.to_series().groupby(tidy.str.lower()).transform("first"))
    return labels if tidy.equals(seen) else labels.map(dict(zip(seen, tidy, strict=True)))


def refuse_two_spellings(labels: pd.Series) -> None:
    """Refuse labels that differ only in case, in width, or in quotes and stops around them."""
    seen = labels.value_counts().index.astype("str")
    bare = seen.str.normalize("NFKC").str.casefold().str.strip(" .,;:\"'“”‘’")
    if bare.has_duplicates:
        repeat = bare.duplicated().argmax()
        rare, usual = seen[repeat], seen[bare == bare[repeat]][0]
        raise ValueError(
            f"{describe_first(labels[labels.astype('str') == rare])} beside {usual!r}: correct "
            f"that, or write C({labels.name}) in the formula if they are different labels"
        )
