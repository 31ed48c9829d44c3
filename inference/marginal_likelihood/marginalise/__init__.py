"""Sum or integrate variables out before sampling the rest."""
