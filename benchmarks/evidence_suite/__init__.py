"""PyMC models with known evidence and known marginals, chosen to hurt.

Each case writes its model inside a ``pm.Model`` context and returns the true answer, found with
SciPy by algebra or by quadrature in up to three dimensions. The data are fixed.
"""

from benchmarks.evidence_suite import constraints, hierarchies, modes, regressions, shapes
from benchmarks.evidence_suite.case import SUITE, Case

__all__ = ["SUITE", "Case", "constraints", "hierarchies", "modes", "regressions", "shapes"]
