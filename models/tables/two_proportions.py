"""The test of two proportions, or A/B test."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_count
from exactbayes.models.core.result import with_model
from exactbayes.models.point_null.proportion import (
    ProportionTest,
    as_beta_shapes,
    describe_counts,
    read_successes,
)
from exactbayes.models.point_null.source import Roles, Source, two_groups, without_gaps
from exactbayes.models.tables.counts import as_table_of_counts
from exactbayes.models.tables.exact.result import TwoProportionExact
from exactbayes.models.tables.model import TableTest, as_shape
from exactbayes.models.tables.settings import Table

_SIDES = {"less": -1, "two-sided": 0, "greater": 1}


@dataclass(frozen=True, eq=False, repr=False)
class TwoProportionTest(TableTest):
    """Two binomial samples. H0: one rate. H1: two, each Beta(*slab).

    It is the test of a 2 × 2 table with fixed rows. Every contrast is of B against A, so
    ``alternative="greater"`` says that B's rate is the higher.

    `from_formula` takes ``"y ~ group"``, with `y` and `success` as for `ProportionTest`, and the
    first group as A; or ``"~ a + b"``, for a column each.
    """

    successes_a: int
    trials_a: int
    successes_b: int
    trials_b: int
    slab: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        rows = []
        for group in "ab":
            successes = as_count(f"successes_{group}", vars(self)[f"successes_{group}"], minimum=0)
            trials = as_count(f"trials_{group}", vars(self)[f"trials_{group}"])
            if successes > trials:
                raise ValueError(
                    f"successes_{group} ({successes}) must not exceed trials_{group} ({trials})"
                )
            rows.append([trials - successes, successes])
        counts = pd.DataFrame(rows, ["A", "B"], ["failure", "success"])
        slab = as_beta_shapes(self.slab, as_shape)
        self._set(counts=as_table_of_counts(counts), fixed="rows", slab=slab)
        self._came_from(Source(("A", "B")))
        super().__post_init__()

    @classmethod
    def from_roles(cls, roles: Roles, success: Any = None, **options: Any) -> Self:
        """Test a response in two groups, or two columns."""
        y, group = roles.columns(2, '"outcome ~ group", or two columns')
        if roles.response is None:  # stacked, so that one label is the success in both
            names = pd.Categorical.from_codes(np.repeat([0, 1], len(y)), [y.name, group.name])
            y = pd.concat([y, group])
            group = pd.Series(names, y.index, name="column")
        (y, group), n_dropped = without_gaps(options.get("missing", "raise"), y=y, group=group)
        (codes, names), (response, counted) = two_groups(group), read_successes(y, success)
        if response.counted:
            k, n = np.bincount(codes, response.successes), np.bincount(codes, response.trials)
            test = cls(k[0], n[0], k[1], n[1], **options)
        else:
            a, b = response.successes[codes == 0], response.successes[codes == 1]
            test = cls.from_outcomes(a, b, **options)
        return test._with(source=Source(names, counted, len(y), n_dropped))

    @classmethod
    def from_outcomes(cls, a: ArrayLike, b: ArrayLike, **options: Any) -> Self:
        """Test two sequences of zeros and ones. For the curve by n they grow side by side."""
        missing = options.get("missing", "raise")
        parts = [ProportionTest.from_outcomes(each, missing=missing) for each in (a, b)]
        first, second = (np.asarray(part.outcomes, int) for part in parts)
        rows = first.size + second.size, sum(part.source.n_dropped for part in parts)
        source = Source.of({"A": a, "B": b}, *rows)
        if source.response:
            source = source._replace(response=f"of successes in {source.response}")
        test = cls(first.sum(), first.size, second.sum(), second.size, source=source, **options)
        progress = np.concatenate([(np.arange(x.size) + 0.5) / x.size for x in (first, second)])
        test._set(_cells=np.r_[first, 2 + second][np.argsort(progress, kind="stable")])
        return test

    @property
    def effect(self) -> str:
        """What is tested, in words, with the direction of the difference."""
        (a, b), response = self.source[:2]
        return f"the difference in the proportion {response or 'of successes'}, {b} minus {a}"

    def descriptives(self) -> pd.DataFrame:
        """Tabulate the trials, the successes and their proportion in A, then in B."""
        counts = self.counts.to_numpy()
        return describe_counts(self.source.names, counts[:, 1], counts.sum(axis=1))

    @with_model
    def exact(self) -> TwoProportionExact:
        """Return the Bayes factor and the posterior, without sampling."""
        return TwoProportionExact.of(self._table)

    def describe(self) -> str:
        """State the model and the hypotheses in words, one statement a line."""
        (b, a), side = self._table.concentration, self._table.side  # as both sides receive them
        order = ["", ", with B's the higher", ", with B's the lower"]
        data = (
            f"A has {self.successes_a} successes in {self.trials_a} trials, "
            f"and B {self.successes_b} in {self.trials_b}; every contrast is of B against A"
        )
        null = f"one rate ~ Beta({2 * a - 1:g}, {2 * b - 1:g})"
        alternative = f"two rates, each ~ Beta({a:g}, {b:g}){order[side]}"
        return "\n".join([data, *self._state(null, alternative)])

    @property
    def _shapes(self) -> tuple[float, ...]:
        return self.slab[::-1]

    @property
    def _table(self) -> Table:
        return super()._table._replace(side=_SIDES[self.alternative], with_risk_difference=True)

    def _with_scale(self, scale: float) -> Self:
        shapes = np.multiply(self.slab, self.slab_scale / scale)
        return self._with(slab=as_beta_shapes(shapes, as_shape))

    def _with(self, **changes: Any) -> Self:
        y = changes.get("counts", self.counts).to_numpy().astype(int).tolist()
        sizes = {"trials_a": sum(y[0]), "trials_b": sum(y[1])}
        return super()._with(successes_a=y[0][1], successes_b=y[1][1], **sizes, **changes)
