"""The PyMC side of a normal linear model. It shares no arithmetic with the exact side."""
