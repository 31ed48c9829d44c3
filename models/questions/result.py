"""Marginal means, contrasts and average effects: the questions that every regression can answer.

On the scale of the link each is ``row @ beta`` at a made-up design row, whose posterior a result
gives as it gives a coefficient's. Its Bayes factor is a ratio of two integrated evidences, which
unlike a posterior density stays accurate however far into the tail zero lies.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from exactbayes.models.core.checks import as_vector, check_known
from exactbayes.models.core.progress import progress
from exactbayes.models.core.result import Exact, Marginal, summarise
from exactbayes.models.core.types import Array
from exactbayes.models.data.labelled import weights_by_column
from exactbayes.models.numerics.distributions import SCORES, Tabulated
from exactbayes.models.numerics.line import EXP, Transform
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.questions.predictors import Names, Predictors, check_size
from exactbayes.models.questions.sensitivity import NARROWER, WIDER

type Scale = Literal["link", "response", "ratio"]
type Region = tuple[float, float] | None

# Draws times rows, about a second's work; and the draws' limits, which put the ends of a 95%
# interval within about 0.04 and 0.013 posterior sd.
_WORK, _FEWEST_DRAWS, _MOST_DRAWS = 4e7, 4000, 40_000
_SIGNS = {"ratio": "/"}  # between two levels in a label, where it is not a minus
_BLOCK = 2**20  # numbers in one working array


class Difference(NamedTuple):
    """``weights @ (mean at first - mean at second)``, for (m, p) design rows and (m,) offsets."""

    first: Array
    second: Array
    weights: Array
    offset: Array | float = 0.0

    @property
    def row(self) -> Array:
        """Its (p,) weights on the scale of the link, exactly zero where the rows agree."""
        return self.weights @ (self.first - self.second)


class Questions(Exact):
    """A result whose mean is a function of ``row @ beta``. Group effects are taken to be zero.

    Each table has a quantity's posterior ``mean``, ``sd`` and ``median``, its equal-tailed interval
    ``lower`` to ``upper`` of mass `prob`, and ``prob_positive``; and given a `region`, the
    probability ``prob_region`` of lying in it. A quantity that the design cannot estimate, as in an
    empty cell, is NaN unless the prior is stated for each coefficient.
    """

    _tests_contrasts: ClassVar[bool] = True

    def marginal_means(
        self,
        factors: Names = (),
        *,
        at: Mapping[str, Any] | None = None,
        scale: Literal["link", "response"] = "link",
        region: Region = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Tabulate the mean at each combination of the levels of `factors`, as R's emmeans does.

        The levels of the other factors count equally, covariates are at their means, and an offset
        is zero. `at` gives any predictor other values, one or several. With ``scale="response"``
        the average goes through the inverse link, and is a probability or a rate.
        """
        check_known("scale", scale, ["link", "response"])
        (rows, index), link = self._predictors.means(factors, at), self._transform(scale)
        table = self._summarise(rows, [self._marginal(row, link) for row in rows], region, prob)
        return table.drop(columns="prob_positive" if link else []).set_axis(index)

    def contrasts(
        self,
        factor: str,
        *,
        reference: Any = None,
        weights: Any = None,
        by: Names = (),
        at: Mapping[str, Any] | None = None,
        scale: Scale = "link",
        region: Region = None,
        prob: float = 0.95,
        bayes_factor: bool = True,
    ) -> pd.DataFrame:
        """Compare the `marginal_means` of a factor's levels: by default every pair.

        Parameters
        ----------
        reference
            A level to subtract from each of the others.
        weights
            Weights that sum to zero, as a list or a dict by level; or a dict of such, by name.
        by
            Predictors at each of whose levels the comparison is made.
        scale
            ``"response"`` compares probabilities or rates, and ``"ratio"`` gives the exponential
            of the contrast, an odds or rate ratio; ``prob_positive`` is then that it exceeds one.
        bayes_factor
            Whether to add ``bf10``, against the same model with this contrast zero, and
            ``bf10_narrower`` and ``bf10_wider``, with the contrast's prior sd quartered and
            doubled. A selection model has none, nor has a difference of probabilities or rates.
        """
        rows, cells = self._predictors.means([*self._predictors.names(by), factor], at)
        levels = cells.unique(-1)
        named = _contrast_weights(levels, reference, weights, _SIGNS.get(scale, "-"))
        check_size(len(named) * (count := len(rows) // len(levels)))
        index = pd.Index(list(named) * count, name="contrast")
        if cells.nlevels > 1:
            outer = cells[:: len(levels)].repeat(len(named)).to_frame(index=False).iloc[:, :-1]
            index = pd.MultiIndex.from_frame(outer.assign(contrast=index))
        differences = (
            Difference(means, means[np.flatnonzero(each)[:1]], each)
            for means in np.split(rows, count)
            for each in named.values()
        )
        return self._differences(differences, scale, region, prob, bayes_factor).set_axis(index)

    def average_effects(
        self,
        variables: Names | None = None,
        *,
        scale: Scale = "link",
        region: Region = None,
        prob: float = 0.95,
        bayes_factor: bool = True,
    ) -> pd.DataFrame:
        """Tabulate each predictor's effect, averaged over the fitted rows with the rest as it is.

        A covariate's effect is its slope, and a factor's the change from its first level to each
        other one. An offset stays as it is. The options are those of `contrasts`.
        """
        predictors, labels, sign = self._predictors, [], _SIGNS.get(scale, "-")
        varying = [name for name, column in predictors.data.items() if column.nunique() > 1]
        shares, offset = predictors.weights / predictors.weights.sum(), predictors.offset

        def differences() -> Iterator[Difference]:
            for name in varying if variables is None else predictors.names(variables):
                if name not in predictors.levels:
                    high, low, step = predictors.around(name)
                    labels.append((name, "slope"))
                    yield Difference(high, low, shares / step, offset)
                    continue
                first, *others = predictors.levels[name]
                low = predictors.fitted_rows(name, first)
                for level in others:
                    labels.append((name, f"{_label(level)} {sign} {_label(first)}"))
                    yield Difference(predictors.fitted_rows(name, level), low, shares, offset)

        table = self._differences(differences(), scale, region, prob, bayes_factor)
        return table.set_axis(pd.MultiIndex.from_tuples(labels, names=["predictor", "effect"]))

    def _combination(self, row: Array) -> Marginal:
        """Return the posterior of ``row @ beta``, for a (p,) row that is not zero."""
        raise NotImplementedError

    @cached_property
    def _predictors(self) -> Predictors:
        return self.fitted_model()._predictors()

    def _log_evidence_under(self, stretch: Stretch) -> float:
        return self.fitted_model()._log_evidence_of(stretch=stretch)

    def _draw_coefficients(self, size: int, rng: np.random.Generator) -> Array:
        return self.joint_draws(size, rng)["beta"]

    def _transform(self, scale: Scale) -> Transform | None:
        check_known("scale", scale, ["link", "response", "ratio"])
        inverse_link, ratio = self._predictors.link
        if scale == "ratio" and not ratio:
            raise ValueError('scale="ratio" is for a model of log odds or of log rates')
        return {"response": inverse_link, "ratio": EXP}.get(scale)

    def _marginal(self, row: Array, transform: Transform | None) -> Any:
        found = self._combination(row) if row.any() else _Sample(np.zeros(1))
        if transform is None:
            return found
        quantiles, mass = found.ppf(special.ndtr(SCORES)), special.softmax(-(SCORES**2) / 2)
        if getattr(found, "atoms", None) or not row.any():  # no table of quantiles holds an atom
            return _Sample(transform.forward(found.ppf(np.arange(0.5, 2000) / 2000)))
        mean = mass @ (values := transform.forward(quantiles))
        return Tabulated(quantiles, mean, np.sqrt(mass @ (values - mean) ** 2), transform)

    def _differences(
        self,
        differences: Iterator[Difference],
        scale: Scale,
        region: Region,
        prob: float,
        test: bool,
    ) -> pd.DataFrame:
        transform, rows, marginals, draws = self._transform(scale), [], [], None
        is_linear = scale == "ratio" or transform is None
        for each in differences:
            rows.append(each.row)
            if is_linear:
                marginals.append(self._marginal(rows[-1], transform))
                continue
            if draws is None:  # with one seed, so that a table is the same on every run
                size = int(np.clip(_WORK / len(each.first), _FEWEST_DRAWS, _MOST_DRAWS))
                draws = self._draw_coefficients(size, np.random.default_rng(0))
            marginals.append(_through_link(each, draws, transform))
        if not rows:
            raise ValueError("the model has no predictor that varies")
        table = self._summarise(np.array(rows), marginals, region, prob, float(scale == "ratio"))
        title = {"ratio": "ratio", "response": "difference on the scale of the response"}
        table.attrs["title"] = f"{title.get(scale, 'difference')}, with {prob:.0%} interval"
        table.attrs["is_ratio"] = scale == "ratio"
        if test and is_linear and self._tests_contrasts:
            usable = np.array(rows) * table["median"].notna().to_numpy()[:, None]
            with np.errstate(over="ignore"):
                factors = np.exp(self._log_bayes_factors(usable, [NARROWER, WIDER]))
            table[["bf10", "bf10_narrower", "bf10_wider"]] = factors
        return table

    def _summarise(
        self, rows: Array, marginals: list[Marginal], region: Region, prob: float, null: float = 0.0
    ) -> pd.DataFrame:
        table = summarise(marginals, prob)
        table["prob_positive"] = np.hstack([1 - each.cdf(null) for each in marginals])
        if region is not None:
            if np.shape(region) != (2,) or not region[0] < region[1]:
                raise ValueError(f"region must be (low, high), not {region!r}")
            ends = np.array([np.nextafter(float(region[0]), -np.inf), region[1]])
            table["prob_region"] = [np.diff(each.cdf(ends)).item() for each in marginals]
        if self._predictors.estimable:
            table[~self._predictors.estimable(rows)] = np.nan
        return table

    def _log_bayes_factors(self, rows: Array, scales: Sequence[float]) -> Array:
        """Test (m, p) rows under the model's prior and at these `scales`; a zero row gets NaN."""
        found = np.full((len(rows), 1 + len(scales)), np.nan)
        with progress("Bayes factors") as advance:
            for j in np.flatnonzero(rows.any(axis=1)):
                null, *others = (
                    self._log_evidence_under(Stretch(rows[[j]], s)) for s in (0, *scales)
                )
                found[j] = np.array([self.log_evidence, *others]) - null
                advance((j + 1) / len(rows))
        return found


class _Sample(NamedTuple):
    """The distribution of equally probable values."""

    values: Array

    def mean(self) -> Any:
        return self.values.mean()

    def std(self) -> Any:
        return self.values.std()

    def cdf(self, x: Any) -> Any:
        return np.searchsorted(np.sort(self.values), x, "right") / len(self.values)

    def ppf(self, q: Any) -> Any:
        return np.quantile(self.values, q)


def _through_link(difference: Difference, draws: Array, link: Any) -> Any:
    """Return a difference of means on the response's scale, at (K, p) draws of beta."""
    (first, second, weights, offset), parts = difference, []
    for block in np.array_split(draws, len(draws) * len(first) // _BLOCK + 1):
        high, low = (link.forward(offset + block @ rows.T) for rows in (first, second))
        parts.append((high - low) @ weights)
    return _Sample(np.concatenate(parts))


def _contrast_weights(
    values: pd.Index, reference: Any, weights: Any, sign: str
) -> dict[str, Array]:
    """Return the (L,) weights of each contrast among a factor's L levels, by name."""
    factor, levels, unit = values.name, tuple(map(_label, values)), np.eye(len(values))
    if len(levels) < 2:
        raise ValueError(
            f"give {factor} different values to compare, as in at={{{factor!r}: [0, 1]}}"
        )
    if weights is None:
        pairs: Any = itertools.combinations(range(len(levels)), 2)
        if reference is not None:
            check_known(f"{factor} level", _label(reference), levels)
            base = levels.index(_label(reference))
            pairs = [(j, base) for j in range(len(levels)) if j != base]
        check_size(len(pairs := list(pairs)))
        return {f"{levels[a]} {sign} {levels[b]}": unit[a] - unit[b] for a, b in pairs}
    if reference is not None:
        raise ValueError("give reference or weights, not both")
    is_several = isinstance(weights, Mapping) and not all(map(np.isscalar, weights.values()))
    named = {}
    for name, given in (weights if is_several else {"weights": weights}).items():
        named[name] = each = as_vector(
            "weights", weights_by_column("weights", given, levels).squeeze()
        )
        if not abs(each.sum()) < 1e-9 * np.abs(each).sum():
            raise ValueError(f"a contrast's weights sum to zero, and are not all zero: not {each}")
    return named


def _label(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)
