"""Notice draws that all sit under a finite penalty, written in place of "impossible".

To a sampler, ``switch(allowed, 0, -1e10)`` is a flat plain: if no draw happens to be allowed,
nothing leads there, and every run agrees on -1e10. The graph still shows the other branch.
"""

from collections.abc import Collection, Iterator

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from exactbayes.inference.graph.model import BatchedModel, split, total
from exactbayes.inference.graph.search import dependents, operation
from exactbayes.inference.marginal_likelihood.record import PENALTIES, Check
from exactbayes.inference.marginal_likelihood.target.priors import FLATTENING
from exactbayes.inference.marginal_likelihood.target.target import Target
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.inference.marginal_likelihood.weights import thinned
from exactbayes.models.core.types import Array

_N_DRAWS = 32  # a region that holds a fifth of the posterior escapes them once in a thousand times
_STEEP = 6.0  # nats: a region that 1e5 draws miss then holds at most 0.004 of the evidence
_FLOOR = -20.0  # about log(1e-9), the mildest floor that is put under a density
_SENTINEL = -1e8  # a hand-written term this low is far more often a penalty than a fit
_ARITHMETIC = ps.Mul, ps.Add, ps.Sub, ps.Cast  # by which a condition becomes a number
_REGIONAL = (
    ps.LT,
    ps.LE,
    ps.GT,
    ps.GE,
    ps.IsNan,
    ps.IsInf,
    ps.Cast,
    ps.IntDiv,
    ps.Trunc,
    *FLATTENING,
)
_FAULT = (
    "every draw lies under a large finite penalty, so the region that the model allows may not "
    "have been found: write -inf for what is impossible, or better, give the variables a prior "
    "that keeps to that region"
)


def check_penalties(target: Target, points: Array, rng: np.random.Generator) -> Check:
    """Check the posterior, given points (m, dim) drawn from it."""
    terms, batched = target.terms, target.batched
    continuous, discrete = target.densities.draw(thinned(points, _N_DRAWS), rng)
    values = split(continuous, batched.shapes) + discrete
    graphs = [*terms.prior.values(), *terms.likelihood]
    stuck = _is_penalised(batched, graphs, values) or _is_on_a_floor(terms, values)
    return Check.that(PENALTIES, not stuck, _FAULT)


def check_prior_penalties(target: Target, points: Array) -> Check:
    """Check the prior, given points (m, dim) drawn from it."""
    values = target.values_at(thinned(points, _N_DRAWS))
    stuck = _is_penalised(target.batched, list(target.terms.prior.values()), values)
    return Check.that(PENALTIES, not stuck, _FAULT)


def _is_penalised(batched: BatchedModel, graphs: list[Variable], values: list[Array]) -> bool:
    """Say whether the other outcome of some condition would raise the density at every draw."""
    for result, forced in _other_outcomes(batched, graphs):
        affected = total(graph for graph in graphs if result in ancestors([graph]))
        gain = graph_replace(affected, {result: forced}) - affected
        function = batched.function([gain, pt.neq(result, forced).sum()])
        gains, n_changed = function(len(values[0]), *values)
        if np.all((gains > _STEEP * n_changed) & (n_changed > 0)):
            return True
    return False


def _other_outcomes(
    batched: BatchedModel, graphs: list[Variable]
) -> Iterator[tuple[Variable, Variable]]:
    """Yield each quantity that a condition decides, with its value if that held, or did not."""
    varying = dependents(graphs, batched.values_of(batched.continuous))
    for result, node in varying.items():
        inputs = node.inputs
        if isinstance(operation(result), ps.Switch):
            is_hard = any(isinstance(x, Constant) and np.isinf(x.data).all() for x in inputs[1:])
            conditions = [] if is_hard else inputs[:1]
        else:
            is_arithmetic = isinstance(operation(result), _ARITHMETIC)
            conditions = [x for x in inputs if is_arithmetic and x.dtype == "bool"]
        for condition in (x for x in conditions if _holds_in_a_region(x, varying)):
            for outcome in pt.ones_like(condition), pt.zeros_like(condition):
                yield result, node.op(*(outcome if x is condition else x for x in inputs))


def _holds_in_a_region(condition: Variable, varying: Collection[Variable]) -> bool:
    """An equality of reals has no volume: it is a density's special case, as for a shape of 1."""
    steps = (x for x in ancestors([condition]) if x in varying)
    return any(isinstance(operation(x), _REGIONAL) or x.dtype.startswith("int") for x in steps)


def _is_on_a_floor(terms: Terms, values: list[Array]) -> bool:
    """Look at the Potentials' values, for a floor or a penalty that the graph does not show."""
    batched, size = terms.batched, len(values[0])
    continuous = batched.values_of(batched.continuous)
    potentials = terms.likelihood[len(batched.model.observed_RVs) :]
    totals = [term.sum() for term in potentials if dependents([term], continuous)]
    if not totals:
        return False
    function, n_continuous = batched.function(totals), len(continuous)
    # A likelihood that is constant where it is not zero changes further out; a floor does not.
    wider = [x.mean(axis=0) + 3 * (x - x.mean(axis=0)) for x in values[:n_continuous]]
    here = np.array(function(size, *values))
    beyond = np.array(function(size, *wider, *values[n_continuous:]))
    is_flat = np.ptp(np.hstack([here, beyond]), axis=1) == 0
    return bool(np.any(here.max(axis=1) < np.where(is_flat, _FLOOR, _SENTINEL)))
