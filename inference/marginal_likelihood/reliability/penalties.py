"""Notice draws that all sit under a finite penalty, written in place of "impossible".

To a sampler, ``switch(allowed, 0, -1e10)`` is a flat plain: if no draw happens to be allowed,
nothing leads there, and every run agrees on -1e10. The graph still shows the other branch.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor import scalar as ps
from pytensor.graph import Constant, Variable
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from exactbayes.inference.graph.model import BatchedModel, split
from exactbayes.inference.marginal_likelihood.record import Check
from exactbayes.inference.marginal_likelihood.target.graph_search import dependent_nodes, operation
from exactbayes.inference.marginal_likelihood.target.terms import Terms
from exactbayes.models.core.protocol import Array, Draws

PENALTIES = "penalties"
_N_DRAWS = 32  # a region that holds a fifth of the posterior escapes them once in a thousand times
_STEEP = 6.0  # nats: a region that 1e5 draws miss then holds at most 0.004 of the evidence
_FLOOR = -20.0  # about log(1e-9), the mildest floor that is put under a density
_SENTINEL = -1e8  # a hand-written term this low is far more often a penalty than a fit
_ARITHMETIC = ps.Mul, ps.Add, ps.Sub, ps.Cast
_FAULT = (
    "every draw lies under a large finite penalty, so the region that the model allows may not "
    "have been found: write -inf for what is impossible, or better, give the variables a prior "
    "that keeps to that region"
)


def check_penalties(terms: Terms, draws: Draws) -> Check:
    """Check the posterior, given draws of all the model's free variables."""
    batched, step = terms.batched, -(-len(next(iter(draws.values()))) // _N_DRAWS)
    few = {rv.name: np.asarray(draws[rv.name])[::step] for rv in batched.model.free_RVs}
    points = batched.points(few)
    usable = np.isfinite(points).all(axis=1)  # a draw that rounded to its bound has no point
    if not usable.any():
        return Check(PENALTIES, "not run")
    discrete = [few[rv.name][usable] for rv in batched.discrete]
    values = split(points[usable], batched.shapes) + discrete
    graphs = [*terms.prior.values(), *terms.likelihood]
    stuck = _is_penalised(batched, graphs, values) or _is_on_a_floor(terms, values)
    return Check.that(PENALTIES, not stuck, _FAULT)


def check_prior_penalties(terms: Terms, kept: Sequence[Variable], points: Array) -> Check:
    """Check the prior of the variables `kept`, given points (m, dim) drawn from it."""
    batched, few = terms.batched, points[:: -(-len(points) // _N_DRAWS)]
    drawn = split(few, [batched.examples[rv].shape for rv in kept])
    given = dict(zip(kept, drawn, strict=True))
    values = [
        given.get(rv, np.repeat(batched.examples[rv][None], len(few), axis=0))
        for rv in batched.continuous + batched.discrete
    ]
    stuck = _is_penalised(batched, list(terms.prior.values()), values)
    return Check.that(PENALTIES, not stuck, _FAULT)


def _is_penalised(batched: BatchedModel, graphs: list[Variable], values: list[Array]) -> bool:
    """Say whether the other outcome of some condition would raise the density at every draw."""
    for result, forced in _other_outcomes(batched, graphs):
        affected = [graph for graph in graphs if result in ancestors([graph])]
        total = pt.add(0.0, *(graph.sum() for graph in affected))
        gain = graph_replace(total, {result: forced}) - total
        gains, n_changed = batched.function([gain, pt.neq(result, forced).sum()])(
            len(values[0]), *values
        )
        if np.all((gains > _STEEP * n_changed) & (n_changed > 0)):
            return True
    return False


def _other_outcomes(
    batched: BatchedModel, graphs: list[Variable]
) -> Iterator[tuple[Variable, Variable]]:
    """Yield each quantity that a condition decides, with its value if that held, or did not."""
    nodes = dependent_nodes(graphs, [batched.values[rv] for rv in batched.continuous])
    varying = {output for node in nodes for output in node.outputs}
    for node in nodes:
        result, inputs = node.outputs[0], node.inputs
        if isinstance(operation(result), ps.Switch):
            is_hard = any(isinstance(x, Constant) and np.isinf(x.data).all() for x in inputs[1:])
            conditions = [] if is_hard else inputs[:1]
        else:
            is_arithmetic = isinstance(operation(result), _ARITHMETIC)
            conditions = [x for x in inputs if is_arithmetic and x.dtype == "bool"]
        for condition in (x for x in conditions if x in varying):
            for outcome in pt.ones_like(condition), pt.zeros_like(condition):
                yield result, node.op(*(outcome if x is condition else x for x in inputs))


def _is_on_a_floor(terms: Terms, values: list[Array]) -> bool:
    """Look at the Potentials' values, for a floor or a penalty that the graph does not show."""
    batched, size = terms.batched, len(values[0])
    continuous = [batched.values[rv] for rv in batched.continuous]
    potentials = terms.likelihood[len(batched.model.observed_RVs) :]
    totals = [term.sum() for term in potentials if dependent_nodes([term], continuous)]
    if not totals:
        return False
    function, n_continuous = batched.function(totals), len(continuous)
    # A likelihood that is constant where it is not zero changes further out; a floor does not.
    wider = [x.mean(axis=0) + 3 * (x - x.mean(axis=0)) for x in values[:n_continuous]]
    here = np.array(function(size, *values))
    beyond = np.array(function(size, *wider, *values[n_continuous:]))
    is_flat = np.ptp(np.hstack([here, beyond]), axis=1) == 0
    return bool(np.any(here.max(axis=1) < np.where(is_flat, _FLOOR, _SENTINEL)))
