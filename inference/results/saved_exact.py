"""An exact result as plain numbers, which is how it is saved."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property, partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from exactbayes.inference.checks.joint_sample import joint_sample
from exactbayes.inference.results.recipes import flatten, rebuild
from exactbayes.inference.tabulated_marginal import TabulatedMarginal
from exactbayes.models.core.result import Exact, Marginal
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.point_null import printing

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
        The data and settings of a regression or a Gaussian process, from which `predict` and
        `predictive` build it again.
    """

    figures: Mapping[str, Any] = field(default_factory=dict)
    idata: xr.DataTree | None = None
    joint: pd.DataFrame | None = None
    recipe: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        builders = {label: partial(self.marginals.get, label) for label in self.marginals}
        object.__setattr__(self, "marginals", LazyMarginals(builders))  # finds corr[b, a] too

    @classmethod
    def of(cls, exact: Exact, max_numbers: int, idata: xr.DataTree | None = None) -> Self:
        """Tabulate what `exact` states without new rows, with about `max_numbers` in `joint`."""
        if isinstance(exact, cls):
            return exact
        shared = {each.name: getattr(exact, each.name) for each in fields(Exact)}
        shared["marginals"] = {n: TabulatedMarginal.of(m) for n, m in exact.marginals.items()}
        figures = {
            name: TabulatedMarginal.of(value) if hasattr(value, "ppf") else value
            for name, value in own_figures(exact).items()
        }
        # A stream that no whole-number seed gives, so that no draws under test can repeat these.
        joint = joint_sample(exact, max_numbers, np.random.default_rng(0).spawn(1)[0])
        table = pd.DataFrame(joint, dtype=float) if joint else None
        model: Any = vars(exact).get("_model")
        if hasattr(model, "slab_scale"):  # a test is not stored, so its robustness curve is
            figures |= {"slab_scale": model.slab_scale, "by_scale": model.bayes_factor_by_scale()}
        recipe = flatten(model._recipe()) if hasattr(model, "_recipe") else None
        return cls(**shared, figures=figures, idata=idata, joint=table, recipe=recipe)

    def predict(self, new: Any, *args: Any, **options: Any) -> pd.DataFrame:
        """Predict at new rows, as the result did before it was saved."""
        return self._rebuilt.predict(new, *args, **options)

    def predictive(self, new: Any, *args: Any, **options: Any) -> Any:
        """Return the predictive distribution at new rows, as before saving."""
        return self._rebuilt.predictive(new, *args, **options)

    def fitted_model(self) -> Any:
        """Return the model, built again from the stored data and settings."""
        return self._rebuilt.fitted_model()

    @cached_property
    def _rebuilt(self) -> Any:
        """The model's own result, computed again and held against the saved one."""
        if self.recipe is None:
            raise ValueError(
                "this file holds no model to predict with. Only regressions and Gaussian "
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

    def __repr__(self) -> str:
        is_test = "prob_null" in self.figures
        return printing.describe_result(self) if is_test else super().__repr__()

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("figures", ()):
            return self.figures[name]
        if name == "bf10":
            return printing.bayes_factor(self.log_bf10)
        raise AttributeError(f"a saved result has no {name!r}; the model's exact() may")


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
