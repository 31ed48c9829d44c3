"""What every estimator of the evidence returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    import xarray as xr


class Estimate(NamedTuple):
    """The log of an integral and its standard error; `fault` says why not to trust them."""

    log_value: float
    error: float
    fault: str | None


@dataclass(frozen=True, eq=False, repr=False)
class Evidence:
    """An estimate of the log marginal likelihood, and whether its error bar can be trusted.

    Attributes
    ----------
    log_evidence
        Natural log of the marginal likelihood.
    standard_error
        Monte Carlo standard error of `log_evidence`; NaN where the method has none.
    reliable
        True if every check on the estimate and on its error passed.
    reason
        Why the estimate is not reliable; None if it is.
    method
        ``"smc"``, ``"bridge"``, ``"laplace"`` or ``"pymc-smc"``.
    idata
        Posterior draws of the free variables and the deterministics, as a DataTree.
    """

    log_evidence: float
    standard_error: float
    reliable: bool
    reason: str | None
    method: str
    idata: xr.DataTree

    def __repr__(self) -> str:
        error = f" ± {self.standard_error:.2g}" if self.standard_error >= 0 else ""
        verdict = "reliable" if self.reliable else f"NOT reliable: {self.reason}"
        return f"log evidence {self.log_evidence:.4f}{error} ({self.method}), {verdict}"
