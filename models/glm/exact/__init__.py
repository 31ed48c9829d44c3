"""The reference posterior of a generalised linear model, by numerical integration."""
