"""The figures that suit a result, by caption, for a report."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from matplotlib.figure import Figure

from exactbayes.inference.checks.verdict import Validation
from exactbayes.inference.plots import estimates, evidence, fits, marginals, residuals
from exactbayes.inference.plots.sources import Rows

type Figures = Iterator[tuple[str, Figure]]

_MAX_RESIDUALS = 10_000  # rows; beyond them the residuals can cost more than the fit


def figures(result: Any, prob: float = 0.95, terms: Iterable[str] = ()) -> Figures:
    """Yield each figure that shows a result to a reader, after its caption.

    `terms` are those of a regression or an ANOVA whose Bayes factors get a curve.
    """
    exact: Any = result.exact if isinstance(result, Validation) else result
    if exact is None:
        return
    if hasattr(exact, "slab_prior"):
        yield "Prior and posterior", estimates.plot_prior_posterior(exact, prob)
    if hasattr(exact, "inclusion"):
        yield "Inclusion probabilities", evidence.plot_probabilities(exact)
    if estimates.coefficients(exact):
        yield "Coefficients", estimates.plot_forest(exact, prob=prob)
    if any(name.startswith("corr[") for name in exact.marginals):
        yield "Posterior mean correlations", estimates.plot_correlations(exact)
    try:
        model = exact.fitted_model()
    except ValueError:  # a claim, or a file that holds no model
        model = None
    if hasattr(model or exact, "slab_scale"):
        yield "The Bayes factor under narrower and wider priors", evidence.plot_bayes_factor(exact)
    elif model is not None:
        yield from _regression_figures(exact, model, prob, terms)


def _regression_figures(exact: Any, model: Any, prob: float, terms: Iterable[str]) -> Figures:
    for term in terms:
        yield f"The Bayes factor for {term} by prior width", evidence.plot_bayes_factor(exact, term)
    if hasattr(model, "kernel") or getattr(getattr(model, "design", None), "source", None):
        yield from _fit_figures(exact, prob)
        if len(model.observed["y"]) <= _MAX_RESIDUALS:
            with suppress(ValueError):  # where the family refuses to leave one out
                yield "Residuals", residuals.plot_residuals(exact)


def check_figures(result: Any) -> Figures:
    """Yield the figures of the numerical check, or an exact result's marginals alone."""
    is_check = isinstance(result, Validation)
    exact = result.exact if is_check else result
    if exact is not None and exact.marginals:
        yield "Marginal posteriors", marginals.plot_marginals(result)
    if is_check and result.idata is not None:
        yield "Draws against the exact distribution", marginals.plot_ecdf(result)
    if is_check and result.evidence is not None:
        yield "Evidence", evidence.plot_evidence(result)


def _fit_figures(exact: Any, prob: float) -> Figures:
    rows, kernel = Rows.of(exact), getattr(exact.fitted_model(), "kernel", None)
    if rows.are_numbers(1):
        yield "The fit", fits.plot_fit(exact, prob=prob)
        if " + " in str(kernel):
            yield "Components", fits.plot_components(exact, prob=prob)
    elif rows.are_numbers(2) and kernel is not None:
        yield "The fit", fits.plot_map(exact)
    elif rows.predictors:
        yield "Conditional effects", fits.plot_effects(exact, prob=prob)
