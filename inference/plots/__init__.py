"""Figures of posteriors, checks and fits. Each function returns its matplotlib figure."""

from exactbayes.inference.plots.evidence import plot_bayes_factor, plot_evidence, plot_probabilities
from exactbayes.inference.plots.fits import plot_correlations, plot_fit, plot_paths
from exactbayes.inference.plots.marginals import plot_ecdf, plot_marginals

__all__ = [
    "plot_bayes_factor",
    "plot_correlations",
    "plot_ecdf",
    "plot_evidence",
    "plot_fit",
    "plot_marginals",
    "plot_paths",
    "plot_probabilities",
]
