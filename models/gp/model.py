"""Regression with a Gaussian process prior on the function and normal noise."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core.checks import (
    as_array,
    as_count,
    as_generator,
    as_number,
    as_vector,
    check_known,
    check_same_rows,
    shared_index,
)
from exactbayes.models.core.protocol import Array, SamplingForm, Seed
from exactbayes.models.gp import kernels
from exactbayes.models.gp.default_priors import NOISE_FLOOR, with_default_priors
from exactbayes.models.gp.exact import GaussianProcessExact, IntegratedExact
from exactbayes.models.gp.inputs import Inputs
from exactbayes.models.gp.kernels import Kernel, Setting
from exactbayes.models.gp.layout import Layout
from exactbayes.models.gp.routes import check_sampled_rows, choose_solver, prior_draws
from exactbayes.models.priors.scale import ScalePrior

if TYPE_CHECKING:
    import pymc as pm

type Mean = float | Callable[[Array], ArrayLike]

_RESTARTS = 4


@dataclass(frozen=True, eq=False, init=False, repr=False)
class GaussianProcess:
    """y[i] ~ N(f(x[i]), noise_sd²), where f is a Gaussian process with this mean and kernel.

    Parameters
    ----------
    x
        (n,) or (n, n_inputs) numbers or dates, in any order; rows may repeat. The attribute is
        always (n, n_inputs), with dates as days since the first.
    y
        (n,) observations.
    kernel
        From `exactbayes.models.kernels`. The default is ``Matern(nu=2.5)``.
    noise_sd
        A number, which may be 0; one known number for each row; or a prior. Like any of the
        kernel's hyperparameters, it gets a prior scaled to the data if left out.
    mean
        A number, or a function from (m,) inputs, or (m, n_inputs) if there are several, to (m,)
        means. The default is the average of `y`.
    """

    x: Array
    y: Array
    noise_sd: float | Array | ScalePrior
    noise_floor: float  # the least noise sd in the likelihood; 0 unless `noise_sd` was left out
    mean: Mean
    inputs: Inputs
    layout: Layout
    index: pd.Index  # the data's own labels of the rows

    def __init__(
        self,
        x: Any,
        y: ArrayLike,
        *,
        kernel: Kernel | None = None,
        noise_sd: ArrayLike | ScalePrior | None = None,
        mean: Mean | None = None,
    ) -> None:
        (inputs, numbers), response = Inputs.read(x), as_vector("y", y)
        index = shared_index(x=x, y=y, **({"noise_sd": noise_sd} if _is_per_row(noise_sd) else {}))
        if not callable(mean):
            mean = _average(response) if mean is None else as_number("mean", mean)
        layout = Layout.of(kernels.Matern() if kernel is None else kernel, inputs, numbers)
        vars(self).update(x=numbers, y=response, mean=mean, inputs=inputs, layout=layout)
        vars(self).update(noise_sd=_checked_noise(noise_sd), index=index)
        spread = float(np.sqrt(np.mean(self.residual**2))) if noise_sd is None else 0.0
        vars(self).update(noise_floor=NOISE_FLOOR * spread)
        if None in self.settings:
            settings = with_default_priors(layout, self.settings, numbers, self.residual)
            vars(self).update(vars(self._with_settings(settings)))
        elif callable(mean):
            self.mean_at(numbers)

    @property
    def kernel(self) -> Kernel:
        """The kernel, with every hyperparameter a number or a prior."""
        return self.layout.kernel

    @property
    def hyperparameters(self) -> dict[str, Setting]:
        """The number or the prior of each hyperparameter, by its name in the PyMC model."""
        return dict(zip((*self.layout.names, "noise_sd"), self.settings, strict=True))

    @property
    def settings(self) -> tuple[Setting, ...]:
        """The kernel's settings, then the noise sd: its root mean square if it varies by row."""
        if isinstance(self.noise_sd, np.ndarray):
            return *self.layout.settings, float(np.sqrt(np.mean(self.noise_sd**2)))
        return *self.layout.settings, self.noise_sd

    @property
    def free(self) -> dict[str, int]:
        """The position among the settings of each hyperparameter that has a prior."""
        named = enumerate(self.hyperparameters.items())
        return {name: k for k, (name, setting) in named if isinstance(setting, ScalePrior)}

    @property
    def noise_shape(self) -> Array:
        """Each row's noise variance over their mean: (n,), or (1,) if they are all alike."""
        if not isinstance(self.noise_sd, np.ndarray):
            return np.ones(1)
        return self.noise_sd**2 / np.mean(self.noise_sd**2)

    @property
    def residual(self) -> Array:
        """The observations less the prior mean, (n,)."""
        return self.y - self.mean_at(self.x)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        return {"y": self.y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        y = as_vector("y", observed["y"])
        check_same_rows(x=self.index.to_series(), y=observed["y"])
        return self._with(y=y)

    def exact(self) -> GaussianProcessExact:
        """Return the evidence and the posterior, with the free hyperparameters integrated out."""
        if self.free:
            return IntegratedExact.of(self, choose_solver(self, "integrate"))
        return GaussianProcessExact.of(self, choose_solver(self, "evaluate"))

    def optimize(
        self, *, restarts: int = _RESTARTS, fixed: str | Sequence[str] = (), seed: Seed = 0
    ) -> Self:
        """Return the model whose hyperparameters, all numbers, maximise the marginal likelihood.

        The search starts from the given numbers, and again from `restarts` places that suit the
        data. Priors only suggest starts. `fixed` names numbers to keep: ``"period"`` means every
        period, ``"period_2"`` that of the second kernel. The mean stays as it is, and so does a
        noise sd that is 0 or given by row.
        """
        from exactbayes.models.gp.search import Surface

        known_noise = isinstance(self.noise_sd, np.ndarray) or self.noise_sd == 0
        kept = self._positions([fixed] if isinstance(fixed, str) else fixed)
        kept |= self.layout.spare_amplitudes - {*self.free.values()}
        moving = [k for k in range(len(self.settings) - known_noise) if k not in kept]
        if not moving:
            return self
        if not (kept or known_noise or self.residual.any()):
            raise ValueError("y does not vary about the mean, so the likelihood has no maximum")
        surface = Surface(choose_solver(self, "optimize"), self.settings, moving)
        modes = surface.modes(as_count("restarts", restarts, 0), as_generator(seed))
        return self._with_settings(surface.values(modes[0].point).tolist())._with(noise_floor=0.0)

    def bic(self) -> float:
        """Return -2 max log L + d log n, maximised over the d hyperparameters with priors."""
        if not self.free:
            raise ValueError("BIC is not defined: no hyperparameter has a prior")
        best = self.optimize(fixed=[name for name in self.hyperparameters if name not in self.free])
        return len(self.free) * np.log(len(self.y)) - 2 * (best.exact().log_evidence or 0.0)

    def prior_paths(self, new: Any, count: int = 1, *, seed: Seed = None) -> Array:
        """Draw (count, m) paths of the process at m new rows, before seeing any observation."""
        x, rng = self.new_inputs(new), as_generator(seed)
        return self.mean_at(x) + prior_draws(self.layout, x, as_count("count", count), rng)

    def new_inputs(self, new: Any) -> Array:
        """Return new rows as numbers on the scale of `x`, (m, n_inputs)."""
        numbers = self.inputs.transform(new)
        self.layout.check_domain("new", numbers)
        return numbers

    def mean_at(self, x: Array) -> Array:
        """Return the prior mean, (m,), at (m, n_inputs) numbers."""
        if not callable(self.mean):
            return np.broadcast_to(self.mean, len(x))
        means = as_array("mean(x)", self.mean(x[:, 0] if x.shape[1] == 1 else x))
        if means.ndim and means.shape not in ((len(x),), (len(x), 1)):
            raise ValueError(f"mean(x) must give {len(x)} numbers, not the shape {means.shape}")
        return np.broadcast_to(means.reshape(-1), len(x))

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. Its attribute ``gp`` is the ``pm.gp.Marginal``."""
        check_sampled_rows(len(self.y))
        from exactbayes.models.gp.pymc_model import build

        return build(self)

    def sampling_form(self) -> SamplingForm:
        check_sampled_rows(len(self.y))
        from exactbayes.models.gp.sampling_form import build

        return build(self)

    def describe(self) -> str:
        mean = "a given function" if callable(self.mean) else f"{self.mean:.6g}"
        priors = self.free
        shown = self.layout.with_settings(
            [None if name in priors else self.hyperparameters[name] for name in self.layout.names]
        )
        lines = [
            f"y ~ Normal(f({', '.join(self.inputs.columns)}), noise_sd), {len(self.y)} rows",
            f"f ~ Gaussian process with mean {mean} and kernel {shown.kernel}",
            *(f"{name} ~ {self.hyperparameters[name]}" for name in priors),
        ]
        if isinstance(self.noise_sd, np.ndarray):
            lines.append("noise_sd is known for each row")
        elif isinstance(self.noise_sd, float):
            lines.append(f"noise_sd = {self.noise_sd:.6g}")
        elif self.noise_floor:
            lines.append(f"any noise_sd below {self.noise_floor:.3g} acts as that value")
        dates = zip(self.inputs.columns, self.inputs.first_dates, strict=True)
        return "\n".join(lines + [f"{c} is in days since {day}" for c, day in dates if day])

    def __repr__(self) -> str:
        return f"GaussianProcess(\n  {self.describe().replace('\n', '\n  ')}\n)"

    def _positions(self, wanted: Sequence[str]) -> set[int]:
        """Return the positions of the numbers that have these names or roles."""
        names = list(self.hyperparameters)
        roles = [role for role in kernels.HYPERPARAMETERS if any(n.startswith(role) for n in names)]
        for name in wanted:
            check_known("hyperparameter", name, dict.fromkeys(names + roles))
        found = [n for n in names if any(f"{n}_".startswith(f"{name}_") for name in wanted)]
        if unknown := [name for name in found if name in self.free]:
            raise ValueError(f"fixed names {unknown[0]}, which has a prior: give it a number")
        return set(map(names.index, found))

    def _with_settings(self, settings: Sequence[Setting]) -> Self:
        noise_sd = self.noise_sd if isinstance(self.noise_sd, np.ndarray) else settings[-1]
        return self._with(layout=self.layout.with_settings(settings[:-1]), noise_sd=noise_sd)

    def _with(self, **changes: Any) -> Self:
        changed = copy.copy(self)
        vars(changed).update(changes)
        return changed


def _average(y: Array) -> float:
    """Return the mean, without the rounding that would make a constant seem to vary about it."""
    return float(y[0] if y[0] == y[-1] and np.ptp(y) == 0 else y.mean())


def _is_per_row(noise_sd: Any) -> bool:
    return np.ndim(noise_sd) > 0


def _checked_noise(noise_sd: Any) -> float | Array | ScalePrior | None:
    if noise_sd is None or isinstance(noise_sd, ScalePrior):
        return noise_sd
    noise = as_vector("noise_sd", noise_sd)
    if (noise < 0).any():
        raise ValueError(f"noise_sd must not be negative, but is {noise.min()}")
    return noise if _is_per_row(noise_sd) and noise.any() else float(noise[0])
