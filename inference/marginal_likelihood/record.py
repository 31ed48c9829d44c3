"""What every estimator of the evidence returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

if TYPE_CHECKING:
    import xarray as xr

PRIOR_MASS, POTENTIALS, PENALTIES = "mass of the prior", "roles of the Potentials", "penalties"
SCALES, EDGES, MODES = "vanishing scales", "density beside the draws", "search for other modes"
REACHED, TAIL, ERROR = "posterior reached", "tail of the weights", "standard error"
AGREEMENT, COVERAGE = "agreement of runs", "coverage of the draws"
# The checks that every result reports on, whatever its method, so that one that was skipped shows.
ALWAYS_LISTED = PRIOR_MASS, POTENTIALS, PENALTIES, SCALES, EDGES, MODES
N_DRAWS = 4000  # in a result: as many as PyMC's four chains give


class Check(NamedTuple):
    """The outcome of one check; a `fault` says why it keeps an estimate from being reliable."""

    name: str
    outcome: Literal["passed", "failed", "not run"]
    fault: str | None = None

    @classmethod
    def that(cls, name: str, holds: object, otherwise: str) -> Check:
        """Pass only if `holds`, a comparison written so that NaN makes it false."""
        return cls(name, "passed") if holds else cls(name, "failed", otherwise)


class Estimate(NamedTuple):
    """The log of an integral, its standard error, and the checks on them.

    `method` is set where it is not the one asked for; `sampled_dim` is as in `Evidence`.
    """

    log_value: float
    error: float
    checks: tuple[Check, ...]
    method: str | None = None
    sampled_dim: int | None = None

    @property
    def fault(self) -> str | None:
        """The first reason not to trust the estimate."""
        return first_fault(self.checks)


def first_fault(checks: Iterable[Check]) -> str | None:
    """Return the first fault among `checks`, if there is one."""
    return next((check.fault for check in checks if check.fault), None)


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
        True if the estimate and its error were checked, and no check failed.
    reason
        Why the estimate is not reliable; None if it is.
    method
        What was done: the method asked for; ``"latent"`` where the default integrated many latent
        effects and sampled the rest; ``"nuts-bridge"`` where it turned to NUTS and bridge sampling.
    idata
        Posterior draws of the free variables and the deterministics, as a DataTree.
    checks
        ``"passed"``, ``"failed"`` or ``"not run"`` for each check, by name.
    out_of_time
        True if `max_seconds` ran out, so that this is the estimate so far.
    observations
        What the evidence is the probability of, for `compare_models`; None if that is unknown.
    sampled_dim
        The number of continuous parameters that were sampled, the rest being integrated out.
    """

    log_evidence: float
    standard_error: float
    reliable: bool
    reason: str | None
    method: str
    idata: xr.DataTree
    checks: Mapping[str, str] = field(default_factory=dict)
    out_of_time: bool = False
    observations: tuple | None = None
    sampled_dim: int | None = None

    @property
    def not_checked(self) -> list[str]:
        """The names of the checks that were not run."""
        return [name for name, outcome in self.checks.items() if outcome == "not run"]

    def __repr__(self) -> str:
        error = f" ± {self.standard_error:.2g}" if self.standard_error >= 0 else ""
        verdict = "reliable" if self.reliable else f"NOT reliable: {self.reason}"
        skipped = f"\nnot checked: {', '.join(self.not_checked)}" if self.not_checked else ""
        label = "log evidence so far" if self.out_of_time else "log evidence"
        return f"{label} {self.log_evidence:.4f}{error} ({self.method}), {verdict}{skipped}"
