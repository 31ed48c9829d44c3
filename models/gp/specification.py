"""The data and the settings of a Gaussian process: all that its two sides share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_array
from exactbayes.models.core.types import Array
from exactbayes.models.gp.inputs import Inputs
from exactbayes.models.gp.layout import KernelLayout, Setting
from exactbayes.models.priors.scale import ScalePrior

type Mean = float | Callable[[Array], ArrayLike]

# The likelihood takes the noise sd to be (noise_sd^p + noise_floor^p)^(1/p): the larger of the
# two, with a gradient. With this p, a noise sd of 1.5 floors changes by 0.5%.
FLOOR_POWER = 8
MAX_INTEGRATED_ROWS = 3000  # of a dense matrix, which integrals and samplers factor again and again


@dataclass(frozen=True, eq=False, init=False, repr=False)
class ProcessSpecification:
    """The attributes of a `GaussianProcess`, every default filled in."""

    x: Array  # (n, n_inputs)
    y: Array  # (n,)
    noise_sd: float | Array | ScalePrior
    noise_floor: float  # the least noise sd in the likelihood; 0 unless `noise_sd` was left out
    mean: Mean
    inputs: Inputs
    layout: KernelLayout
    index: pd.Index  # the data's own labels of the rows
    n_dropped: int

    @property
    def settings(self) -> tuple[Setting, ...]:
        """The kernel's settings, then the noise sd: its root mean square if it varies by row."""
        if isinstance(self.noise_sd, np.ndarray):
            return *self.layout.settings, float(np.sqrt(np.mean(self.noise_sd**2)))
        return *self.layout.settings, self.noise_sd

    @property
    def hyperparameters(self) -> dict[str, Setting]:
        """The number or the prior of each hyperparameter, by its name in the PyMC model."""
        return dict(zip((*self.layout.names, "noise_sd"), self.settings, strict=True))

    @property
    def free(self) -> dict[str, int]:
        """The position among the settings of each hyperparameter that has a prior."""
        named = enumerate(self.hyperparameters.items())
        return {name: k for k, (name, setting) in named if isinstance(setting, ScalePrior)}

    def new_inputs(self, new: Any) -> Array:
        """Return new rows as numbers on the scale of `x`, (m, n_inputs)."""
        numbers = self.inputs.read("new", new)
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
