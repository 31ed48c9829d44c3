"""What a link makes of the coefficients: log odds, probits or log rates."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class CoefficientScale(NamedTuple):
    """The coefficients' `meaning` in words, and the name of exp(beta) if it has one."""

    meaning: str
    ratio: str | None


class HasRatios:
    """A result that serves every link, and gives exp(beta) under the name that it has there."""

    scale: CoefficientScale

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(beta) under the logit link, with intervals of mass `prob`.

        A posterior gives the median, as the far tail would decide the mean.
        """
        return self._ratios("odds_ratio", prob)

    def rate_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(beta) for counts, as `odds_ratios` does."""
        return self._ratios("rate_ratio", prob)

    def _ratios(self: Any, name: str, prob: float) -> pd.DataFrame:
        if name != self.scale.ratio:
            raise ValueError(
                f"coefficients of the {self.scale.meaning} give no {name.replace('_', ' ')}s: "
                "use summary()"
            )
        columns = list(self.design.columns)
        table = self.summary(prob)[: len(columns)].filter(["coef", "median", "lower", "upper"])
        with np.errstate(over="ignore"):
            ratios = np.exp(table.rename(columns={"coef": name})).set_axis(columns)
        ratios.attrs = {"title": name.replace("_", " "), "is_ratio": True}
        return ratios
