"""Figures of answers, fits and checks. Each takes a result as it is, and returns its figure."""

from exactbayes.inference.plots.estimates import (
    plot_correlations,
    plot_forest,
    plot_prior_posterior,
)
from exactbayes.inference.plots.evidence import plot_bayes_factor, plot_evidence, plot_probabilities
from exactbayes.inference.plots.fits import (
    plot_components,
    plot_effects,
    plot_fit,
    plot_forecast,
    plot_map,
    plot_paths,
)
from exactbayes.inference.plots.gallery import check_figures, figures
from exactbayes.inference.plots.marginals import plot_ecdf, plot_marginals
from exactbayes.inference.plots.residuals import plot_residuals

__all__ = [
    "check_figures",
    "figures",
    "plot_bayes_factor",
    "plot_components",
    "plot_correlations",
    "plot_ecdf",
    "plot_effects",
    "plot_evidence",
    "plot_fit",
    "plot_forecast",
    "plot_forest",
    "plot_map",
    "plot_marginals",
    "plot_paths",
    "plot_prior_posterior",
    "plot_probabilities",
    "plot_residuals",
]
