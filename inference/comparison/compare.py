"""Compare models of the same observations by their evidence."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from exactbayes.inference.observations import check_comparable
from exactbayes.models.core import layout
from exactbayes.models.core.bayes_factors import in_words, plain_number
from exactbayes.models.core.checks import as_generator, as_positive, check_known
from exactbayes.models.core.predictive import Predictive
from exactbayes.models.core.protocol import Model
from exactbayes.models.core.result import Exact
from exactbayes.models.core.types import Seed
from exactbayes.models.data.frames import indexed_like
from exactbayes.models.data.labelled import by_name

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.inference.marginal_likelihood import Evidence

# Those of `evidence` that can hold for several models at once.
OPTIONS = "method", "potentials", "precision", "max_evaluations", "max_seconds", "runs", "executor"
_SENSITIVITY = (
    "How this depends on the priors was not computed: see evidence_by_scale(model, name) for a "
    "PyMC model, and bayes_factor_by_scale for a term of a regression."
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Models ranked by posterior probability.

    Attributes
    ----------
    table
        By model, the most probable first: ``log_evidence``, ``log_bf`` against the first model and
        ``probability``, each with its standard error; ``bf10``, which is exp(``log_bf``); ``bic``
        where defined; and ``method``.
    results
        Each model's `Exact` or `Evidence`.
    notes
        Which evidences are unreliable, and why. What depends on them is NaN in the table.
    """

    table: pd.DataFrame
    results: Mapping[Any, Exact | Evidence]
    notes: tuple[str, ...] = ()

    @property
    def best(self) -> Any:
        """The name of the most probable model."""
        self._require_reliable()
        return self.table.index[0]

    def predictive(self, new: Any, model: Any = None) -> Predictive:
        """Average the models' predictions by probability, or take those of the named `model`."""
        if model is None:
            self._require_reliable()
            weights = self.table["probability"]
        else:
            check_known("model", model, self.results)
            weights = pd.Series({model: 1.0})
        parts = [_predictive(name, self.results[name], new) for name in weights.index]
        return Predictive.average(parts, weights.tolist())

    def predict(self, new: Any, prob: float = 0.95, *, model: Any = None) -> pd.DataFrame:
        """Tabulate `predictive`, with intervals of mass `prob`."""
        return indexed_like(new, self.predictive(new, model).table(prob))

    def _require_reliable(self) -> None:
        if self.notes:
            raise ValueError(f"the models cannot be ranked: {self.notes[0]}")

    def _sections(self) -> list[layout.Section]:
        table = self.table[["log_evidence", "error", "probability"]].copy()
        table["log_evidence"] = table["log_evidence"].map("{:.3f}".format)
        table.insert(2, "BF against first", self.table["log_bf"].map(plain_number))
        return [("", [self._verdict(), *self.notes]), ("", [table]), ("", [_SENSITIVITY])]

    def _verdict(self) -> str:
        if self.notes:
            return "The models cannot be ranked."
        first, second = self.table.index[:2]
        log_bf, probability = -self.table["log_bf"].iloc[1], self.table["probability"].iloc[0]
        weight = in_words(log_bf).replace(" ", " evidence ").replace("none", "no evidence for")
        return (
            f"Model {first} is the most probable ({probability:.3g}). The data are "
            f"{plain_number(log_bf)} times as probable under it as under the runner-up, model "
            f"{second}: {weight} it."
        )

    def __repr__(self) -> str:
        return layout.as_text(self._sections(), 80)

    def _repr_html_(self) -> str:
        return layout.as_html(self._sections())


class _Entry(NamedTuple):
    result: Exact | Evidence
    log_evidence: float
    error: float
    constant: str | None = None
    doubt: str | None = None


def compare_models(
    models: Mapping[Any, Model | pm.Model | Evidence] | Sequence[Model | pm.Model | Evidence],
    *,
    prior: Mapping[Any, float] | Sequence[float] | None = None,
    seed: Seed = None,
    **options: Any,
) -> Comparison:
    """Rank the library's models (by exact evidence), plain PyMC models (by SMC), or a mix.

    Parameters
    ----------
    models
        By name, or a list. All must describe the same observations. A finished `Evidence` may
        stand for its model.
    prior
        Prior weights of the models, equal by default. A dict or a Series is matched by name.
    **options
        Passed to `evidence` for each PyMC model, such as ``precision`` or ``potentials``.
    """
    for option in options:
        check_known("option", option, OPTIONS)
    named = dict(models) if isinstance(models, Mapping | pd.Series) else dict(enumerate(models))
    if len(named) < 2:
        raise ValueError("models must hold at least two models")
    log_prior = _log_prior(prior, list(named))
    check_comparable(named)
    rng = as_generator(seed)
    entries = {name: _evaluate(name, model, rng, options) for name, model in named.items()}
    if len({entry.constant for entry in entries.values()}) > 1:
        priors = "; ".join(f"{n}: {e.constant or 'proper priors'}" for n, e in entries.items())
        raise ValueError(f"the arbitrary constants of improper priors do not cancel ({priors})")
    table = _tabulate(entries, log_prior)
    table["bic"] = [_bic(named[name]) for name in table.index]
    table["method"] = [entries[name].result.method for name in table.index]
    notes = tuple(
        f"the evidence of {n} is unreliable: {e.doubt}" for n, e in entries.items() if e.doubt
    )
    return Comparison(table, {name: entry.result for name, entry in entries.items()}, notes)


def _log_prior(prior: Mapping[Any, float] | Sequence[float] | None, names: list) -> NDArray:
    if prior is None:
        return np.zeros(len(names))
    if isinstance(prior, Mapping | pd.Series):  # as text, since 0, 1, ... are names here too
        prior = {str(name): weight for name, weight in prior.items()}
    weights = by_name("prior", prior, names)
    if np.shape(weights) != (len(names),):
        raise ValueError(f"prior has {np.size(weights)} weights for {len(names)} models")
    pairs = zip(names, weights, strict=True)
    return np.log([as_positive(f"the prior of {name}", weight) for name, weight in pairs])


def _evaluate(name: Any, model: Any, rng: np.random.Generator, options: dict[str, Any]) -> _Entry:
    if isinstance(model, Model):
        exact = model.exact()
        if exact.log_evidence is None:
            raise ValueError(f"model {name} states no log evidence")
        return _Entry(exact, exact.log_evidence, exact.error, exact.arbitrary_constant)
    from exactbayes.inference.marginal_likelihood import Evidence, evidence

    if isinstance(roles := options.get("potentials"), Mapping):  # some are other models' names
        own = getattr(model, "named_vars", ())
        options = options | {"potentials": {k: v for k, v in roles.items() if k in own} or None}
    found = model if isinstance(model, Evidence) else evidence(model, seed=rng, **options)
    doubt = None if found.reliable else found.reason
    return _Entry(found, found.log_evidence, found.standard_error, doubt=doubt)


def _tabulate(entries: Mapping[Any, _Entry], log_prior: NDArray) -> pd.DataFrame:
    log_evidence, error = np.array([(e.log_evidence, e.error) for e in entries.values()]).T
    trusted = np.where([bool(e.doubt) for e in entries.values()], np.nan, log_evidence)
    order = np.argsort(-(trusted + log_prior), kind="stable")
    best, identity = order[0], np.eye(len(entries))
    probability = special.softmax(trusted + log_prior)
    # The errors are independent, and d probability[i] / d log_evidence[j] is p[i] (δ[i, j] - p[j]).
    slopes = probability[:, None] * (identity - probability)
    columns = {
        "log_evidence": log_evidence,
        "error": error,
        "log_bf": trusted - trusted[best],
        "log_bf_error": np.hypot(error, error[best]) * (1 - identity[best]),
        "bf10": np.exp(trusted - trusted[best]),
        "probability": probability,
        "probability_error": np.linalg.norm(slopes * error, axis=1),
    }
    index = pd.Index(list(entries), name="model", tupleize_cols=False)
    return pd.DataFrame(columns, index=index).iloc[order]


def _bic(model: Any) -> float:
    with contextlib.suppress(ValueError):  # the maximum of the likelihood may not exist
        return model.bic() if hasattr(model, "bic") else np.nan
    return np.nan


def _predictive(name: Any, result: Exact | Evidence, new: Any) -> Predictive:
    predictive = result.predictive(new) if hasattr(result, "predictive") else None
    if not isinstance(predictive, Predictive):
        raise ValueError(f"model {name} has no exact predictive distribution to average")
    return predictive
