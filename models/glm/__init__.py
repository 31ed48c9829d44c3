"""The engine of generalised linear models with a normal prior on the coefficients."""
