"""The exact side of the tests: closed forms and quadrature."""
