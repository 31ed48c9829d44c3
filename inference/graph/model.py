"""A PyMC model's free variables as one unconstrained vector, for many points at once."""

import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from pymc.logprob.transforms import Transform
from pytensor.graph import Variable

from exactbayes.inference.graph import internals
from exactbayes.inference.graph.function import BatchedFunction, without_named_dims
from exactbayes.inference.graph.interpreter import Interpreter
from exactbayes.inference.graph.rewrites import stabilised
from exactbayes.models.core.types import Array, Draws

MAX_STORED = 2**25  # numbers in the draws of one deterministic: 256 MB
_NEGLIGIBLE = 1e-5  # nats: far below any stated error


@dataclass(frozen=True)
class OfPoints:
    """Maps points (m, dim) to the ravelled outputs of a batched function, (m, n_entries)."""

    function: BatchedFunction
    shapes: list[tuple[int, ...]]

    def __call__(self, points: Array) -> Array:
        return join(len(points), self.function(len(points), *split(points, self.shapes)))


class BatchedModel:
    """Converts between points (m, dim) and a model's variables, and builds batched log densities.

    A point holds the continuous free variables in the model's order, each transformed and
    ravelled, as PyMC's and nutpie's samplers hold them.

    Parameters
    ----------
    transforms
        Replacements for the transforms of some free variables.

    Attributes
    ----------
    compiled
        Whether the functions that are built from now on use PyTensor's compiled code.
    """

    def __init__(
        self, model: pm.Model, transforms: Mapping[Variable, Transform | None] | None = None
    ) -> None:
        self.model, self.compiled = model, False
        self.transforms = dict(model.rvs_to_transforms) | dict(transforms or {})
        self.values = dict(model.rvs_to_values)
        for rv, transform in (transforms or {}).items():
            self.values[rv] = (transform.forward(rv, *rv.owner.inputs) if transform else rv).type()
        self.continuous = [rv for rv in model.free_RVs if self.values[rv].dtype.startswith("float")]
        self.discrete = [rv for rv in model.free_RVs if rv not in self.continuous]
        self.examples = dict(zip(model.free_RVs, self._starting_values({}, 0), strict=True))
        self.shapes = self.shapes_of(self.continuous)
        self.centre = join(1, [self.examples[rv] for rv in self.continuous])[0]
        self.dim = len(self.centre)

    def shapes_of(self, free: Sequence[Variable]) -> list[tuple[int, ...]]:
        """Return the shapes of the unconstrained values of free variables."""
        return [self.examples[rv].shape for rv in free]

    def size(self, free: Sequence[Variable]) -> int:
        """Count the unconstrained coordinates of free variables."""
        return sum(self.examples[rv].size for rv in free)

    def values_of(self, free: Sequence[Variable]) -> list[Variable]:
        """Return the value variables of free variables."""
        return [self.values[rv] for rv in free]

    def function(
        self, outputs: Sequence[Variable], free: Sequence[Variable] | None = None
    ) -> BatchedFunction:
        """Batch graphs of the values of `free`: by default the continuous, then the discrete."""
        free = self.continuous + self.discrete if free is None else free
        examples = [self.examples[rv] for rv in free]
        return BatchedFunction(self.values_of(free), outputs, examples, compiled=self.compiled)

    def constants(self, outputs: Sequence[Variable]) -> list[NDArray] | None:
        """Return the values of graphs that are the same at every point, else None."""
        inputs = [self.values[rv] for rv in self.examples]
        return BatchedFunction(inputs, outputs, list(self.examples.values())).constants()

    def of_points(self, outputs: Sequence[Variable], free: Sequence[Variable]) -> OfPoints:
        """Batch graphs as a function of points that hold the continuous variables `free`."""
        return OfPoints(self.function(outputs, free), self.shapes_of(free))

    @cached_property
    def log_densities(self) -> tuple[tuple[Variable, Variable], ...]:
        """Each variable and Potential, with its unsummed log density, Jacobian included.

        A tensor that is in two Potentials is here twice.
        """
        owners = self.model.basic_RVs + self.model.potentials
        return tuple(zip(owners, stabilised(self.derived_log_densities), strict=True))

    @cached_property
    def derived_log_densities(self) -> list[Variable]:
        """The graphs of `log_densities` as PyMC derives them, which may overflow."""
        terms = internals.transformed_conditional_logp(
            self.model.basic_RVs, rvs_to_values=self.values, rvs_to_transforms=self.transforms
        )
        graphs = [*terms, *self.in_values(self.model.potentials)]
        return [pt.as_tensor(each, allow_xtensor_conversion=True) for each in graphs]

    def log_terms(self) -> dict[Variable, Variable]:
        """Return all that each variable and Potential adds to the log density."""
        return merged(self.log_densities)

    def confirms(self, values: Sequence[NDArray], log_joint: Array) -> bool:
        """Say whether PyTensor's own evaluation gives this log density (m,) at a few points.

        `values`, each (m, *its shape), are those of the continuous, then the discrete variables.
        """
        return self._interpreter.confirms(values, [log_joint], _NEGLIGIBLE)

    @cached_property
    def _interpreter(self) -> Interpreter:
        inputs = self.values_of(self.continuous + self.discrete)
        return Interpreter(*without_named_dims(inputs, [total(x for _, x in self.log_densities)]))

    def in_values(self, graphs: Sequence[Variable]) -> list[Variable]:
        """Restate graphs of the random variables in terms of the value variables."""
        tables = {"rvs_to_values": self.values, "rvs_to_transforms": self.transforms}
        return internals.replace_rvs_by_values(graphs, **tables) if graphs else []

    def variables(self, points: Array, discrete: Sequence[NDArray] = ()) -> dict[str, NDArray]:
        """Return the free variables and the deterministics at `points`, each (m, *its shape).

        A deterministic that would fill more than 256 MB, such as a mean for each of very many
        rows, is left out.
        """
        named = self.model.free_RVs + self.model.deterministics
        wanted = dict(zip(named, self.in_values(named), strict=True))
        function = self.function(list(wanted.values()))
        for variable, shape in zip(named, function.shapes, strict=True):
            if variable not in self.examples and len(points) * math.prod(shape) > MAX_STORED:
                del wanted[variable]
        if len(wanted) < len(named):
            function = self.function(list(wanted.values()))
        values = function.checked(len(points), *split(points, self.shapes), *discrete)
        return {variable.name: value for variable, value in zip(wanted, values, strict=True)}

    def unconstrained(self, free: Sequence[Variable]) -> list[Variable]:
        """Return the graph of each variable's transformed value."""
        return [
            transform.forward(rv, *rv.owner.inputs) if (transform := self.transforms[rv]) else rv
            for rv in free
        ]

    def points(self, draws: Draws) -> Array:
        """Return the points (m, dim) at which the free variables take the values in `draws`."""
        values = [np.asarray(draws[rv.name]) for rv in self.model.free_RVs]
        graphs = self.unconstrained(self.continuous)
        function = BatchedFunction(self.model.free_RVs, graphs, [value[0] for value in values])
        is_random = any(not rv.dtype.startswith("float") for rv in self.continuous)
        rng = np.random.default_rng(0) if is_random else None  # for a place within the step
        return join(len(values[0]), function.checked(len(values[0]), *values, rng=rng))

    def initial_point(self, seed: int) -> Array:
        """Return the point (dim,) at which PyMC would start: the centre, but for any `initval`."""
        if all(each is None for each in self.model.rvs_to_initial_values.values()):
            return self.centre
        values = self._starting_values(self.model.rvs_to_initial_values, seed)
        by_variable = dict(zip(self.model.free_RVs, values, strict=True))
        return join(1, [by_variable[rv] for rv in self.continuous])[0]

    def _starting_values(self, initvals: dict, seed: int) -> list[NDArray]:
        if not self.model.free_RVs:
            return []
        with warnings.catch_warnings():  # without a support point, a prior draw serves as well
            warnings.filterwarnings("ignore", "Support point not defined")
            graphs = internals.make_initial_point_expression(
                free_rvs=self.model.free_RVs,
                rvs_to_transforms=self.transforms,
                initval_strategies=initvals,
                return_transformed=True,
            )
        values = BatchedFunction([], graphs, [])(1, rng=np.random.default_rng(seed))
        return [np.nan_to_num(value[0, ...], posinf=0, neginf=0) for value in values]


def split(points: NDArray, shapes: Sequence[tuple[int, ...]]) -> list[NDArray]:
    """Cut points (m, dim) into arrays (m, *shape)."""
    ends = np.cumsum([math.prod(shape) for shape in shapes], dtype=int)
    return [
        points[:, end - math.prod(shape) : end].reshape(len(points), *shape)
        for shape, end in zip(shapes, ends, strict=True)
    ]


def join(size: int, values: Sequence[Array]) -> Array:
    """Ravel arrays (size, *shape) into points (size, dim)."""
    return np.hstack([np.empty((size, 0)), *(value.reshape(size, -1) for value in values)])


def merged(terms: Sequence[tuple[Variable, Variable]]) -> dict[Variable, Variable]:
    """Add up the terms that have the same owner."""
    totals: dict[Variable, Variable] = {}
    for owner, term in terms:
        totals[owner] = totals[owner] + term if owner in totals else term
    return totals


def total(terms: Iterable[Variable]) -> Variable:
    """Return the graph of the sum of all the entries of `terms`, in double precision."""
    return pt.add(np.float64(0), *(term.sum() for term in terms), 0)


def gradients(cost: Variable, values: Sequence[Variable]) -> list[Variable]:
    """Return the graph of a scalar's gradient for each of `values`."""
    return pt.grad(cost, list(values), disconnected_inputs="ignore")
