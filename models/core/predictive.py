"""Predictions at new rows, for the latent mean and for a new observation."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.checks import as_probability
from exactbayes.models.core.result import Marginal


class Predictive(NamedTuple):
    """The two predictive distributions, each an (n_new,) ``Mixture``. They differ by noise."""

    latent: Marginal
    observed: Marginal

    @classmethod
    def average(cls, predictives: Sequence[Self], weights: Sequence[float]) -> Self:
        """Average several models' predictions at the same rows with the given probabilities."""
        return cls(*(side[0].average(side, weights) for side in zip(*predictives, strict=True)))

    def table(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the mean, and each distribution's sd and equal-tailed interval of mass `prob`.

        The columns are ``mean``, ``sd_latent``, ``sd_observed``, ``latent_lower``,
        ``latent_upper``, ``observed_lower`` and ``observed_upper``.
        """
        tail = (1 - as_probability("prob", prob)) / 2
        columns = {
            "mean": self.latent.mean(),
            "sd_latent": self.latent.std(),
            "sd_observed": self.observed.std(),
        }
        for name, mixture in self._asdict().items():
            bounds = mixture.ppf(np.array([[tail], [1 - tail]]))
            columns[f"{name}_lower"], columns[f"{name}_upper"] = bounds
        return pd.DataFrame(columns)
