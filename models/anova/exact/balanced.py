"""The evidences of a balanced design, by nested quadrature in one dimension.

The terms span orthogonal subspaces, each inside one error stratum: that of a random term, or the
residual one. With c rows' worth of information on each effect, the response has the variance

    v = σ² (1 + c h)    in the stratum of a random term whose g is h,
    v + c g σ²          on a fixed term in that stratum.

So the strata are independent given σ², and the terms of a stratum are independent given v. The
integrands are smooth in the logs of σ², h and g, where the trapezoid rule converges geometrically.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.anova.layout import Layout, Term, cell_codes, varies_within
from exactbayes.models.core.types import Array

ERROR = 1e-5  # of a log evidence; finer rules move it by less
_DEPTH = 16.0  # nats below its peak at which an integrand is cut off
_GRID = np.linspace(0, 1, 40)  # half as many again as a resolved peak needs
_RESOLVED = 26  # points of the grid above that depth, which puts them under 0.8 sd apart
_STEP = 0.6  # over log g, in standard deviations of the narrowest possible peak


class _Space(NamedTuple):
    """A subspace's dimension and sum of squares; and the c and the prior scale of its term."""

    df: int
    squares: float
    information: float = 0.0
    scale: float = 1.0


@dataclass(frozen=True, eq=False)
class Strata:
    """The sums of squares of a balanced design.

    Attributes
    ----------
    errors
        What the full model leaves of each random term's stratum, and last of the residual one.
    homes
        The position in `errors` of each of the fixed `terms`.
    """

    errors: list[_Space]
    terms: list[_Space]
    homes: list[int]

    @classmethod
    def of(cls, layout: Layout, y: Array) -> Self | None:
        """Project the centred response `y`; None if the design is not balanced."""
        if (within := _within_if_balanced(layout)) is None:
            return None
        slopes = [set(term.variables) for term in layout.random]
        own = [within.intersection(term.variables) for term in layout.fixed]
        homes = [slopes.index(each) if each in slopes else len(slopes) for each in own]
        terms, errors = [], []
        for term in layout.fixed:
            y, space = _project(y, term, np.zeros(len(y), np.intp))
            terms.append(space)
        for place, term in enumerate(layout.random):
            y, space = _project(y, term, layout.groups[str(term.group)].codes)
            used = sum(each.df for each, home in zip(terms, homes, strict=True) if home == place)
            errors.append(space._replace(df=space.df - used - (not term.variables)))
        left = len(y) - 1 - sum(each.df for each in terms + errors)
        return cls([*errors, _Space(left, float(y @ y))], terms, homes)

    def log_evidence(self, model: Sequence[int]) -> float:
        """Return the log evidence of the model that has these fixed terms."""
        spaces = self.terms + self.errors
        df, total = sum(each.df for each in spaces), sum(each.squares for each in spaces)
        least = self.errors[-1].squares / df  # σ² is hardly ever smaller
        strata = [self._stratum(place, model, total / least) for place in range(len(self.errors))]
        lower, upper = np.log(least) - 4, np.log(total / df) + 3 + 3 * _DEPTH / df
        integral = _integrate(
            lambda s: np.sum([each(np.exp(s)) for each in strata], axis=0), lower, upper
        )
        return float(integral) - (df * np.log(2 * np.pi) + np.log(df + 1)) / 2

    def _stratum(self, place: int, model: Sequence[int], spread: float) -> Callable[[Array], Array]:
        """Return a stratum's log likelihood as a function of σ². No c g is far above `spread`."""
        error, here = self.errors[place], [j for j, home in enumerate(self.homes) if home == place]
        rules = [_term_rule(self.terms[j], spread) for j in here if j in model]
        df = error.df + sum(self.terms[j].df for j in here if j not in model)
        squares = error.squares + sum(self.terms[j].squares for j in here if j not in model)

        def given_both(noise: Array, variance: Array) -> Array:
            own = -(df * np.log(variance) + squares / variance) / 2
            return own + sum(rule(noise, variance) for rule in rules)

        def given_noise(noise: Array) -> Array:
            def integrand(log_h: Array) -> Array:
                variance = noise[..., None] * (1 + error.information * np.exp(log_h))
                return given_both(noise[..., None], variance) + log_prior(log_h, error.scale)

            lower, upper = _range(error._replace(df=df), spread)
            return _integrate(integrand, np.full(noise.shape, lower), np.full(noise.shape, upper))

        return given_noise if error.information else lambda noise: given_both(noise, noise)


def log_prior(log_g: Array, scale: Array | float) -> Array:
    """Return the log density of log g, where g ~ InverseGamma(1/2, scale² / 2)."""
    return np.log(scale / np.sqrt(2 * np.pi)) - (log_g + scale**2 * np.exp(-log_g)) / 2


def _within_if_balanced(layout: Layout) -> set[str] | None:
    """Return the within factors, if the cells, and each subject's cells, are equally full."""
    factors, n = layout.factors, len(layout.y)
    if len(layout.groups) > 1 or any(set(t.variables) - factors.keys() for t in layout.fixed):
        return None
    crossings, within = [list(factors.values())], set()
    for group in layout.groups.values():
        within = {name for name, factor in factors.items() if varies_within(factor, group).any()}
        crossings.append([group, *(factors[name] for name in within)])
    for crossed in crossings:
        counts = np.bincount(cell_codes(crossed, n))
        if np.ptp(counts) or len(counts) < np.prod([float(len(f.levels)) for f in crossed]):
            return None
    return within


def _project(y: Array, term: Term, codes: NDArray[np.intp]) -> tuple[Array, _Space]:
    """Take the fit of a term, with effects for each level of `codes`, off the response."""
    sums = np.column_stack([np.bincount(codes, y * column) for column in term.columns.T])
    information = float((term.columns**2).sum()) / sums.size
    fit = np.vecdot(term.columns, sums[codes]) / information
    return y - fit, _Space(sums.size, fit @ fit, information, term.scale)


def _range(space: _Space, spread: float) -> tuple[float, float]:
    """Bound log g: below by the fall of the prior, above by the tail past the largest effects."""
    largest = max(space.scale**2, spread / space.information)
    df = space.df + 1
    return np.log(space.scale**2 / df) - 4, np.log(largest) + 2 * _DEPTH / df


def _term_rule(term: _Space, spread: float) -> Callable[[Array, Array], Array]:
    """Return a fixed term's log likelihood, integrated over its g, as a function of σ² and v."""
    step = _STEP / np.sqrt((term.df + 1) / 2)
    log_g = np.arange(*_range(term, spread), step)
    added, log_weights = term.information * np.exp(log_g), log_prior(log_g, term.scale)

    def log_likelihood(noise: Array, variance: Array) -> Array:
        total = variance[..., None] + noise[..., None] * added
        return _log_sum(log_weights - term.df / 2 * np.log(total) - term.squares / 2 / total, step)

    return log_likelihood


def _integrate(log_density: Callable[[Array], Array], lower: Array, upper: Array) -> Array:
    """Return a batch of log integrals, narrowing each range until the grid resolves its peak."""
    last = len(_GRID) - 1
    while True:
        step = (upper - lower) / last
        values = log_density(lower[..., None] + (upper - lower)[..., None] * _GRID)
        high = values >= values.max(axis=-1, keepdims=True) - _DEPTH
        first, final = high.argmax(axis=-1), last - high[..., ::-1].argmax(axis=-1)
        if (final - first + 1 >= _RESOLVED).all():
            return _log_sum(values, step)
        lower, upper = lower + step * (first - 1), lower + step * (final + 1)


def _log_sum(values: Array, step: Array | float) -> Array:
    top = values.max(axis=-1, keepdims=True)
    # Far below the top, exp would underflow, which is slow.
    return top[..., 0] + np.log(step * np.exp(np.maximum(values - top, -50)).sum(axis=-1))
