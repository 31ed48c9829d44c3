"""The record of an answer obtained without a sampler."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, wraps
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from exactbayes.models.core.answer import Answer
from exactbayes.models.core.checks import as_count, as_generator, as_number, as_probability
from exactbayes.models.core.layout import MAX_ROWS
from exactbayes.models.core.types import Draws, Seed

if TYPE_CHECKING:
    import xarray as xr


class Marginal(Protocol):
    """The part of a frozen SciPy distribution that a marginal posterior offers."""

    def mean(self) -> Any: ...
    def std(self) -> Any: ...
    def pdf(self, x: Any) -> Any: ...
    def cdf(self, x: Any) -> Any: ...
    def ppf(self, q: Any) -> Any: ...


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Exact:
    """A posterior and an evidence: a family's own, or a claim that a user wants checked.

    Attributes
    ----------
    marginals
        Marginal posteriors by ArviZ label, such as ``"sigma"`` or ``"beta[speed]"``.
    log_evidence
        Natural log of the marginal likelihood.
    method
        ``"closed form"``, ``"quadrature"`` or ``"importance sampling"``; ``"claimed"`` by default.
    error
        Numerical error of `log_evidence`.
    effective_draws
        The marginals are as accurate as this many independent draws would make them.
    arbitrary_constant
        Names the improper prior, if any, that leaves `log_evidence` defined only up to a constant.
        The constant cancels between results for which this text is the same.
    dims, coords
        Dimension names by variable and labels by dimension, as in the PyMC model.
    """

    marginals: Mapping[str, Marginal] = field(default_factory=dict)
    log_evidence: float | None = None
    method: str = "claimed"
    error: float = 0.0
    effective_draws: float = np.inf
    arbitrary_constant: str | None = None
    dims: Mapping[str, Sequence[str]] = field(default_factory=dict)
    coords: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.log_evidence is not None:
            object.__setattr__(self, "log_evidence", as_number("log_evidence", self.log_evidence))
        if self.marginals is None:
            object.__setattr__(self, "marginals", {})
        if type(self) is Exact:  # a user's claim; a family's own marginals may be built lazily
            check_marginals(self.marginals)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each marginal's mean, sd, median and equal-tailed interval of mass `prob`."""
        return summarise(self.marginals.values(), prob, list(self.marginals))

    def draw(self, draws: int = 1000, chains: int = 4, *, seed: Seed = None) -> xr.DataTree:
        """Return independent posterior draws, laid out as ArviZ expects them."""
        shape = as_count("chains", chains), as_count("draws", draws)
        values = self.joint_draws(shape[0] * shape[1], as_generator(seed))
        if not values:
            raise ValueError("cannot draw: this result states no joint posterior")
        from arviz_base import from_dict

        posterior = {name: x.reshape(*shape, *x.shape[1:]) for name, x in values.items()}
        dims = {name: list(names) for name, names in self.dims.items()}
        coords = {name: list(entries) for name, entries in self.coords.items()}
        return from_dict({"posterior": posterior}, dims=dims, coords=coords)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw from the joint posterior; empty where only separate marginals are known."""
        if len(self.marginals) != 1:
            return {}
        return {name: marginal.ppf(rng.random(size)) for name, marginal in self.marginals.items()}

    def fitted_model(self) -> Any:
        """Return the model, with its data and its prior, whose ``exact()`` gave this result."""
        if "_model" not in vars(self):
            raise ValueError("this result does not come from a model's exact(), so it has no data")
        return vars(self)["_model"]

    def describe_evidence(self) -> str:
        """State the log evidence with its method, its error and any arbitrary constant."""
        if self.log_evidence is None:
            return "log evidence not stated"
        error = f", error {self.error:.1g}" if self.error else ""
        caveat = self.arbitrary_constant
        constant = f", defined only up to a constant: {caveat}" if caveat else ""
        return f"log evidence {self.log_evidence:.6f} ({self.method}{error}){constant}"

    def answer(
        self, prob: float = 0.95, bayes_factors: bool | Sequence[str] | None = None
    ) -> Answer:
        """Return the question, the data, the estimates and a sentence to paste, as they print.

        `bayes_factors` is True for each term's, or a list of a regression's terms. By default
        tests have theirs, and so have an analysis of variance or a selection of few terms.
        """
        model: Any = vars(self).get("_model")
        facts = model._facts(self, bayes_factors) if hasattr(model, "_facts") else Answer()
        estimates, notes = self._estimates(prob), [*facts.notes, *getattr(self, "notes", ())]
        if len(estimates) > MAX_ROWS:
            notes.append(f"The first {MAX_ROWS} estimates are shown: summary() has them all.")
        return replace(
            facts,
            estimates=estimates.head(MAX_ROWS),
            prob=prob,
            notes=notes,
            model=model.describe().splitlines() if hasattr(model, "describe") else (),
            evidence=self.describe_evidence(),
        )

    def __repr__(self) -> str:
        return self._printed.text()

    def _repr_html_(self) -> str:
        return self._printed.html()

    @cached_property
    def _printed(self) -> Answer:
        return self.answer()

    def _estimates(self, prob: float) -> pd.DataFrame:
        """Tabulate all but groups' own effects and indicators, to one row past the limit."""
        hidden = () if type(self) is Exact else ("effect_", "included[")
        names = (name for name in self.marginals if not name.startswith(hidden))
        shown = list(itertools.islice(names, MAX_ROWS + 1))
        return summarise((self.marginals[name] for name in shown), prob, shown)


def summarise(marginals: Iterable[Marginal], prob: float, index: Any = None) -> pd.DataFrame:
    """Tabulate as `Exact.summary` does, for single distributions or batches of one."""
    tail = (1 - as_probability("prob", prob)) / 2
    levels = np.array([0.5, tail, 1 - tail])
    rows = [np.hstack([each.mean(), each.std(), each.ppf(levels)]) for each in marginals]
    return pd.DataFrame(rows, index, ["mean", "sd", "median", "lower", "upper"], dtype=float)


def with_model[F: Callable[..., Any]](exact: F) -> F:
    """Make a model's ``exact`` method leave the model on its result, for `Exact.fitted_model`."""

    @wraps(exact)
    def method(model: Any) -> Any:
        result = exact(model)
        vars(result)["_model"] = model
        return result

    return method  # type: ignore[return-value]


def check_marginals(marginals: Any) -> None:
    if not isinstance(marginals, Mapping):
        raise ValueError(
            f"marginals must be a dict of distributions by label, not a {type(marginals).__name__}"
        )
    for label, marginal in marginals.items():
        advice = f"marginals[{label!r}] must be one frozen distribution, as scipy.stats.beta(8, 4)"
        if absent := [n for n in ("mean", "std", "cdf", "ppf") if not hasattr(marginal, n)]:
            raise ValueError(f"{advice} is, but has no {', '.join(absent)}")
        if hasattr(marginal, "freeze"):
            raise ValueError(f"{advice} is, but has not been given its parameters")
        if np.size(marginal.ppf(np.array([0.5]))) != 1:
            raise ValueError(f"{advice} is: label each entry of a vector, as in '{label}[0]'")


def labels(name: str, *coords: Sequence[Any]) -> list[str]:
    """Return ArviZ's labels for a variable's entries in row-major order, such as ``corr[a, b]``."""
    if not coords:
        return [name]
    return [f"{name}[{', '.join(map(str, entry))}]" for entry in itertools.product(*coords)]
