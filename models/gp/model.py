"""Regression with a Gaussian process prior on the function and normal noise."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.core import checks
from exactbayes.models.core.answer import Answer, describe_samples, listed, priors_in, rows_used
from exactbayes.models.core.protocol import SamplingForm, Subset
from exactbayes.models.core.result import with_model
from exactbayes.models.core.types import Array, Seed
from exactbayes.models.data.frames import as_frame, pick
from exactbayes.models.data.missing import Missing, complete_rows
from exactbayes.models.gp import default_priors
from exactbayes.models.gp.classical import GaussianProcessMLE
from exactbayes.models.gp.exact import routes
from exactbayes.models.gp.exact.fixed import GaussianProcessExact, closed_form
from exactbayes.models.gp.exact.search import LikelihoodSurface
from exactbayes.models.gp.inputs import Inputs
from exactbayes.models.gp.kernels import Constant, Kernel, Linear, Matern
from exactbayes.models.gp.layout import ROLES, KernelLayout, Setting
from exactbayes.models.gp.specification import MAX_INTEGRATED_ROWS, Mean, ProcessSpecification
from exactbayes.models.priors.scale import ScalePrior

if TYPE_CHECKING:
    import pymc as pm

_RESTARTS = 4  # bands of the length scale, between the closest inputs and the farthest
_TREND_SIZE = 2.5  # prior sds of y for each sd of an input; a least-squares slope is at most 1
_MAX_SAMPLED_ROWS = 100_000  # of an O(n) kernel: the samplers then take minutes
_CHECKED_ROWS = 1000  # the dense density of `to_pymc` then takes about a second to check


class GaussianProcess(ProcessSpecification):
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
    trend
        Whether to add a straight line of unknown level and slope, which forecasts then follow.
    missing
        Rows with missing or infinite values are an error unless this is ``"drop"``.
    """

    def __init__(
        self,
        x: Any,
        y: ArrayLike,
        *,
        kernel: Kernel | None = None,
        noise_sd: Any = None,
        mean: Mean | None = None,
        trend: bool = False,
        missing: Missing = "raise",
    ) -> None:
        rows = {"x": x, "y": y} | ({"noise_sd": noise_sd} if np.ndim(noise_sd) else {})
        kept = dict(zip(rows, complete_rows(missing, **rows)[0], strict=True))
        vars(self).update(_response=str(getattr(y, "name", None) or "y"))
        (inputs, numbers), y = Inputs.of(kept["x"]), checks.as_vector("y", kept["y"])
        index, noise_sd = (
            checks.shared_index(**kept),
            _checked_noise(kept.get("noise_sd", noise_sd)),
        )
        if not callable(mean):
            mean = _average(y) if mean is None else checks.as_number("mean", mean)
        layout = KernelLayout.of(Matern() if kernel is None else kernel, inputs, numbers)
        vars(self).update(
            x=numbers, y=y, noise_sd=noise_sd, mean=mean, inputs=inputs, layout=layout
        )
        vars(self).update(_x=copy.deepcopy(kept["x"]))
        vars(self).update(index=index, n_dropped=len(checks.shared_index(**rows)) - len(y))
        self.mean_at(numbers)  # refuses a function of the wrong shape
        floor = default_priors.NOISE_FLOOR * default_priors.spread(self) if noise_sd is None else 0
        vars(self).update(noise_floor=floor)
        if trend:
            vars(self).update(layout=KernelLayout.of(self._with_trend(), inputs, numbers))
        if None in self.settings:
            vars(self).update(vars(self._with_settings(default_priors.with_default_priors(self))))

    @classmethod
    def from_formula(cls, formula: str, data: Any, **options: Any) -> Self:
        """Build the model of ``"y ~ x1 + x2"``, whose terms are columns; `options` are as above."""
        response, _, right = formula.partition("~")
        names = [name.strip().strip("`") for name in (response, *right.split("+"))]
        if not all(names) or len(set(names)) < len(names):
            raise ValueError(f"formula must have the form 'response ~ input', not {formula!r}")
        table = pick(as_frame("data", data), names)
        return cls(table[names[1:]], table[names[0]], **options)

    @property
    def kernel(self) -> Kernel:
        """The kernel, with every hyperparameter a number or a prior."""
        return self.layout.kernel

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, under its name in the PyMC model."""
        return {"y": self.y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same inputs and the very same prior."""
        checks.check_same_rows(x=self.index.to_series(), y=observed["y"])
        return self._with(y=checks.as_vector("y", observed["y"]))

    @with_model
    def exact(self) -> GaussianProcessExact:
        """Return the evidence and the posterior, with the free hyperparameters integrated out."""
        if not self.free:
            return closed_form(self, routes.choose_solver(self, "evaluate"))
        from exactbayes.models.gp.exact.integrated import IntegratedExact

        return IntegratedExact.of(self, default_priors.plausible_values(self))

    def optimize(
        self, *, restarts: int = _RESTARTS, fixed: str | Sequence[str] = (), seed: Seed = 0
    ) -> Self:
        """Return the model whose hyperparameters, all numbers, maximise the marginal likelihood.

        The search starts from the given numbers, and again from `restarts` places that suit the
        data. Priors only suggest starts. `fixed` names numbers to keep: ``"period"`` means every
        period, ``"period_2"`` that of the second kernel. The mean stays as it is, and so does a
        noise sd that is 0 or given by row.
        """
        known_noise = isinstance(self.noise_sd, np.ndarray) or self.noise_sd == 0
        spare = {leaf.amplitude for leaf in self.layout.leaves if leaf.is_spare}
        kept = self._positions([fixed] if isinstance(fixed, str) else fixed)
        kept |= spare - {*self.free.values()}
        moving = [k for k in range(len(self.settings) - known_noise) if k not in kept]
        if not moving:
            return self
        best: dict[str, Any] = dict(
            self._maximise(moving, checks.as_count("restarts", restarts, 0), seed).coef
        )
        values: dict[str, Any] = {**self.hyperparameters, **best}
        settings = [float(value) for value in values.values()]
        return self._with_settings(settings)._with(noise_floor=0)

    def mle(self) -> GaussianProcessMLE:
        """Maximise the marginal likelihood over the hyperparameters that have priors."""
        if not self.free:
            raise ValueError("there is nothing to estimate: no hyperparameter has a prior")
        return self._maximise(list(self.free.values()), _RESTARTS, 0)

    def bic(self) -> float:
        """Return -2 max log L + d log n, maximised over the d hyperparameters with priors."""
        return len(self.free) * np.log(len(self.y)) - 2 * self.mle().log_likelihood

    def prior_paths(self, new: Any, count: int = 1, *, seed: Seed = None) -> Array:
        """Draw (count, m) paths of the process at m new rows, before seeing any observation."""
        x, count = self.new_inputs(new), checks.as_count("count", count)
        return self.mean_at(x) + routes.prior_draws(
            self.layout, x, count, checks.as_generator(seed)
        )

    def to_pymc(self) -> pm.Model:
        """Return the PyMC model. Its attribute ``gp`` is the ``pm.gp.Marginal``."""
        self._check_sampled_rows()
        from exactbayes.models.gp.sampled.pymc_model import build

        return build(self)

    def sampling_form(self) -> SamplingForm:
        """Return the form that drives the samplers."""
        self._check_sampled_rows()
        from exactbayes.models.gp.sampled.sampling_form import build

        units = default_priors.plausible_values(self)[0]
        form = build(self, units)
        if not (self.layout.is_markov and len(self.y) > _CHECKED_ROWS):
            return form
        rows = np.random.default_rng(0).choice(len(self.y), _CHECKED_ROWS, replace=False)
        noise_sd = self.noise_sd[rows] if isinstance(self.noise_sd, np.ndarray) else self.noise_sd
        few = self._with(x=self.x[rows], y=self.y[rows], noise_sd=noise_sd)
        which = f"a random {len(rows):,} of the {len(self.y):,} rows"
        return form._replace(subset=Subset(few.to_pymc(), build(few, units).model, which))

    def describe(self) -> str:
        """State the model and its priors in words, one statement a line."""
        mean = "a given function" if callable(self.mean) else f"{self.mean:.6g}"
        numbers = [None if isinstance(s, ScalePrior) else s for s in self.layout.settings]
        kernel = self.layout.with_settings(numbers).kernel
        rows = f"{len(self.y)} rows" + f" ({self.n_dropped} dropped)" * bool(self.n_dropped)
        lines = [
            f"y ~ Normal(f({', '.join(self.inputs.columns)}), noise_sd), {rows}",
            f"f ~ Gaussian process with mean {mean} and kernel {kernel}",
            *(f"{name} ~ {self.hyperparameters[name]}" for name in self.free),
        ]
        if isinstance(self.noise_sd, np.ndarray):
            lines.append("noise_sd is known for each row")
        elif isinstance(self.noise_sd, float):
            lines.append(f"noise_sd = {self.noise_sd:.6g}")
        elif self.noise_floor:
            lines.append(f"any noise_sd below {self.noise_floor:.3g} acts as that value")
        lines += [f"{name} is in days since {day}" for name, day in self.inputs.first_dates.items()]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return f"GaussianProcess(\n  {self.describe().replace('\n', '\n  ')}\n)"

    def _facts(self, exact: GaussianProcessExact, bayes_factors: Any) -> Answer:
        response, inputs = vars(self)["_response"], listed(self.inputs.columns)
        return Answer(
            question=f"How does {response} vary with {inputs}?",
            analysis=f"Gaussian process regression of {response} on {inputs} ({len(self.y)} rows)",
            prior=priors_in(self.describe()),
            data=[rows_used(len(self.y), self.n_dropped)],
            samples=describe_samples([response], [self.y]),
            headline={name: name for name in self.free},
            notes=exact.describe_modes().splitlines(),
        )

    def _recipe(self) -> dict[str, Any]:
        x = vars(self)["_x"]
        noise_sd = None if self.noise_floor else self.noise_sd  # only the default has a floor
        settings = {"kernel": self.kernel, "noise_sd": noise_sd, "mean": self.mean}
        y = pd.Series(self.y, checks.index_of(x), name=vars(self)["_response"])
        return {"x": x, "y": y, **settings}

    def _with_trend(self) -> Kernel:
        """Add a level, and a slope in each input that varies, with wide normal priors."""
        if not (size := _TREND_SIZE * default_priors.spread(self)):
            raise ValueError(
                "no trend can be scaled to the data, as y does not vary about the mean"
            )
        named = zip(self.inputs.columns, self.x.T, strict=True)
        slopes = (Linear(size / t.std(), t.mean(), columns=n) for n, t in named if np.ptp(t))
        return sum(slopes, self.kernel) + Constant(size)

    def _maximise(self, moving: list[int], restarts: int, seed: Seed) -> GaussianProcessMLE:
        sizes = {leaf.amplitude for leaf in self.layout.leaves if not leaf.is_spare}
        if {*sizes, len(self.layout.names)} <= {*moving} and not default_priors.spread(self):
            raise ValueError("y does not vary about the mean, so the likelihood has no maximum")
        solver, names = routes.choose_solver(self, "optimize"), list(self.hyperparameters)
        plausible = default_priors.plausible_values(self)
        surface = LikelihoodSurface(solver, self.settings, moving, plausible)
        peak = surface.modes(restarts, checks.as_generator(seed))[0]
        values = pd.Series(surface.values(peak.location), names, name="coef")
        return GaussianProcessMLE(values.iloc[moving], values.iloc[-1], peak.height, surface, peak)

    def _check_sampled_rows(self) -> None:
        """Refuse a PyMC model that no sampler would finish."""
        instead = "That is the limit for PyMC and the samplers: use exact() or optimize() alone."
        if not self.layout.is_markov:
            routes.check_dense_rows("x", len(self.y), instead, MAX_INTEGRATED_ROWS)
        if len(self.y) > _MAX_SAMPLED_ROWS:
            raise ValueError(f"x has {len(self.y):,} rows, over {_MAX_SAMPLED_ROWS:,}. {instead}")

    def _positions(self, wanted: Sequence[str]) -> set[int]:
        """Return the positions of the numbers that have these names or roles."""
        names = list(self.hyperparameters)
        roles = [role for role in ROLES if any(name.startswith(role) for name in names)]
        for name in wanted:
            checks.check_known("hyperparameter", name, dict.fromkeys(names + roles))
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


def _checked_noise(noise_sd: Any) -> float | Array | ScalePrior | None:
    if noise_sd is None or isinstance(noise_sd, ScalePrior):
        return noise_sd
    noise = checks.as_vector("noise_sd", noise_sd)
    if (noise < 0).any():
        raise ValueError(f"noise_sd must not be negative, but is {noise.min()}")
    return noise if np.ndim(noise_sd) and noise.any() else float(noise[0])
