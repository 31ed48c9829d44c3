"""What a link makes of the coefficients: log odds, probits or log rates."""

from typing import NamedTuple

import pandas as pd


class CoefficientScale(NamedTuple):
    """The coefficients' `meaning` in words, and the name of exp(beta) if it has one."""

    meaning: str
    ratio: str | None


class HasRatios:
    """A result that serves every link, and gives exp(beta) under the name that it has there."""

    scale: CoefficientScale

    def odds_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(beta) under the logit link, with intervals of mass `prob`."""
        return self._ratios(self._checked("odds_ratio"), prob)

    def rate_ratios(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate exp(beta) for counts, with intervals of mass `prob`."""
        return self._ratios(self._checked("rate_ratio"), prob)

    def _ratios(self, name: str, prob: float) -> pd.DataFrame:
        raise NotImplementedError

    def _checked(self, name: str) -> str:
        if name != self.scale.ratio:
            raise ValueError(
                f"coefficients of the {self.scale.meaning} give no {name.replace('_', ' ')}s: "
                "use summary()"
            )
        return name
