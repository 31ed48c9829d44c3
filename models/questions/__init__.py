"""Questions about a fit: contrasts, means, effects, and how far a prior sways a Bayes factor."""
