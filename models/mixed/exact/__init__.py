"""The exact side: effects and coefficients by algebra, and the few scales numerically."""
