"""The table of models, and what follows from averaging over it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import linalg, special

from exactbayes.models.anova.exact.models import Models
from exactbayes.models.anova.exact.posterior import Posterior
from exactbayes.models.anova.exact.predictors import predictors_of
from exactbayes.models.anova.identification import list_models
from exactbayes.models.anova.layout import Layout
from exactbayes.models.core.bayes_factors import bayes_factor
from exactbayes.models.core.checks import as_count, check_known
from exactbayes.models.core.progress import progress
from exactbayes.models.core.result import Marginal, labels, summarise
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.formula.factor import tidy_label
from exactbayes.models.numerics.lazy import LazyMarginals
from exactbayes.models.numerics.stretch import Stretch
from exactbayes.models.priors.coefficients import ZELLNER_CONSTANT
from exactbayes.models.questions.predictors import Predictors
from exactbayes.models.questions.result import Questions
from exactbayes.models.selection.exact.subsets import subset_table

_DRAWS_PER_NODE = 3  # at the least: each value of the g's gives a whole t, not a point
_ORDER_ERROR = 3e-3  # the standard error aimed at, so that an order's log is within 0.01


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class AnovaExact(Questions):
    """Every model that respects marginality, each equally probable beforehand.

    The `marginals` (``mu``, ``sigma`` and each ``effect``), the draws and `log_evidence` are those
    of the full model, as is ``to_pymc()``.

    Attributes
    ----------
    log_bf10
        The full model against the one with the random terms alone.
    """

    log_bf10: float
    _models: Models
    _included: NDArray[np.bool_]  # (n_models, n_terms); the first model is empty, the last is full
    _log_bf10: Array
    _errors: Array  # of each model's log evidence

    @classmethod
    def of(cls, layout: Layout) -> Self:
        """Integrate every model."""
        models, subsets = Models(layout), list_models([term.variables for term in layout.fixed])
        found = []
        with progress(f"{len(subsets)} models") as advance:
            for subset in subsets:
                found.append(models.log_evidence(subset))
                advance(len(found) / len(subsets))
        evidences, errors = np.transpose(found)
        *effects, mu = linalg.block_diag(layout.effects, 1)
        named = dict(zip(labels("effect", layout.effect_names), effects, strict=True))
        combinations = {"mu": mu, "sigma": None} | named
        return cls(
            marginals=LazyMarginals(
                {k: partial(models.marginal, c) for k, c in combinations.items()}
            ),
            log_evidence=evidences[-1],
            method="quadrature" if models.strata else "importance sampling",
            error=float(errors[-1]),
            effective_draws=_DRAWS_PER_NODE * models.n_nodes,
            arbitrary_constant=ZELLNER_CONSTANT,
            dims={"effect": ["effect_name"]},
            coords={"effect_name": layout.effect_names},
            log_bf10=float(evidences[-1] - evidences[0]),
            _models=models,
            _included=np.array([np.isin(models.full, subset) for subset in subsets]),
            _log_bf10=evidences - evidences[0],
            _errors=errors,
        )

    @property
    def bf10(self) -> float:
        """The Bayes factor of the full model against the random terms alone."""
        return bayes_factor(self.log_bf10)

    def best_models(self, count: int = 10) -> pd.DataFrame:
        """Tabulate the `count` most probable models, best first.

        The columns are ``terms`` (a tuple), ``probability``, ``log_bf10`` and ``bf10`` against the
        model with the random terms alone, and ``error``, the standard error of ``log_bf10``.
        """
        best = np.argsort(-self._log_bf10, kind="stable")[: as_count("count", count)]
        probability = special.softmax(self._log_bf10)[best]
        table = subset_table(self._names, self._included[best], probability, self._log_bf10[best])
        return table.assign(error=np.hypot(self._errors[best], self._errors[0]) * (best > 0))

    @property
    def models(self) -> pd.DataFrame:
        """The whole table of `best_models`, labelled by each model's terms."""
        table = self.best_models(len(self._errors))
        names = [" + ".join(terms) or "(none)" for terms in table.pop("terms")]
        return table.set_axis(pd.Index(names, name="model"))

    @property
    def inclusion(self) -> pd.Series:
        """Each term's posterior probability of being in the model."""
        return self.effects["probability"].rename("inclusion")

    @property
    def effects(self) -> pd.DataFrame:
        """Each term's prior and posterior inclusion probability, and its inclusion Bayes factors.

        ``log_bf10`` compares all models that have the term with all that lack it.
        ``matched_log_bf10`` leaves out those with an interaction that contains the term, and those
        that lack one of its lower terms, so that the models differ in pairs by this term alone.
        """
        parts = [set(term.variables) for term in self._models.layout.fixed]
        rows = []
        for own, has in zip(parts, self._included.T, strict=True):
            matched = self._included[:, [other < own for other in parts]].all(axis=1)
            matched &= ~self._included[:, [other > own for other in parts]].any(axis=1)
            factors = self._compare(has, ~has), self._compare(has & matched, ~has & matched)
            rows.append([has.mean(), special.softmax(self._log_bf10)[has].sum(), *factors])
        columns = ["prior", "probability", "log_bf10", "matched_log_bf10"]
        return pd.DataFrame(rows, pd.Index(self._names, name="term"), columns)

    def means(self, *factors: str, prob: float = 0.95) -> pd.DataFrame:
        """Tabulate the model-averaged mean at each combination of the levels of `factors`.

        By default they are all the factors. The levels of the others count equally, covariates are
        at their means, and random effects are zero.
        """
        predictors = self._predictors
        rows, index = predictors.means(list(dict.fromkeys(factors or predictors.levels)))
        return summarise(map(self._average.marginal, rows), prob).set_axis(index)

    def pairwise(self, factor: str, prob: float = 0.95) -> pd.DataFrame:
        """Return the `contrasts` of all pairs, labelled by ``first`` and ``second``.

        ``log_bf10`` is against the full model with the two means equal. It is not adjusted for the
        number of pairs.
        """
        table = self.contrasts(factor, prob=prob, bayes_factor=False)
        means, levels = self._predictors.means([factor])
        rows = np.array([first - second for first, second in itertools.combinations(means, 2)])
        pairs = pd.MultiIndex.from_tuples(
            itertools.combinations(levels, 2), names=["first", "second"]
        )
        return table.assign(log_bf10=self._log_bayes_factors(rows, [])[:, 0]).set_axis(pairs)

    def order(self, factor: str, increasing: Sequence[Any]) -> pd.Series:
        """Weigh the claim that the marginal means of these levels increase in the order given.

        Returns its ``probability`` in the models that have the factor, its log Bayes factors
        against those models unconstrained (``log_bf_unconstrained``) and against the models without
        the factor (``log_bf10``), and the standard ``error`` of the first.
        """
        check_known("factor", factor, self._predictors.levels)
        levels = [str(tidy_label(level)) for level in increasing]
        if isinstance(increasing, str) or len(set(levels)) < max(len(levels), 2):
            raise ValueError("an order is a list of two or more different levels, the lowest first")
        has = self._included[:, self._names.index(factor)]
        steps = np.diff(self._predictors.means([factor], {factor: levels})[0], axis=0)
        log_chance, error = self._log_chance(steps, has)
        # The levels are exchangeable, so all orders are equally probable beforehand.
        log_bf = log_chance + special.gammaln(len(levels) + 1)
        found = {"probability": np.exp(log_chance), "log_bf_unconstrained": log_bf}
        found |= {"log_bf10": log_bf + self._compare(has, ~has), "error": error}
        return pd.Series(found, name=f"{factor}: {' < '.join(levels)}")

    def joint_draws(self, size: int, rng: np.random.Generator) -> Draws:
        """Draw ``mu``, ``sigma`` and ``effect`` in the full model."""
        drawn, sigma = self._models.full_posterior.draw(size, rng)
        effect = drawn[:, :-1] @ self._models.layout.effects.T
        return {"mu": drawn[:, -1], "sigma": sigma, "effect": effect}

    @property
    def _names(self) -> list[str]:
        return [term.name for term in self._models.layout.fixed]

    @cached_property
    def _predictors(self) -> Predictors:
        return predictors_of(self._models.layout)

    def _combination(self, row: Array) -> Marginal:
        return self._models.marginal(row)

    def _log_evidence_under(self, stretch: Stretch) -> float:
        return self._models.log_evidence_under(stretch)

    def _compare(self, first: NDArray[np.bool_], second: NDArray[np.bool_]) -> float:
        """Return the log Bayes factor of one set of models against another."""
        above, below = (
            special.logsumexp(self._log_bf10[s], b=1 / s.sum()) for s in (first, second)
        )
        return float(above - below)

    def _log_chance(self, steps: Array, among: NDArray[np.bool_]) -> tuple[float, float]:
        """Return log P(all `steps` > 0), averaged over these models, and its standard error."""
        evidences = self._log_bf10[among] - self.log_bf10 + cast(float, self.log_evidence)
        total, parts = -np.inf, []
        with progress("order") as advance:
            for k in np.argsort(-evidences):
                # A model adds at most its whole evidence, so the later ones need less care.
                share = special.expit(evidences[k] - total)
                if share < _ORDER_ERROR / len(evidences):
                    break
                model = np.flatnonzero(self._included[among][k]).tolist()
                parts.append(self._models.log_evidence_in_order(model, steps, _ORDER_ERROR / share))
                total = np.logaddexp(total, parts[-1][0])
                advance(len(parts) / len(evidences))
        errors = [np.exp(value - total) * error for value, error in parts]
        errors.append(special.softmax(evidences) @ self._errors[among])
        return min(total - special.logsumexp(evidences), 0.0), float(np.linalg.norm(errors))

    @cached_property
    def _average(self) -> Posterior:
        subsets = [np.flatnonzero(row).tolist() for row in self._included]
        return self._models.posterior(subsets, special.softmax(self._log_bf10))
