"""The test of a binomial proportion."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import (
    as_count,
    as_probability,
    as_vector,
    index_of,
    name_rows,
    snap_to_whole,
)
from exactbayes.models.core.types import Array
from exactbayes.models.data.labelled import by_name
from exactbayes.models.logistic.response import Response, read_response
from exactbayes.models.point_null.exact.conjugate import BetaIntegrals
from exactbayes.models.point_null.model import PointNullTest
from exactbayes.models.point_null.settings import BetaSlab, as_slab_shape
from exactbayes.models.point_null.source import Roles, Source, name_of, without_gaps

if TYPE_CHECKING:
    from exactbayes.models.point_null.sampled.likelihood import Likelihood


_MOST_TRIALS = 10**15  # whole numbers are exact in floating point up to about here


@dataclass(frozen=True, eq=False, repr=False)
class ProportionTest(PointNullTest):
    """successes ~ Binomial(trials, p). H0: p = null. H1: p ~ Beta(*slab).

    See `PointNullTest` for the options that all tests share. `from_formula` takes ``"y ~ 1"`` for
    a column of two labels, of which `success` is counted (by default yes, 1, or the second), or
    ``"cbind(successes, failures) ~ 1"``.

    Attributes
    ----------
    outcomes
        The (trials,) zeros and ones in order, which `from_outcomes` keeps for the curve by n.
    """

    parameter: ClassVar[str] = "p"
    is_discrete: ClassVar[bool] = True

    successes: int
    trials: int
    null: float = 0.5
    slab: tuple[float, float] = (1.0, 1.0)
    outcomes: Array | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self._set(
            successes=as_count("successes", self.successes, minimum=0),
            trials=as_count("trials", self.trials),
            null=as_probability("null", self.null),
            slab=as_beta_shapes(self.slab, as_slab_shape),
        )
        if self.successes > self.trials:
            raise ValueError(f"successes ({self.successes}) must not exceed trials ({self.trials})")
        if self.trials > _MOST_TRIALS:
            raise ValueError(f"trials must not exceed {_MOST_TRIALS:g}")
        self._came_from(Source(("y",)))
        super().__post_init__()

    @classmethod
    def from_roles(cls, roles: Roles, success: Any = None, **options: Any) -> Self:
        """Test one column of two labels, or the totals of successes and failures."""
        (y,) = roles.columns(1, 'one column, as in "y ~ 1"')
        (y,), n_dropped = without_gaps(options.get("missing", "raise"), y=y)
        response, counted = read_successes(y, success)
        source = Source((name_of(y, response.success),), counted, len(y), n_dropped)
        counts = int(response.successes.sum()), int(response.trials.sum())
        test = cls(*counts, source=source, **options)
        test._set(outcomes=None if response.counted else response.successes)
        return test

    @classmethod
    def from_outcomes(cls, outcomes: ArrayLike, **options: Any) -> Self:
        """Test a sequence of zeros and ones, or of booleans, with the options of the class."""
        (outcomes,), n_dropped = without_gaps(options.get("missing", "raise"), outcomes=outcomes)
        source = Source.of({"y": outcomes}, np.size(outcomes), n_dropped)
        if _holds_text(outcomes):
            raise ValueError(
                "outcomes must be zeros and ones, or booleans, not labels: compare them with the "
                "label that counts as a success, as in outcomes == 'yes', or use from_formula"
            )
        index, outcomes = index_of(outcomes), snap_to_whole(as_vector("outcomes", outcomes))
        if (stray := (outcomes != 0) & (outcomes != 1)).any():
            raise ValueError(f"outcomes must be 0 or 1, unlike {name_rows(stray, index)}")
        test = cls(int(outcomes.sum()), outcomes.size, source=source, **options)
        test._set(outcomes=outcomes)
        return test

    @property
    def effect(self) -> str:
        """What is tested, in words."""
        names, response, n_used, _ = self.source
        where = f" in {names[0]}" if n_used else ""
        return f"the proportion {response or f'of successes{where}'}"

    def descriptives(self) -> pd.DataFrame:
        """Tabulate the trials, the successes and their proportion."""
        return describe_counts(self.source.names, [self.successes], [self.trials])

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The number of successes, so the evidence includes the binomial coefficient."""
        return {"successes": np.array(self.successes)}

    @property
    def sample_space(self) -> str:
        """What `observed` is an outcome of."""
        return f"successes in {self.trials} trials"

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of another count from as many trials."""
        return replace(self, successes=as_count("successes", observed["successes"], minimum=0))

    @property
    def slab_scale(self) -> float:
        """2 / (a + b), which is 1 for the uniform slab. Other scales keep the mean a / (a + b)."""
        return 2 / sum(self.slab)

    @property
    def _slab(self) -> BetaSlab:
        return BetaSlab(*self.slab)

    @property
    def _n_ordered(self) -> int | None:
        return None if self.outcomes is None else self.trials

    def _with_scale(self, scale: float) -> Self:
        (a, b), factor = self.slab, self.slab_scale / scale
        return replace(self, slab=(a * factor, b * factor))

    def _first(self, n: int) -> Self:
        return replace(self, successes=int(np.asarray(self.outcomes)[:n].sum()), trials=n)

    def _describe_data(self) -> list[str]:
        return [f"successes ~ Binomial({self.trials}, p), with {self.successes} observed"]

    def _describe_slab(self) -> str:
        return "Beta({:g}, {:g})".format(*self.slab)

    def _integrals(self) -> BetaIntegrals:
        return BetaIntegrals(self.successes, self.trials - self.successes, self.null, *self.slab)

    def _likelihood(self) -> Likelihood:
        from exactbayes.models.point_null.sampled.conjugate import BinomialLikelihood

        return BinomialLikelihood.of(self.successes, self.trials)


def as_beta_shapes(slab: Any, as_shape: Callable[[str, Any], float]) -> tuple[float, ...]:
    """Return the two shapes of a beta slab, by position or by the names a and b."""
    if np.shape(shapes := by_name("slab", slab, ["a", "b"])) != (2,):
        raise ValueError(f"slab must be the two shapes (a, b) of a beta, not {slab!r}")
    return tuple(as_shape("each shape of slab", shape) for shape in shapes)


def read_successes(y: Any, success: Any) -> tuple[Response, str]:
    """Read labels or counts, and say in words what the proportion is a proportion of."""
    response = read_response(y, None, success)
    if response.counted:
        return response, f"of {response.success}"
    return response, f"with {name_of(y, 'the value')} = {response.success}"


def describe_counts(names: tuple[str, ...], successes: ArrayLike, n: ArrayLike) -> pd.DataFrame:
    """Tabulate each sample's trials, successes and proportion."""
    table = pd.DataFrame({"n": n, "successes": successes}, list(names), dtype=np.int64)
    return table.assign(proportion=table.successes / table.n)


def _holds_text(values: ArrayLike) -> bool:
    """Tell labels from numbers: read as numbers, the labels "1" and "01" would become one."""
    array = np.asarray(values)
    return array.dtype.kind in "OSUT" and any(isinstance(x, str | bytes) for x in array.flat)
