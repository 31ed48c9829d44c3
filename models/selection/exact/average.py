"""Model-averaged coefficients and predictions.

Means and sds come from the walk over every subset, and distributions from the kept components.
Where the subsets were sampled, or the columns are too nearly collinear for a covariance matrix,
the moments come from the components too, which work with square roots.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np
import pandas as pd

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Marginal, labels
from exactbayes.models.core.types import Array
from exactbayes.models.numerics.lazy import Lazy
from exactbayes.models.numerics.mixture import Mixture
from exactbayes.models.numerics.thinning import thin_mixture
from exactbayes.models.selection.exact.components import Components
from exactbayes.models.selection.exact.space import SubsetSpace, Survey

FINE, COARSE = 512, 128  # components for a coefficient, and for each of perhaps many predictions
EFFECTIVE_DRAWS = 1e7  # independent draws that err as much as that thinning; from the benchmarks
_PROJECTED = 2**22  # rows times components in one working array
_ROWS_TABULATED = 256  # at once, which bounds the memory of their quantiles

type Parts = tuple[Array, Array, Array]  # locations, scales and weights of a mixture


class ModelAverage:
    """Averages over subsets of linear functions of the coefficients."""

    def __init__(self, space: SubsetSpace, survey: Survey) -> None:
        self._space, self._survey, self.components = space, survey, Components(space, survey.kept)
        self._df, self._recoding = space.scales.df, space.candidates.recoding

    def effective_draws(self) -> float:
        """Lower the accuracy of the kept subsets by that of the two later thinnings."""
        size, of_components = self.components.size_and_draws()
        variance = 1 / self._survey.effective_draws + 1 / of_components
        variance += (size > COARSE) / EFFECTIVE_DRAWS
        return 1 / variance if variance > 1e-20 else np.inf

    def marginals(self, columns: Sequence[str]) -> dict[str, Marginal]:
        """Return the marginals of the coefficients and of an unknown noise sd."""
        totals, moments = self._survey.moments, self._moments(self._recoding)
        marginals: dict[str, Marginal] = {}
        for j, label in enumerate(labels("beta", columns)):
            known = (moments[0][j], np.sqrt(moments[1][j])) if moments else None
            marginals[label] = Lazy(partial(self._coefficient, j), known)
        if not self._space.scales.known_noise:
            known = None
            if totals and self._df > 2:
                known = totals.noise_sd, np.sqrt(max(totals.noise_variance - totals.noise_sd**2, 0))
            marginals["sigma"] = Lazy(self.components.noise_sd, known)
        return marginals

    def predictive(self, rows: Array, offsets: Array) -> Predictive:
        """Return the predictive distributions at (m, p) rows of the design, with (m,) offsets."""
        noise = self.components.records["variance"]
        latent, observed = [], []
        for loc, squared in self._project(rows @ self._recoding):
            latent.append(self._thinned(loc, squared, COARSE))
            observed.append(self._thinned(loc, squared + noise, COARSE))
        return Predictive(self._batch(latent, offsets), self._batch(observed, offsets))

    def predict(self, rows: Array, offsets: Array, prob: float) -> pd.DataFrame:
        """Return `Predictive.table` at (m, p) rows, with the moments over every subset."""
        blocks = np.array_split(np.arange(len(rows)), len(rows) // _ROWS_TABULATED + 1)
        tables = [self.predictive(rows[block], offsets[block]).table(prob) for block in blocks]
        table = pd.concat(tables, ignore_index=True)
        if (totals := self._survey.moments) and (moments := self._moments(rows @ self._recoding)):
            table["mean"], table["sd_latent"] = moments[0] + offsets, np.sqrt(moments[1])
            table["sd_observed"] = np.sqrt(moments[1] + totals.noise_variance)
        return table

    def _moments(self, rows: Array) -> tuple[Array, Array] | None:
        """Return the means and variances of rows of candidates, if the walk's are accurate."""
        coordinates, totals = self._space.coordinates, self._survey.moments
        if not totals or self._df <= 2 or not coordinates.well_conditioned:
            return None
        working = rows @ coordinates.basis
        variances = np.vecdot(working @ totals.covariance, working)
        return rows @ coordinates.shift + working @ totals.mean, variances

    def _project(self, rows: Array) -> Iterator[tuple[Array, Array]]:
        n_blocks = len(rows) * len(self.components.weights) // _PROJECTED + 1
        for block in np.array_split(rows, n_blocks):
            yield from zip(*self.components.project(block), strict=True)

    @cached_property
    def _coefficients(self) -> list[Parts]:
        return [self._thinned(*each, FINE) for each in self._project(self._recoding)]

    def _coefficient(self, column: int) -> Mixture:
        """Return one coefficient's mixture, with the exact probability on its atom."""
        parts = self._coefficients[column]
        loc, scale, weights = (part[parts[1] > 0] for part in parts)
        in_term = self._space.subsets.members[:, column]
        has_constant = self._recoding[column, ~self._space.subsets.members.any(axis=0)].any()
        inclusion = 1.0 if has_constant else self._survey.inclusion[in_term].prod()
        if len(loc) == 0:  # no kept subset has it: one component with its moments will do
            moments = self._moments(self._recoding[[column]])
            if not moments or moments[1] <= 0:
                return Mixture(0.0, 0.0)
            loc, weights = moments[0] / inclusion, np.ones(1)
            variance = moments[1] / inclusion - (1 - inclusion) * loc**2
            scale = np.sqrt(np.abs(variance) * (1 - 2 / self._df))
        weights = weights * (inclusion / weights.sum())
        if inclusion < 1:
            loc, scale, weights = np.r_[0.0, loc], np.r_[0.0, scale], np.r_[1 - inclusion, weights]
        return Mixture(loc, scale, self._df, weights)

    def _thinned(self, loc: Array, squared: Array, size: int) -> Parts:
        """Thin the components. Those with no spread, all at zero, become one leading atom."""
        weights, spread = self.components.weights, squared > 0
        if spread.all():
            return thin_mixture(loc, np.sqrt(squared), weights, size)
        loc, scale, kept = thin_mixture(
            loc[spread], np.sqrt(squared[spread]), weights[spread], size
        )
        return np.r_[0.0, loc], np.r_[0.0, scale], np.r_[weights[~spread].sum(), kept]

    def _batch(self, mixtures: list[Parts], offsets: Array) -> Mixture:
        """Stack mixtures, padding the short ones with weightless copies of their last component."""
        size = max((len(loc) for loc, _, _ in mixtures), default=1)
        stacked = np.zeros((3, len(mixtures), size))
        for row, parts in enumerate(mixtures):
            count = len(parts[0])
            stacked[:, row, :count] = parts
            stacked[:2, row, count:] = stacked[:2, row, count - 1 : count]
        return Mixture(stacked[0] + offsets[:, None], stacked[1], self._df, stacked[2])
