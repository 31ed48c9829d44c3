"""An exact result as plain numbers, which is how it is saved."""

import contextlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from exactbayes.inference.checks.joint_sample import joint_sample
from exactbayes.inference.results.recipes import flatten, rebuild
from exactbayes.inference.tabulated_marginal import TabulatedMarginal
from exactbayes.models.core.answer import ONE_TEST, Answer
from exactbayes.models.core.bayes_factors import bayes_factor, with_range
from exactbayes.models.core.result import Exact, Marginal
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.point_null import printing

_REFITTED = "predict", "predictive", "contrasts", "marginal_means", "average_effects"
_SAME_PROBABILITY = 0.02  # beyond the numerical error of any marginal


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class SavedExact(Exact):
    """An `Exact` as it is saved.

    Attributes
    ----------
    figures
        The family's own numbers, tables and distributions, such as ``log_bf10``. Each is an
        attribute too.
    idata
        Independent draws from the joint posterior, where they were saved.
    joint
        Further independent draws, a column for each marginal, against which `validate` checks
        the dependence between quantities.
    recipe
        The data and settings of a regression or a Gaussian process, from which ``predict``,
        ``predictive``, ``contrasts``, ``marginal_means`` and ``average_effects`` build it again.
    saved_answer
        The fields of the `Answer` that the result printed.
    """

    figures: Mapping[str, Any] = field(default_factory=dict)
    idata: xr.DataTree | None = None
    joint: pd.DataFrame | None = None
    recipe: Mapping[str, Any] | None = None
    saved_answer: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        builders = {label: partial(self.marginals.get, label) for label in self.marginals}
        object.__setattr__(self, "marginals", LazyMarginals(builders))  # finds corr[b, a] too

    @classmethod
    def of(
        cls,
        exact: Exact,
        max_numbers: int,
        idata: xr.DataTree | None = None,
        answer: Answer | None = None,
    ) -> Self:
        """Tabulate what `exact` states without new rows, with about `max_numbers` in `joint`."""
        if isinstance(exact, cls):
            return replace(exact, saved_answer=vars(answer)) if answer else exact
        shared = {each.name: getattr(exact, each.name) for each in fields(Exact)}
        shared["marginals"] = {n: TabulatedMarginal.of(m) for n, m in exact.marginals.items()}
        figures = {
            name: TabulatedMarginal.of(value) if hasattr(value, "ppf") else value
            for name, value in own_figures(exact).items()
        }
        # A stream that no whole-number seed gives, so that no draws under test can repeat these.
        joint, _ = joint_sample(exact, max_numbers, np.random.default_rng(0).spawn(1)[0])
        table = pd.DataFrame(joint, dtype=float) if joint else None
        model: Any = vars(exact).get("_model")
        if hasattr(model, "slab_scale"):  # a test is not stored, so its robustness curve is
            figures |= {"slab_scale": model.slab_scale, "by_scale": model.bayes_factor_by_scale()}
        shared["saved_answer"] = vars(answer or exact._printed)
        return cls(**shared, figures=figures, idata=idata, joint=table, recipe=flatten(model))

    def fitted_model(self) -> Any:
        """Return the model, built again from the stored data and settings."""
        return self._rebuilt.fitted_model()

    @cached_property
    def _rebuilt(self) -> Any:
        """The model's own result, computed again and held against the saved one."""
        if self.recipe is None:
            raise ValueError(
                "this file holds no model to ask. Only regressions and Gaussian "
                "processes are stored, and none that uses a function or a name of your own"
            )
        exact = rebuild(self.recipe).exact()
        # Swapping two labels leaves the evidence as it was, so a marginal is compared too.
        pairs = zip(self.marginals.values(), exact.marginals.values(), strict=False)
        moved = any(
            abs(again.cdf(saved.ppf(0.5)) - saved.cdf(saved.ppf(0.5))) > _SAME_PROBABILITY
            for saved, again in itertools.islice(pairs, 2)
        )
        if moved or not np.isclose(
            exact.log_evidence, self.log_evidence or 0.0, 1e-9, 1e-6 + 5 * self.error
        ):
            raise ValueError("the stored model does not give the saved result: fit it again")
        return exact

    def answer(
        self, prob: float = 0.95, bayes_factors: bool | Sequence[str] | None = None
    ) -> Answer:
        """Return the answer that was saved. Asking for Bayes factors fits the model again."""
        if bayes_factors:
            return self._rebuilt.answer(prob, bayes_factors)
        if prob == self._printed.prob:
            return self._printed
        details = {k: x for k, x in self._printed.details.items() if not _has_intervals(x)}
        return replace(self._printed, prob=prob, estimates=self._estimates(prob), details=details)

    @cached_property
    def _printed(self) -> Answer:
        if self.saved_answer is not None:
            known = self.saved_answer.keys() & {each.name for each in fields(Answer)}
            return Answer(**{name: self.saved_answer[name] for name in known})
        details = {
            key: self.figures[key] for key in ("prob_null", "inclusion") if key in self.figures
        }
        answer = replace(super().answer(), details=details)
        if "log_bf10" not in self.figures:
            return answer
        label = "all terms against none" if "inclusion" in self.figures else ONE_TEST
        table = with_range(pd.DataFrame({"log_bf10": self.log_bf10}, [label]), {})
        note = "This file holds no range of the Bayes factor over priors: fit the model again."
        return replace(answer, bayes_factors=table, notes=[note])

    def _estimates(self, prob: float) -> pd.DataFrame:
        is_test = "prob_null" in self.figures
        return printing.estimates(self, prob) if is_test else super()._estimates(prob)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("figures", ()):
            return self.figures[name]
        if name in _REFITTED:
            return lambda *args, **options: getattr(self._rebuilt, name)(*args, **options)
        if name == "bf10":
            return bayes_factor(self.log_bf10)
        raise AttributeError(f"a saved result has no {name!r}; the model's exact() may")


def _has_intervals(detail: Any) -> bool:
    return any(str(name).endswith("lower") for name in getattr(detail, "keys", tuple)())


def own_figures(exact: Exact) -> dict[str, float | pd.Series | pd.DataFrame | Marginal]:
    """Return the public numbers, tables and distributions that a family adds to `Exact`."""
    figures = dict(getattr(exact, "figures", {}))
    shared = {each.name for each in fields(Exact)}
    for name in dir(exact):
        if name.startswith("_") or name in shared:
            continue
        with contextlib.suppress(ValueError):  # such as a covariance that does not exist
            value = getattr(exact, name)
            if isinstance(value, Real | pd.Series | pd.DataFrame) or hasattr(value, "ppf"):
                figures[name] = value
    return figures
