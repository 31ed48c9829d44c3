"""Logistic regression: the record of data and prior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from exactbayes.models.core.checks import check_known
from exactbayes.models.core.types import Array
from exactbayes.models.data.missing import Missing
from exactbayes.models.glm.classical.group_mle import GroupedMLE
from exactbayes.models.glm.exact.group_result import GroupedExact
from exactbayes.models.glm.model import GeneralisedLinearModel
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.scale import CoefficientScale
from exactbayes.models.logistic.classical import LogisticMLE
from exactbayes.models.logistic.exact import LINKS, LogisticExact
from exactbayes.models.logistic.response import Response, read_response
from exactbayes.models.priors.groups import GroupSD

if TYPE_CHECKING:
    from exactbayes.models.logistic.sampled import PyMCLogit


@dataclass(frozen=True, eq=False, init=False, repr=False)
class LogisticRegression(GeneralisedLinearModel):
    """y[i] ~ Binomial(trials[i], logistic(X[i] @ beta)), with a normal prior on beta.

    Parameters
    ----------
    X
        (n, p) numbers, used as given: no intercept is added.
    y
        (n,) values with two labels, such as 0/1, False/True or no/yes, whatever their case and the
        spaces around them; or (n,) successes with `trials`; or (n, 2) successes and failures.
    prior
        A `NormalPrior` in the coefficients' units, or a `DesignScaledPrior`. The default is
        ``DesignScaledPrior(2.5)``, made wider only where the data reject that scale.
    trials
        One number, or (n,).
    success
        The label whose probability is modelled. By default it is the one that means yes, or else
        the second in sorted order or in the order of the categories.
    link
        ``"probit"`` puts the normal distribution function in the logistic's place, and 1.5 in
        that of the default prior's 2.5.
    weights
        (n,) whole numbers: how many times each row was observed.
    group_sd, group_eta
        For a formula's group terms: the prior of their sds, one or a dict of them, and the LKJ
        shape of their correlations.
    features
        A feature map, applied to `X` and to new rows.
    missing
        Rows with missing or infinite values are an error unless this is ``"drop"``.
    """

    response: Response
    link: str
    _results = LogisticExact, GroupedExact

    def __init__(
        self,
        X: Any,
        y: Any,
        prior: Prior | None = None,
        *,
        trials: Any = None,
        success: Any = None,
        link: Literal["logit", "probit"] = "logit",
        weights: Any = None,
        group_sd: GroupSD = None,
        group_eta: float = 2.0,
        features: Callable[[Any], Any] | None = None,
        missing: Missing = "raise",
    ) -> None:
        X, y, trials, weights = self._drop(missing, X=X, y=y, trials=trials, weights=weights)
        check_known("link", link, LINKS)
        response = read_response(y, trials, success)
        by_row = {"trials": trials} if np.ndim(trials) else {}
        self._read(X, features, prior, weights, y=y, **by_row)
        if not self.weights @ response.trials:
            raise ValueError("every row that has trials has the weight zero")
        vars(self).update(response=response, y=response.successes)
        vars(self).update(link=link, _likelihood=LINKS[link])
        for term in self.design.groups:
            if np.bincount(term.codes, self.weights * self.trials).max() < 2:
                raise ValueError(
                    f"{term.label} cannot be identified: no level of {term.factor} has two trials"
                )
        self._read_groups(group_sd, group_eta)

    @property
    def success(self) -> str:
        """The label whose probability is modelled."""
        return self.response.success

    @property
    def trials(self) -> Array:
        """The number of trials in each row, (n,), of which `y` are successes."""
        return self.response.trials

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of other successes in the same trials, under the same prior."""
        other = super().with_observed(observed)
        response = replace(
            self.response, successes=other.y, trials=self.trials[self._rows.observations]
        )
        return other._replace(response=response, y=response.successes)

    def mle(self, n_agq: int | None = None) -> LogisticMLE | GroupedMLE:
        """Return the maximum-likelihood fit; raise `SeparationError` where there is none."""
        fit = LogisticMLE(self._likelihood, self._rows, self.design, self._scale)
        fit.success = self.success
        return self._grouped_mle(fit, n_agq) if self.group_priors else fit

    def describe(self) -> str:
        """State the model, the label that is a success, and the prior."""
        law = "Binomial(trials, p)" if self.response.counted else "Bernoulli(p)"
        successes, trials = self.weights @ self.y, self.weights @ self.trials
        lines = [
            self._heading(f"{'Logistic' if self.link == 'logit' else 'Probit'} regression"),
            f"y ~ {law} with {self.link}(p) = {self._describe_predictor()}",
            f"success is {self.success!r}: {successes:.0f} of {trials:.0f} trials",
            self._describe_prior(),
        ]
        return "\n".join(lines)

    @property
    def _scale(self) -> CoefficientScale:
        if self.link == "logit":
            return CoefficientScale(f"log odds of {self.success!r}", "odds_ratio")
        return CoefficientScale(f"probit of the probability of {self.success!r}", None)

    @property
    def _rows(self) -> Rows:
        return super()._rows._replace(trials=self.trials)

    def _pymc_likelihood(self) -> PyMCLogit:
        from exactbayes.models.logistic.sampled import PyMCLogit, PyMCProbit

        return (PyMCLogit if self.link == "logit" else PyMCProbit)(self.response.counted)
