"""Hold the subset sampler's stated errors against enumeration.

``python -m benchmarks.selection_calibration [seeds]`` prints a table for the manual.
"""

import sys

import numpy as np
import pandas as pd

from benchmarks.harness import markdown
from benchmarks.selection import correlated
from exactbayes.models import BetaBinomial, JZSPrior, SpikeSlabRegression
from exactbayes.models.priors.coefficients import GPrior, NormalInverseGamma
from tests.selection.cases import sampler_of


def cases():
    rng, select = np.random.default_rng(3), SpikeSlabRegression
    yield "25 terms, correlation 0.4", select(*correlated(200, 25, 0.15), GPrior())
    X, y = correlated(100, 22, 0.1, shared=10)
    yield "22 terms, correlation 0.99, JZS", select(X, y, JZSPrior(), BetaBinomial())
    yield "the same, a stated slab", select(X, y, NormalInverseGamma(0, 1, 2, 2))
    X, noise = correlated(180, 20, 0, shared=2)
    X[:, 2:7:2] = X[:, 1:7:2] + 0.15 * rng.normal(size=(180, 3))
    for total, signs in ((7, [1, 1, -1]), (11, [1, 1, -1, -1])):
        X[:, total] = X[:, total + 1 :][:, : len(signs)] @ signs + 0.15 * rng.normal(size=180)
    y = X[:, [1, 3, 5, 7, 8, 11, 12, 13]] @ [1.5, 1.5, 1.5, 1.5, -1.5, 1.5, 1.5, 1.5] + 2.5 * noise
    yield "20 terms, near copies and near sums", select(X, y)
    y = 8 * (X[:, 1] - X[:, 2]) + noise
    yield "a pair that matters only together", select(X, y, None, 0.02)
    X, y = correlated(60, 20, 0.3)
    X[:, 2], X[:, 5] = X[:, 1], X[:, 3] + X[:, 4]
    yield "exactly collinear columns", select(X, y)
    yield "20 terms, 15 rows", select(*correlated(15, 20, 0.5))
    data = pd.DataFrame(rng.normal(size=(120, 5)), columns=list("abcde"))
    data = data.assign(f=rng.choice(list("xyz"), 120), y=0.5 * data.a * data.b + noise[:120])
    formula = "y ~ (a + b + c + d + e + f)^2"
    yield "21 terms with interactions and a factor", select.from_formula(formula, data, None, 0.2)


def row(name, model, seeds):
    exact = model.exact()
    truth, surveys = exact.inclusion.to_numpy(), [sampler_of(model).survey(s) for s in range(seeds)]
    misses = np.array([each.inclusion for each in surveys]) - truth
    z = misses / np.array([each.inclusion_error for each in surveys])
    known = [each for each in surveys if each.log_evidence is not None]
    evidence = np.array([(each.log_evidence - exact.log_evidence) / each.error for each in known])
    numbers = np.sqrt(np.mean(z**2)), np.abs(z).max(), np.abs(misses).max()
    spread = np.sqrt(np.mean(evidence**2)) if known else np.nan
    return name, z.size, *(f"{x:.2g}" for x in (*numbers, spread))


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 10
    header = "case", "probabilities", "rms z", "largest z", "largest miss", "evidence's rms z"
    print(markdown(header, [row(name, model, seeds) for name, model in cases()]))
