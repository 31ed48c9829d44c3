"""The reference posterior and evidence of a generalised linear model with one grouping factor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.result import Exact, Marginal, labels
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.glm.exact.group_effects import GroupedPoints, draw_effects
from exactbayes.models.glm.exact.group_integral import integrate_groups
from exactbayes.models.glm.exact.group_posterior import GroupedPosterior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.scale import CoefficientScale, HasRatios
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.thinning import kish_size
from exactbayes.models.questions.result import Questions

if TYPE_CHECKING:
    from exactbayes.models.glm.exact.loo import GLMLeaveOneOut

# Points times rows, and the limits on the points, for the integral and again for the effects.
_WORK, _FEWEST_POINTS, _MOST_POINTS = 2e7, 2048, 8192


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class GroupedExact(Questions, HasRatios):
    """The posterior of ``beta``, of the groups' sds, correlation and effects, and the evidence."""

    design: Design
    scale: CoefficientScale
    _rows: Rows
    _given: GroupedPoints

    @classmethod
    def solve(
        cls, posterior: GroupedPosterior, rows: Rows, design: Design, scale: CoefficientScale
    ) -> Self:
        """Integrate the posterior and label the result."""
        size = int(np.clip(_WORK / len(posterior.groups.rows.y), _FEWEST_POINTS, _MOST_POINTS))
        integral = integrate_groups(posterior, size)
        given = GroupedPoints(posterior, integral, size)
        dims, coords = {"beta": ["coefficient"]}, {"coefficient": list(design.columns)}
        for term in posterior.terms:
            dims, coords = dims | term.dims, coords | term.coords
        builders: dict[str, Callable[[], Marginal]] = {}
        for name in given.reported:
            names = labels(name, *(coords[dim] for dim in dims.get(name, ())))
            builders |= {label: partial(given.marginal, name, j) for j, label in enumerate(names)}
        for term, places in posterior.places.items():
            names = labels(f"effect_{term.name}", term.term.levels, term.term.columns)
            entries = ((code, j) for code in range(posterior.groups.size) for j in places)
            builders |= {
                n: partial(given.effect, *at) for n, at in zip(names, entries, strict=True)
            }
        return cls(
            marginals=LazyMarginals(builders),
            log_evidence=integral.log_integral,
            method=integral.method,
            error=integral.error,
            # The integral's points come in mirrored pairs, and the effects use only some of them.
            effective_draws=min(kish_size(integral.weights) / 2, kish_size(given.weights)),
            dims=dims,
            coords=coords,
            design=design,
            scale=scale,
            _rows=rows,
            _given=given,
        )

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the marginals of all but the groups' own `effects`."""
        return self._tabulate(prob, effects=False)

    def effects(self, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate each group's departures from the coefficients."""
        return self._tabulate(prob, effects=True)

    def predictive(self, new: Any) -> Predictive:
        """Return the distributions of one trial at each new row, and of its mean.

        A row whose group was not fitted, or is not given, belongs to a new group.
        """
        codes, columns = zip(*(term.at(new) for term in self.design.groups), strict=True)
        forms = self._forms(self.design.offset_at(new), self.design.transform(new), columns)
        return self._given.predictive(codes[0], forms)

    def predict(self, new: Any, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate `predictive`, with intervals of mass `prob`."""
        return indexed_like(new, self.predictive(new).table(prob))

    def loo(self) -> GLMLeaveOneOut:
        """Predict each observation from all the others, the rest of its own group among them."""
        from exactbayes.models.glm.exact.group_loo import leave_out_each

        rows, terms = self._rows, self.design.groups
        forms = self._forms(rows.offset, rows.matrix, [term.matrix for term in terms])
        rows = rows._replace(offset=forms[:, 0], matrix=forms[:, 1:])
        return leave_out_each(self._given, rows, terms[0].codes, self.design.index)

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        posterior, points = self._given.posterior, self._given.integral.draw(size, rng)
        draws = {name: to.forward(x) for name, (x, to) in posterior.reported(points).items()}
        effects = draw_effects(posterior.groups, posterior.parameters(points), rng)
        for term, places in posterior.places.items():
            draws[f"effect_{term.name}"] = effects @ posterior.basis[places].T
        return draws

    def _combination(self, row: Array) -> Marginal:
        return self._given.integral.marginal(self._given.reported["beta"][0] @ row)

    def _draw_coefficients(self, size: int, rng: np.random.Generator) -> Array:
        return self._given.posterior.reported(self._given.integral.draw(size, rng))["beta"][0]

    def _forms(self, offset: Array | float, matrix: Array, columns: Sequence[Array]) -> Array:
        """Return (n, 1 + p + k) rows whose eta is their product with one, u and the effects."""
        (mean, root), basis = self._given.posterior.coefficients, self._given.posterior.basis
        return np.column_stack([offset + matrix @ mean, matrix @ root, np.hstack(columns) @ basis])

    def _tabulate(self, prob: float, effects: bool) -> pd.DataFrame:
        chosen = [name for name in self.marginals if name.startswith("effect_") == effects]
        return Exact(marginals={name: self.marginals[name] for name in chosen}).summary(prob)
