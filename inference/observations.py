"""Whether the evidences of several models are probabilities of one and the same thing."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.inference.graph import internals
from exactbayes.models.core.protocol import Family

if TYPE_CHECKING:
    from pytensor.tensor import TensorVariable


class Observations(NamedTuple):
    """What a model's evidence is the probability of. Each array is (n_observed,).

    Attributes
    ----------
    is_mass
        Whether the value has a probability, and not a density.
    trials
        The number of trials behind a count; NaN if there is no fixed number.
    n_variables
        The number of observed variables that hold the values.
    sample_space
        For a test, what its statistic is an outcome of, such as the sizes of the samples.
    """

    values: NDArray
    is_mass: NDArray
    trials: NDArray
    n_variables: int = 1
    sample_space: str | None = None

    @classmethod
    def of(cls, values: ArrayLike, is_mass: ArrayLike, trials: ArrayLike = np.nan) -> Observations:
        """Flatten one observed variable."""
        values, is_mass, trials = map(np.ravel, np.broadcast_arrays(values, is_mass, trials))
        return cls(values.astype(float), is_mass, trials.astype(float))

    def packed(self) -> tuple:
        """Put the arrays in one table of floats, which a saved result holds compactly."""
        return pd.DataFrame(np.column_stack(self[:3])), *self[3:]

    def in_order(self) -> Observations:
        """Sort the observations by value."""
        order = np.lexsort((self.trials, self.is_mass, self.values))
        return self._replace(
            values=self.values[order], is_mass=self.is_mass[order], trials=self.trials[order]
        )

    @property
    def identified_by_values(self) -> bool:
        """Whether another column with the very same values, in another order, is implausible.

        It is not for counts, labels, two-valued columns or ranks.
        """
        distinct = np.unique(self.values)
        if (distinct != distinct.round()).any():
            return True
        are_ranks = len(distinct) == len(self.values) and (np.diff(distinct) == 1).all()
        return len(distinct) > 2 and not are_ranks and not self.is_mass.all()


def check_comparable(models: Mapping[Any, Any]) -> None:
    """Refuse models whose evidences cannot be divided by one another, where their data show."""
    found = {name: seen for name, model in models.items() if (seen := observations(model))}
    for name in models.keys() - found.keys():
        if not (_is_estimate(models[name]) or getattr(models[name], "potentials", None)):
            raise ValueError(f"model {name} has no observed variable, so its data cannot be told")
    if not found:
        return
    # Those that know most come first, since a model that states no sizes would match any.
    first, *others = sorted(
        found, key=lambda name: (not found[name].sample_space, np.isnan(found[name].trials).sum())
    )
    for name in others:
        if fault := _difference(found[first], found[name]):
            raise ValueError(f"models {first} and {name} cannot be compared: {fault}")


def _difference(a: Observations, b: Observations) -> str | None:
    # Data that are split over variables have no one order.
    if max(a.n_variables, b.n_variables) > 1 or a.identified_by_values or b.identified_by_values:
        a, b = a.in_order(), b.in_order()
    if a.values.shape != b.values.shape or not np.allclose(a.values, b.values, rtol=1e-12, atol=0):
        return (
            "they describe different observations. Use the same response and rows in both, "
            "and for counts, labels and ranks the same row order"
        )
    if (a.is_mass != b.is_mass).any():
        return (
            "one gives the observations a probability mass and the other a density, whose ratio "
            "depends on the units. Use discrete likelihoods in both, or continuous ones "
            "(a pm.CustomDist is discrete if it has dtype='int64')"
        )
    if (differ := np.abs(a.trials - b.trials) > 0).any():
        sizes = f"{a.trials[differ][0]:.0f} and of {b.trials[differ][0]:.0f}"
        return f"they describe different observations, out of {sizes} trials"
    if a.sample_space and b.sample_space and a.sample_space != b.sample_space:
        return f"they describe different observations: {a.sample_space} against {b.sample_space}"
    return None


def _is_estimate(model: Any) -> bool:
    """Tell an `Evidence`, without importing PyMC."""
    return hasattr(model, "reliable")


def observations(model: Any) -> Observations | None:
    """Describe a model's observations. A family states its own, which spares importing PyMC."""
    if isinstance(model, Family):
        is_mass, trials = getattr(model, "is_discrete", False), getattr(model, "trials", np.nan)
        parts = [Observations.of(values, is_mass, trials) for values in model.observed.values()]
    elif _is_estimate(model):
        if model.observations:
            table, *rest = model.observations
            values, is_mass, trials = table.to_numpy().T
            return Observations(values, is_mass > 0, trials, *rest)
        data = model.idata["observed_data"] if "observed_data" in (model.idata or ()) else {}
        parts = [Observations.of(y.values, y.dtype.kind != "f") for y in data.values()]
    else:
        parts = _read_pymc(model)
    if not parts:
        return None
    values, is_mass, trials = (np.concatenate(x) for x in zip(*(p[:3] for p in parts), strict=True))
    return Observations(values, is_mass, trials, len(parts), getattr(model, "sample_space", None))


def _read_pymc(model: Any) -> list[Observations]:
    from exactbayes.inference.built_model import as_pymc

    model = as_pymc(model)
    return [
        Observations.of(values, _is_mass(model[name], values), _trials(model[name]))
        for name, values in internals.find_observations(model).items()
    ]


def _is_mass(rv: TensorVariable, values: NDArray) -> ArrayLike:
    """Tell discrete values, among them a censored value and the zero of a hurdle model."""
    import pymc as pm

    if isinstance(rv.owner.op, pm.Censored):
        uncensored, *bounds = rv.owner.inputs
        at_bound = [values == _fixed_value(bound) for bound in bounds]
        return _is_mass(uncensored, values) | at_bound[0] | at_bound[1]
    is_discrete = np.dtype(rv.dtype).kind != "f"
    return is_discrete | (internals.is_hurdle(rv.owner.op) & (values == 0))


def _trials(rv: TensorVariable) -> ArrayLike:
    import pymc as pm

    if isinstance(rv.owner.op, pm.Binomial | pm.BetaBinomial):
        return _fixed_value(rv.owner.op.dist_params(rv.owner)[0])
    return 1 if isinstance(rv.owner.op, pm.Bernoulli) else np.nan


def _fixed_value(parameter: TensorVariable) -> ArrayLike:
    """Evaluate a parameter that the data fix; NaN if it depends on an unknown."""
    return np.nan if internals.rvs_in_graph(parameter) else parameter.eval(mode="FAST_COMPILE")
