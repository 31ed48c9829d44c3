"""Maximum likelihood for a generalised linear model."""
