"""An exact result as plain numbers, which is how it is saved."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import special
from scipy.interpolate import PchipInterpolator

from exactbayes.inference.results.recipes import flatten, rebuild
from exactbayes.inference.trace import labelled_draws
from exactbayes.models.core.exact import Exact, Marginal
from exactbayes.models.core.protocol import Array
from exactbayes.models.point_null import printing

_SAME_PROBABILITY = 0.02  # beyond the numerical error of any marginal
_LEVELS = special.ndtr(np.linspace(-6, 6, 481))  # close enough for five digits in a quantile
# The most is ten times a default run of NUTS, and so adds little to its error.
_FEWEST_JOINT_DRAWS, _MOST_JOINT_DRAWS = 4000, 40_000


@dataclass(frozen=True, eq=False)
class TabulatedMarginal:
    """A marginal known by its moments, its atoms and its values at 481 quantiles.

    Attributes
    ----------
    table
        Columns ``x``, ``cdf`` and ``pdf``, sorted by ``x``.
    atoms
        Probability by location of each point mass.
    """

    table: pd.DataFrame
    atoms: Mapping[float, float]
    moments: tuple[float, float]

    @classmethod
    def of(cls, marginal: Any) -> Self:
        """Tabulate any marginal, discrete ones included."""
        if isinstance(marginal, cls):
            return marginal
        if hasattr(marginal, "pmf"):
            x = np.unique(marginal.ppf(_LEVELS))
            atoms, pdf = dict(zip(x.tolist(), marginal.pmf(x).tolist(), strict=True)), 0.0
        else:
            atoms = {float(at): float(mass) for at, mass in getattr(marginal, "atoms", {}).items()}
            levels = _LEVELS * (1 - sum(atoms.values()))  # all spent on the continuous part
            for at, mass in sorted(atoms.items()):
                levels[levels > marginal.cdf(at) - mass] += mass
            x = np.union1d(marginal.ppf(np.clip(levels, 1e-15, 1 - 1e-15)), list(atoms))
            pdf = marginal.pdf(x)
        table = pd.DataFrame({"x": x, "cdf": marginal.cdf(x), "pdf": pdf})
        return cls(table, atoms, (float(marginal.mean()), float(marginal.std())))

    def mean(self) -> float:
        """Return the mean."""
        return self.moments[0]

    def std(self) -> float:
        """Return the standard deviation."""
        return self.moments[1]

    def pdf(self, x: ArrayLike) -> Array:
        """Return the density of the continuous part."""
        return np.interp(np.asarray(x, float), self.table["x"], self.table["pdf"], 0, 0)

    def cdf(self, x: ArrayLike) -> Array:
        """Return P(X <= x)."""
        x, knots = np.asarray(x, float), self.table["x"].to_numpy()
        return self._continuous(np.clip(x, knots[0], knots[-1])) + self._atoms_up_to(x)

    def ppf(self, q: ArrayLike) -> Array:
        """Return the smallest x with ``cdf(x) >= q``."""
        q, knots = np.asarray(q, float), self.table["x"].to_numpy()
        above = np.minimum(np.searchsorted(self.table["cdf"], q), len(knots) - 1)
        low, high = knots[np.maximum(above - 1, 0)], knots[above]
        for _ in range(53):  # bisection, which stays on an atom at the upper end
            middle = (low + high) / 2
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high[()]

    def _atoms_up_to(self, x: Array) -> Array:
        return (x[..., None] >= np.array(list(self.atoms))) @ np.array(list(self.atoms.values()))

    @cached_property
    def _continuous(self) -> Any:
        knots = self.table["x"].to_numpy()
        if len(knots) == 1:
            return np.zeros_like
        return PchipInterpolator(knots, self.table["cdf"] - self._atoms_up_to(knots))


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
        recipe = flatten(getattr(exact, "_recipe", None))
        return cls(**shared, figures=figures, idata=idata, joint=table, recipe=recipe)

    def predict(self, new: Any, *args: Any, **options: Any) -> pd.DataFrame:
        """Predict at new rows, as the result did before it was saved."""
        return self._rebuilt.predict(new, *args, **options)

    def predictive(self, new: Any, *args: Any, **options: Any) -> Any:
        """Return the predictive distribution at new rows, as before saving."""
        return self._rebuilt.predictive(new, *args, **options)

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
            exact.log_evidence, self.log_evidence, 1e-9, 1e-6 + 5 * self.error
        ):
            raise ValueError("the stored model does not give the saved result: fit it again")
        return exact

    def __repr__(self) -> str:
        return printing.describe_result(self) if "slab" in self.figures else super().__repr__()

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("figures", ()):
            return self.figures[name]
        if name == "bf10":
            return printing.bayes_factor(self.log_bf10)
        raise AttributeError(f"a saved result has no {name!r}; the model's exact() may")


def joint_sample(exact: Exact, max_numbers: int, rng: np.random.Generator) -> dict[str, Array]:
    """Return independent joint draws by label, each (n_draws,); none if there is no joint."""
    if len(exact.marginals) < 2:
        return {}
    if isinstance(exact, SavedExact):
        if exact.joint is not None:
            return {str(name): column.to_numpy() for name, column in exact.joint.items()}
        idata = exact.idata
    else:
        size = np.clip(max_numbers // len(exact.marginals), _FEWEST_JOINT_DRAWS, _MOST_JOINT_DRAWS)
        idata = exact.draw(size, chains=1, seed=rng) if exact.joint_draws(1, rng) else None
    draws = {} if idata is None else labelled_draws(idata)
    return {name: draws[name].ravel() for name in exact.marginals if name in draws}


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
