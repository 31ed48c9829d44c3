"""The two models whose evidences give a term's Bayes factor."""

from typing import NamedTuple

import numpy as np

from exactbayes.models.data.design import Design
from exactbayes.models.data.marginality import Indices


class TermTest(NamedTuple):
    """The columns, as indices into a design, of the two models that a Bayes factor compares.

    If `add_ones`, both models also have a column of ones.
    """

    larger: Indices
    smaller: Indices
    add_ones: bool

    @property
    def tested(self) -> np.ndarray:
        """The rows of the identity that pick the tested coefficients from the larger model's."""
        places = np.flatnonzero(~np.isin(self.larger, self.smaller)) + self.add_ones
        return 1.0 * (places[:, None] == np.arange(len(self.larger) + self.add_ones))


def term_test(design: Design, name: str, *, marginality: bool, keep_constant: bool) -> TermTest:
    """Return the models with and without a term, or without one column of a term.

    With `marginality` both lack the terms that contain it. With `keep_constant` both span a
    constant if the design does, even where the tested term is the one that supplies it.
    """
    term, tested = design.locate(name)
    higher = design.containing(term) if marginality else ()
    larger = np.setdiff1d(
        np.arange(len(design.columns)), [j for t in higher for j in design.terms[t]]
    )
    smaller = np.setdiff1d(larger, tested)
    if not keep_constant or design.constant is None:
        return TermTest(larger, smaller, False)
    if design.only_adds_constant(tested):
        raise ValueError(
            f"{name!r} adds only the constant, and the intercept has no Bayes factor under a prior "
            "that is flat or centred on the data: state a prior for each coefficient"
        )
    carriers = np.flatnonzero(design.constant)
    larger, smaller = (
        kept[kept != carriers[0]] if np.isin(carriers, kept).all() else kept
        for kept in (larger, smaller)
    )
    return TermTest(larger, smaller, True)
