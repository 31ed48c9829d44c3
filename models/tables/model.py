"""The test of independence in a contingency table."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import as_number, check_known, snap_to_whole
from exactbayes.models.core.protocol import SamplingForm
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array
from exactbayes.models.point_null.hypothesis_test import HypothesisTest
from exactbayes.models.point_null.source import Roles, Source, factorize, name_of, without_gaps
from exactbayes.models.tables.counts import as_counts, as_table_of_counts, check_margins
from exactbayes.models.tables.exact.result import ContingencyExact
from exactbayes.models.tables.settings import Table

if TYPE_CHECKING:
    import pymc as pm

_PLANS = {
    "none": "independent Poisson counts, with nothing fixed",
    "total": "one multinomial sample, with the total fixed",
    "rows": "a multinomial sample in each row, with the row totals fixed",
    "columns": "a multinomial sample in each column, with the column totals fixed",
    "both": "a multinomial sample, given both margins",
}
_MOST_CONCENTRATED = 1e9  # a prior worth more observations is H0 itself


@dataclass(frozen=True, eq=False, repr=False)
class TableTest(HypothesisTest):
    """What the tests of tables share. `counts` is a frame, with the labels that it came with."""

    is_discrete: ClassVar[bool] = True

    counts: pd.DataFrame = field(init=False)
    fixed: str = field(init=False)
    _expected_total: float = field(init=False)
    _cells: NDArray[np.intp] | None = field(default=None, init=False)  # each observation's

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(_expected_total=self.counts.to_numpy().sum())

    def to_pymc(self) -> pm.Model:
        """Return the model in which the Bernoulli variable `is_null` chooses the hypothesis."""
        from exactbayes.models.tables.sampled.pymc_model import textbook_model

        return textbook_model(self._table)

    def hypotheses(self) -> tuple[pm.Model, pm.Model]:
        """Return PyMC models of H0 and H1, whose evidences have the Bayes factor as their ratio."""
        from exactbayes.models.tables.sampled.pymc_model import textbook_model

        return textbook_model(self._table, True), textbook_model(self._table, False)

    def sampling_form(self, is_null: bool | None = None) -> SamplingForm:
        """Return the form that drives the samplers, by default of both hypotheses."""
        from exactbayes.models.tables.sampled.sampling_form import sampling_form

        return sampling_form(self._table, is_null)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The counts: one line for each fixed row or column, or else all cells in one."""
        return {"counts": self._table.observed}

    @property
    def sample_space(self) -> str:
        """What `observed` is an outcome of."""
        y = self.counts.to_numpy().astype(int)
        rows, columns = (
            f"{name} {y.sum(axis).tolist()}" for name, axis in [("rows", 1), ("columns", 0)]
        )
        given = {"none": "any total", "total": f"total {y.sum()}", "rows": rows, "columns": columns}
        return f"tables of shape {y.shape} with {given.get(self.fixed, f'{rows} and {columns}')}"

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of other counts, laid out as `observed` is."""
        y = as_counts("counts", observed["counts"]).reshape(self._table.counts.shape)
        return self._with(counts=self._labelled(y.T if self.fixed == "columns" else y), _cells=None)

    @property
    def slab_scale(self) -> float:
        """One over the mean shape of the prior under H1, and so 1 if that is uniform."""
        return float(1 / np.mean(self._shapes))

    @property
    def _default_scales(self) -> Array:
        return self.slab_scale * np.geomspace(0.01, np.min(self._shapes), 31)

    @property
    @abstractmethod
    def _shapes(self) -> float | tuple[float, ...]:
        """Each cell's shape in the prior under H1: one number, or one for each column."""

    @property
    def _table(self) -> Table:
        axes = [("row", self.counts.index), ("column", self.counts.columns)]
        counts, fixed = self.counts.to_numpy(), self.fixed
        if fixed == "columns":
            axes, counts, fixed = axes[::-1], counts.T, "rows"
        coords = {dim: list(map(str, levels)) for dim, levels in axes}
        prior = self._shapes, self._expected_total, self.prior_null
        return Table(counts, coords, fixed, *prior, side=0, with_risk_difference=False)

    @property
    def _n_ordered(self) -> int | None:
        return None if self._cells is None else self._cells.size

    def _first(self, n: int) -> Self:
        cells = np.bincount(np.asarray(self._cells)[:n], minlength=self.counts.size)
        check_margins(counts := self._labelled(cells.reshape(self.counts.shape)))
        return self._with(counts=counts, _expected_total=n, _cells=None)

    def _labelled(self, y: NDArray) -> pd.DataFrame:
        return pd.DataFrame(y, self.counts.index, self.counts.columns, dtype=float)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        changed._set(**changes)
        return changed


@dataclass(frozen=True, eq=False, repr=False)
class ContingencyTest(TableTest):
    """H0: rows and columns are independent. H1: they are not (Gunel and Dickey 1974).

    `from_formula` takes ``"~ rows + columns"``, or ``"n ~ rows + columns"`` if each line of the
    data stands for n observations. ``"y ~ group"`` puts the groups in the rows.

    Attributes
    ----------
    counts
        (n_rows, n_columns), as an array or a labelled frame.
    fixed
        The totals that the design fixed: ``"none"``, ``"total"``, ``"rows"``, ``"columns"`` or,
        for a 2 × 2 table, ``"both"``.
    concentration
        Each cell's shape in the Dirichlet prior under H1, at least 1, which is uniform.
    """

    counts: Any = field()
    fixed: str = "total"
    concentration: float = 1.0

    def __post_init__(self) -> None:
        check_known("fixed", self.fixed, _PLANS)
        self._set(counts=as_table_of_counts(self.counts))
        self._set(concentration=as_shape("concentration", self.concentration))
        check_margins(self.counts)
        if self.fixed == "both" and self.counts.shape != (2, 2):
            raise ValueError(f"fixed='both' is for a 2 × 2 table, not {self.counts.shape}")
        if self.alternative != "two-sided":
            raise ValueError("a test of independence is two-sided: see TwoProportionTest")
        names = name_of(self.counts.index, "rows"), name_of(self.counts.columns, "columns")
        self._came_from(Source(names))
        super().__post_init__()

    @classmethod
    def from_roles(cls, roles: Roles, **options: Any) -> Self:
        """Cross two terms, with any response as their counts, or one term and the response."""
        if len(roles.terms) == 2:
            return cls.from_columns(roles.terms[0], roles.terms[1], roles.response, **options)
        y, group = roles.columns(2, '"~ rows + columns" or "n ~ rows + columns"')
        return cls.from_columns(group, y, **options)

    @classmethod
    def from_columns(
        cls, rows: ArrayLike, columns: ArrayLike, counts: ArrayLike | None = None, **options: Any
    ) -> Self:
        """Cross two (n,) columns of labels, in which each line occurs once or `counts` times."""
        given = {"rows": rows, "columns": columns} | ({} if counts is None else {"counts": counts})
        (rows, columns, *rest), n_dropped = without_gaps(options.get("missing", "raise"), **given)
        (i, index), (j, header) = factorize("rows", rows), factorize("columns", columns)
        cells, weights = i * len(header) + j, as_counts("counts", rest[0]) if rest else None
        table = np.bincount(cells, weights, len(index) * len(header)).reshape(len(index), -1)
        test = cls(pd.DataFrame(table, index, header), **options)
        source = test.source._replace(n_used=len(cells), n_dropped=n_dropped)
        test._set(_cells=None if rest else cells, source=source)
        return test

    @property
    def effect(self) -> str:
        """What is tested, in words."""
        return f"the association of {' and '.join(self.source.names)}"

    def descriptives(self) -> pd.DataFrame:
        """Return the table of counts."""
        return self.counts.astype(np.int64)

    @with_model
    def exact(self) -> ContingencyExact:
        """Return the Bayes factor and the posterior, without sampling."""
        return ContingencyExact.of(self._table)

    def describe(self) -> str:
        """State the model and the hypotheses in words, one statement a line."""
        (n_rows, n_columns), table = self.counts.shape, self._table
        (within, of), total, a = table.coords, table.counts.sum(), table.concentration
        cells = f"each {within}'s" if table.fixed == "rows" else "the cells'"
        margins = {"column": n_rows * (a - 1) + 1, "row": n_columns * (a - 1) + 1}
        priors = [
            f"{axis} probabilities ~ Dirichlet({shape:g})"
            for axis, shape in margins.items()
            if self.fixed != f"{axis}s"
        ]
        lines = [
            f"a {n_rows} × {n_columns} table of {total:.0f} observations: {_PLANS[self.fixed]}",
            *self._state(
                f"independence, {' and '.join(priors)}", f"{cells} probabilities ~ Dirichlet({a:g})"
            ),
            f"share[{within}, {of}] is the probability of the {of} within the {within}",
        ]
        if self.fixed == "none":
            lines.append(
                f"the expected total is gamma, with mean {self._expected_total:.0f} under H1"
            )
        if self.counts.shape == (2, 2):
            (first, second), outcome = self.counts.index, self.counts.columns[1]
            lines.append(
                f"the odds ratio is of column {outcome}, in row {second} against row {first}"
            )
        return "\n".join(lines)

    @property
    def _shapes(self) -> float:
        return self.concentration

    def _with_scale(self, scale: float) -> Self:
        return self._with(concentration=as_shape("1 / scale", 1 / scale))


def as_shape(name: str, value: Any) -> float:
    """Return a shape of the prior under H1. Below 1, that under H0 may be improper."""
    shape = float(snap_to_whole(as_number(name, value)))
    if not 1 <= shape <= _MOST_CONCENTRATED:
        raise ValueError(f"{name} must be from 1 to {_MOST_CONCENTRATED:g}, not {value}")
    return shape
