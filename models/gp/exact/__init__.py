"""The exact side: the likelihood in closed form, and its integral over the hyperparameters."""
