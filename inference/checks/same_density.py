"""Hold a sampling form, or an exact posterior, against the joint density of ``to_pymc()``.

With u the form's variables and x those of ``to_pymc()``, the two state one model if
log p(x, y) = log p_form(u, y) + log_ratio(u, x) wherever x is completed from u. The points come
from the form, so it may cover only part of the space, as one hypothesis of a test does.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from exactbayes.inference.checks.verdict import Findings
from exactbayes.inference.checks.z_scores import ROUNDING, Row
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.models.core.answer import listed
from exactbayes.models.core.protocol import Completion
from exactbayes.models.core.types import Array, Draws

NEGLIGIBLE = 1e-4  # nats: it would take a hundred million draws to show so small an error
_BLUNT = 0.01  # nats: with more rounding, the density says less than SMC does
_SUMMING = 1e-12  # relative rounding of a long sum
_OF_THE_FALL = 1e-6  # from the peak: it changes a posterior sd by less than that share
# An ill-conditioned model, such as one with raw powers, rounds far worse than that. It shows when
# the arguments move in their last place, and a few such moves give its order of magnitude.
_NUDGE, _N_NUDGES, _MARGIN = 4 * np.finfo(float).eps, 4, 10
_FEWEST_POINTS, _MOST_POINTS = 4, 32  # a wrong density can cross the right one at a point or two
_WORK = 1e8  # elementwise operations for one set of points: about half a second


class LogJoint:
    """A model's joint log density and deterministics, at untransformed values of its variables.

    Stabilising the graph, and confirming it with PyTensor, take most of the time. So they wait for
    `take_care`: two densities that agree without them need neither.
    """

    def __init__(self, model: pm.Model) -> None:
        self._batched = batched = BatchedModel(model, dict.fromkeys(model.free_RVs))
        self._terms, self._is_careful = [x.sum() for x in batched.derived_log_densities], False
        self._function = batched.function(self._terms)
        self.shapes = {rv.name: example.shape for rv, example in batched.examples.items()}
        graphs = batched.in_values(model.deterministics)
        self.graphs = {each.name: x for each, x in zip(model.deterministics, graphs, strict=True)}
        affordable = _WORK / (1 + self._function.cost)
        self.n_points = int(np.clip(affordable, _FEWEST_POINTS, _MOST_POINTS))

    def __call__(self, draws: Draws) -> Array:
        """Return the (m,) log density at m draws."""
        return sum(self._evaluate(self._function, draws), np.zeros(1))

    def take_care(self, draws: Draws) -> Self:
        """Use the stable graph from now on, once PyTensor has confirmed it at `draws`."""
        if not self._is_careful:
            stable = [term.sum() for _, term in self._batched.log_densities]
            self._function, self._is_careful = self._batched.function(stable), True
            self._evaluate(self._function.checked, draws)
        return self

    def deterministic(self, name: str, draws: Draws) -> Array:
        """Return the (m, ...) values of one deterministic."""
        return self._evaluate(self._batched.function([self.graphs[name]]), draws)[0]

    def factorial_rounding(self, draws: Draws) -> Array:
        """Return the (m,) rounding of log Γ terms: those of large counts cancel to a small sum."""
        terms = [x for x in ancestors(self._terms) if x.owner and x.owner.op == pt.gammaln]
        values = self._evaluate(self._batched.function(terms), draws)
        last_places = (np.nan_to_num(np.spacing(x.reshape(len(x), -1))) for x in values)
        return np.sqrt(sum((each**2).sum(axis=1) for each in last_places))

    def _evaluate(self, function: Callable[..., list[Array]], draws: Draws) -> list[Array]:
        free = self._batched.continuous + self._batched.discrete
        values = [np.asarray(draws[rv.name], rv.dtype) for rv in free]
        return function(len(values[0]) if values else 1, *values)


def log_joint(model: pm.Model, draws: Draws) -> Array:
    """Return the (m,) joint log density at `draws` of the free variables, untransformed."""
    return LogJoint(model).take_care(draws)(draws)


def scattered_draws(model: pm.Model, size: int, rng: np.random.Generator, widest: float) -> Draws:
    """Draw discrete variables from their prior, and the unconstrained others around zero."""
    batched = BatchedModel(model)
    discrete = BatchedFunction([], batched.discrete, [])(size, rng=rng)
    spreads = widest * np.geomspace(0.1, 1, size)[:, None]
    return batched.variables(spreads * rng.uniform(-1, 1, (size, batched.dim)), discrete)


def check_form(
    key: tuple[str, str],
    textbook: LogJoint,
    form: LogJoint,
    draws: Draws,
    completion: Completion,
    floor: float = NEGLIGIBLE,
) -> Findings:
    """Compare densities and deterministics at `draws` of the form and at their completion."""
    name, (completed, log_ratio) = key[0], completion
    shapes = {variable: np.shape(x)[1:] for variable, x in completed.items()}
    differing = [each for each, shape in textbook.shapes.items() if shapes.get(each) != shape]
    differing += sorted(shapes.keys() - textbook.shapes.keys() - textbook.graphs.keys())
    if differing:
        row = Row(0.0, len(differing), 0.0, np.inf, "density")
        return Findings({(name, f"variables that differ ({listed(differing)})"): row})
    sides = (textbook, completed), (form, draws)
    return Findings.join(
        [
            _compare_densities(key, *sides, log_ratio, floor),
            _deterministics(name, textbook, completed),
        ]
    )


def check_exact(textbook: LogJoint, exact: Any, draws: Draws, rng: np.random.Generator) -> Findings:
    """Check the deterministics among an exact result's own draws, and Bayes' rule at `draws`."""
    name, parts = "exact posterior", []
    own = exact.joint_draws(textbook.n_points, rng) if textbook.graphs else {}
    if own.keys() >= textbook.shapes.keys():
        parts.append(_deterministics(name, textbook, own))
    if hasattr(exact, "log_density") and exact.log_evidence is not None:
        free = {each: draws[each] for each in textbook.shapes}
        sides, floor = ((textbook, free), (exact.log_density, free)), NEGLIGIBLE + exact.error
        parts.append(_compare_densities((name, "log density"), *sides, exact.log_evidence, floor))
    return Findings.join(parts)


def _deterministics(name: str, textbook: LogJoint, draws: Draws) -> Findings:
    """Return the row of the deterministic that is farthest from what ``to_pymc()`` makes it."""
    rows = {
        (name, f"value of {each}"): _deterministic_row(textbook, each, draws)
        for each in textbook.graphs
        if each in draws
    }
    return Findings(dict(sorted(rows.items(), key=lambda item: abs(item[1].z))[-1:]))


type _Side = tuple[Callable[[Draws], Array], Draws]


@np.errstate(all="ignore")
def _compare_densities(
    key: tuple[str, str],
    textbook: tuple[LogJoint, Draws],
    other: _Side,
    offset: Array,
    floor: float,
) -> Findings:
    """Return the worst of the points at which both sides are finite, and what hides the rest."""
    expected, found = (density(draws) for density, draws in (textbook, other))
    if not (np.abs(found + offset - expected) <= floor).all():
        expected, found = (
            (density.take_care(draws) if isinstance(density, LogJoint) else density)(draws)
            for density, draws in (textbook, other)
        )
    expected, found = np.broadcast_arrays(expected, found + offset)
    gaps, finite = found - expected, np.isfinite(found - expected)
    problems = [] if finite.all() else [f"{key[0]}: a log density is not finite at some draws"]
    if not finite.any():
        return Findings({}, problems)
    errors = (
        floor + _SUMMING * np.abs(expected) + _OF_THE_FALL * (expected[finite].max() - expected)
    )
    resolution = np.median(np.maximum(np.abs(gaps), errors - floor)[finite])
    if (np.abs(gaps) > errors)[finite].any():
        errors = errors + _rounding(*textbook) + _rounding(*other)
        errors += textbook[0].factorial_rounding(textbook[1])
    if resolution > _BLUNT + 3 * floor:
        problems.append(f"{key[0]}: it matches to_pymc() only to {resolution:.1g} in log density")
    return Findings({key: _worst(expected[finite], found[finite], errors[finite])}, problems)


@np.errstate(all="ignore")
def _deterministic_row(textbook: LogJoint, name: str, completed: Draws) -> Row:
    evaluate = partial(textbook.deterministic, name)
    expected, found = evaluate(completed).astype(float), np.asarray(completed[name], float)
    if expected.shape != found.shape:
        return Row(expected[0].size, found[0].size, 0.0, np.inf, "density")
    # An entry that cancels to zero has the rounding of its usual size, or of its neighbours'.
    sizes = np.nan_to_num(np.abs(expected), posinf=0.0)
    neighbours = sizes.max(axis=tuple(range(1, sizes.ndim)), keepdims=True, initial=0.0)
    errors = ROUNDING * (sizes + np.median(sizes, axis=0)) + _SUMMING * neighbours
    if (np.abs(found - expected) > errors).any():
        errors = errors + _rounding(evaluate, completed)
    return _worst(expected, found, errors)


def _rounding(function: Callable[[Draws], Array], draws: Draws) -> Array:
    """Bound the rounding of `function` at each draw; infinite where it is about to fail."""
    rng = np.random.default_rng(0)

    def nudged(x: Array) -> Array:
        return x * (1 + _NUDGE * rng.standard_normal(x.shape)) if x.dtype.kind == "f" else x

    nearby = [function({name: nudged(x) for name, x in draws.items()}) for _ in range(_N_NUDGES)]
    moves = np.abs(np.array(nearby, float) - function(draws)).max(axis=0)
    return _MARGIN * np.where(np.isnan(moves), np.inf, moves)


def _worst(expected: Array, found: Array, errors: Array) -> Row:
    if not expected.size:
        return Row(0.0, 0.0, 0.0, 0.0, "density")
    z = np.where(
        np.isfinite(found - expected) & (found != expected), (found - expected) / errors, 0
    )
    at = np.abs(z).argmax()
    exact, estimate, error, score = (float(x.flat[at]) for x in (expected, found, errors, z))
    return Row(exact, estimate, error, score, "density")
