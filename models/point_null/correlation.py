"""The test of the correlation of a bivariate normal."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from exactbayes.models.core.answer import describe_samples
from exactbayes.models.core.checks import as_count, as_number, as_table, as_vector
from exactbayes.models.core.types import Array
from exactbayes.models.data.frames import as_frame, as_plain, check_not_numbers, has_names
from exactbayes.models.point_null.exact.correlation import CorrelationIntegrals, LKJLine
from exactbayes.models.point_null.exact.fisher_z import FisherZ
from exactbayes.models.point_null.model import PointNullTest
from exactbayes.models.point_null.settings import BetaSlab, Region, as_slab_shape
from exactbayes.models.point_null.source import Roles, Source, without_gaps

if TYPE_CHECKING:
    from exactbayes.models.point_null.sampled.likelihood import Likelihood


@dataclass(frozen=True, eq=False, repr=False)
class CorrelationTest(PointNullTest):
    """Bivariate normal pairs. H0: rho = null. H1: rho ~ LKJ(eta), a Beta(eta, eta) on (-1, 1).

    The evidence is that of Pearson's r: it is proper, and has the Bayes factor of the raw data
    under flat priors on the means and 1/σ on each sd. See `PointNullTest` for the options that all
    tests share. `from_formula` takes ``"~ x + y"`` or ``"x ~ y"``, and in ``"x ~ y + z + C(g)"``
    the later terms are `given`, which may also list names of columns.

    Attributes
    ----------
    x, y
        The pairs, each (n,). `from_statistic` puts a `FisherZ` in place of `x`.
    given
        (n, k) covariates, which make rho the partial correlation. The r of the residuals has the
        distribution of an ordinary r of n - k pairs (Fisher 1924), and `n` is that number.
    """

    parameter: ClassVar[str] = "rho"

    x: Array | FisherZ
    y: Array | None
    eta: float = 1.0
    _: KW_ONLY
    null: float = 0.0
    given: Any = None
    covariates: tuple[str, ...] = field(default=(), init=False)
    statistic: FisherZ = field(init=False)

    def __post_init__(self) -> None:
        self._set(eta=as_slab_shape("eta", self.eta), null=_as_correlation("null", self.null))
        if isinstance(self.x, FisherZ) and self.given is not None:
            raise ValueError("given needs the data: for a reported partial r, take n less k as n")
        self._set(statistic=self.x if isinstance(self.x, FisherZ) else self._check_pairs())
        self._came_from(Source(("x", "y")))
        super().__post_init__()

    @classmethod
    def from_roles(cls, roles: Roles, given: Any = None, **options: Any) -> Self:
        """Test two columns, or the response and the first term given the other terms."""
        if roles.response is not None and roles.terms[1:]:
            given = pd.concat([*roles.terms[1:], given], axis=1)
            roles = Roles(roles.response, roles.terms[:1])
        x, y = roles.columns(2, '"~ x + y", or "x ~ y + z" for a partial correlation')
        return cls(x, y, given=given, **options)

    @classmethod
    def from_statistic(cls, r: float, n: int, **options: Any) -> Self:
        """Test a reported Pearson correlation of `n` pairs, with the options of the class."""
        statistic = FisherZ(np.arctanh(_as_correlation("r", r)), as_count("n", n, minimum=3))
        return cls(statistic, None, **options)

    @property
    def effect(self) -> str:
        """What is tested, in words."""
        given = f", given {', '.join(self.covariates)}" if self.covariates else ""
        return f"the correlation of {' and '.join(self.source.names)}{given}"

    def descriptives(self) -> pd.DataFrame:
        """Tabulate the number of pairs, and each variable's mean and sd."""
        if isinstance(self.x, FisherZ):
            return pd.DataFrame({"n": self.n}, list(self.source.names))
        return describe_samples(self.source.names, [self.x, np.asarray(self.y)])

    @property
    def r(self) -> float:
        """Pearson's correlation."""
        return float(np.tanh(self.statistic.z))

    @property
    def n(self) -> int:
        """The number of pairs."""
        return self.statistic.n

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """Pearson's r, not the raw data."""
        return {"r": np.array(self.r)}

    @property
    def sample_space(self) -> str:
        """What `observed` is an outcome of."""
        return f"r of {self.n} pairs"

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the same test of another r, from as many pairs."""
        z = np.arctanh(_as_correlation("r", observed["r"]))
        return replace(self, x=FisherZ(z, self.n), y=None, given=None)

    @property
    def slab_scale(self) -> float:
        """1 / eta, often written κ."""
        return 1 / self.eta

    @property
    def _slab(self) -> BetaSlab:
        return BetaSlab(self.eta, self.eta, Region(-1.0, 1.0))

    @property
    def _n_ordered(self) -> int | None:
        return None if isinstance(self.x, FisherZ) else self.x.size

    def _check_pairs(self) -> FisherZ:
        columns = {"x": self.x, "y": self.y}
        covariates = {} if self.given is None else {"given": self.given}
        (x, y, *given), n_dropped = without_gaps(self.missing, **columns, **covariates)
        x, y = as_vector("x", x), as_vector("y", y)
        self._set(x=x, y=y)
        self._came_from(Source.of(columns, x.size, n_dropped))
        if given:
            table, names = as_table("given", _with_dummies(given[0]))
            self._set(given=table, covariates=names)
        return FisherZ.of_pairs(x, y, self.given, self.covariates)

    def _with_scale(self, scale: float) -> Self:
        return replace(self, x=self.statistic, y=None, given=None, eta=1 / scale)

    def _first(self, n: int) -> Self:
        given = None if self.given is None else self.given[:n]
        return replace(self, x=np.asarray(self.x)[:n], y=np.asarray(self.y)[:n], given=given)

    def _describe_data(self) -> list[str]:
        data = f"r = {self.r:.6g} from {self.n} bivariate normal pairs with correlation rho"
        if self.covariates:
            data = (
                f"partial r = {self.r:.6g} given {', '.join(self.covariates)}, from "
                f"{self._n_ordered} rows, worth {self.n} pairs; rho is the partial correlation"
            )
        return [data, "the evidence is that of r, not of the raw data"]

    def _describe_slab(self) -> str:
        return f"Beta({self.eta:g}, {self.eta:g}) stretched to (-1, 1)"

    def _integrals(self) -> CorrelationIntegrals:
        return CorrelationIntegrals(*self.statistic, self.null, LKJLine(self.eta))

    def _likelihood(self) -> Likelihood:
        from exactbayes.models.point_null.sampled.correlation import PearsonLikelihood

        if isinstance(self.x, FisherZ):
            return PearsonLikelihood(self.r, self.n)
        return PearsonLikelihood.of(self.x, np.asarray(self.y), self.given)


def _as_correlation(name: str, value: Any) -> float:
    if not -1 < as_number(name, value) < 1:
        raise ValueError(f"{name} must lie strictly between -1 and 1, not {value}")
    return as_number(name, value)


def _with_dummies(given: Any) -> Any:
    """Turn each named column of labels into an indicator for every label but the first."""
    given = given.to_frame(given.name or "x0") if isinstance(given, pd.Series) else given
    if not has_names(given):
        return given
    columns = [as_plain(column) for _, column in as_frame("given", given).items()]
    for column in columns:
        check_not_numbers(column.name, column)
    used = [c.cat.remove_unused_categories() if c.dtype == "category" else c for c in columns]
    return pd.get_dummies(pd.concat(used, axis=1), prefix_sep=" ", drop_first=True, dtype=float)
