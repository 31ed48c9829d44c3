"""Decide what a model's prior is, and whether its draws and its density can be taken on trust."""

from collections.abc import Mapping

import pymc as pm
from pymc.dims.distributions import transforms as dim_transforms
from pymc.logprob.transforms import CircularTransform, SimplexTransform, Transform
from pytensor import scalar as ps
from pytensor.graph import Apply, Op, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.random.op import RNGConsumerOp
from pytensor.xtensor.vectorization import XRV

from exactbayes.inference.graph import internals
from exactbayes.inference.graph.search import operation
from exactbayes.inference.marginal_likelihood.target import stick_breaking
from exactbayes.models.core.checks import check_known

type Potentials = str | Mapping[str, str] | None

# Each maps a whole range of values to one.
FLATTENING = ps.Clip, ps.Maximum, ps.Minimum, ps.Floor, ps.Ceil, ps.RoundHalfToEven, ps.Sign


class ImproperPriorError(ValueError):
    """The model has a prior that does not integrate to one, so it has no evidence."""


def check_proper(model: pm.Model) -> None:
    """Refuse flat priors, also where they are part of another, such as a random walk's start.

    An ``ICAR`` is proper by its constraint on the sum, but its constant is known only on its own.
    """
    transforms = model.rvs_to_transforms
    improper = [
        rv.name
        for rv in model.free_RVs
        if any(isinstance(op, pm.Flat | pm.HalfFlat | pm.ICAR) for op in _own_ops(rv, model))
        and not (isinstance(rv.owner.op, pm.ICAR) and rv.ndim == 1 and not transforms[rv])
    ]
    if improper:
        raise ImproperPriorError(
            f"the evidence is not defined, because the prior of {', '.join(map(repr, improper))} "
            "is improper: give it a proper prior"
        )


def check_no_point_mass(model: pm.Model) -> None:
    """Refuse real variables with a point mass, which PyMC's log density treats as a density."""
    for rv in model.free_RVs:
        if _is_real(rv) and any(map(_has_point_mass, _own_ops(rv, model))):
            raise ValueError(
                f"{rv.name!r} has a point mass, as a censored or hurdle variable does, and that "
                "cannot be sampled: write it with a Bernoulli indicator, or clip a continuous "
                "variable in a Deterministic. If it stands for missing responses, drop those rows"
            )


def stand_ins(model: pm.Model) -> dict[Variable, Variable]:
    """Return a broad prior for the missing entries of each multivariate observation.

    PyMC gives them none: their density is part of the observed entries'. Any prior that the
    likelihood is then divided by leaves the evidence as it is.
    """
    priors = {}
    for rv in model.free_RVs:
        op = rv.owner.op
        if isinstance(op, internals.PartialObservedRV) and op.ndim_supp and _is_real(rv):
            data = model.rvs_to_values[rv.owner.outputs[0]].data
            centre, spread = (data.mean(), 3 * data.std()) if data.size else (0.0, 0.0)
            n_missing = int(rv.owner.inputs[1].data.sum())
            priors[rv] = pm.Normal.dist(centre, spread or 1.0, shape=n_missing)
    return priors


def split_potentials(model: pm.Model, roles: Potentials) -> tuple[list[Variable], str | None]:
    """Return the Potentials that belong to the prior, and a caveat if that had to be guessed."""
    # A tensor in two Potentials carries only the later name, so the names come from the model.
    names = [name for name, each in model.named_vars.items() if each in model.potentials]
    if roles is None:
        if len(names) == 1 and not model.observed_RVs:  # the data can enter nowhere else
            return [], None
        roles = {}
    for role in [roles] if isinstance(roles, str) else roles.values():
        check_known("role in potentials", role, ("likelihood", "prior"))
    stated = dict.fromkeys(names, roles) if isinstance(roles, str) else roles
    for name in stated:
        check_known("name in potentials", name, names)
    prior = [model.named_vars[name] for name in names if stated.get(name) == "prior"]
    if not (guessed := [name for name in names if name not in stated]):
        return prior, None
    return prior, (
        f"the Potential {', '.join(map(repr, guessed))} was counted as likelihood, which is wrong "
        "if it shapes the prior: say which with potentials='likelihood' or potentials='prior'"
    )


def integrable_transforms(model: pm.Model) -> dict[Variable, Transform | None]:
    """Restore transforms that were turned off, and replace those that do not suit an integral."""
    changes: dict[Variable, Transform | None] = {}
    for rv in model.free_RVs:
        used = model.rvs_to_transforms[rv]
        wanted = used or _natural_transform(rv)
        if isinstance(wanted, dim_transforms.SimplexTransform):
            wanted = stick_breaking.StickBreakingAlong(wanted.core_dim)
        elif type(wanted) is SimplexTransform:
            wanted = stick_breaking.StickBreaking()
        elif type(wanted) in (CircularTransform, dim_transforms.CircularTransform):
            wanted = None  # it repeats the density without end
        if wanted is not used:
            changes[rv] = wanted
    return changes


def is_cut_by_transform(rv: Variable, model: pm.Model) -> bool:
    """Say whether a transform, such as ``ordered``, may keep a variable from part of its prior."""
    used = model.rvs_to_transforms[rv]
    return used is not None and not internals.is_same_transform(used, _natural_transform(rv))


def lacks_constant(rv: Variable, model: pm.Model) -> bool:
    """Say whether PyMC leaves a prior unnormalised: ``CAR``, or one that a transform cuts."""
    is_car = any(isinstance(op, pm.CAR) for op in _own_ops(rv, model))
    return is_car or is_cut_by_transform(rv, model)


def is_hand_written(rv: Variable, model: pm.Model) -> bool:
    """Say whether a prior holds a ``CustomDist``, whose density may lack its constant."""
    ops = _own_ops(rv, model)
    return any(isinstance(op, internals.CustomDistRV) or _is_symbolic(op) for op in ops)


def distribution_of(op: Op) -> Op:
    """Return the plain operation behind one of ``pymc.dims``, and any other as it is."""
    return op.core_op if isinstance(op, XRV) else op


def _natural_transform(rv: Variable) -> Transform | None:
    """Return the transform whose range is the support of the variable's distribution."""
    op = rv.owner.op
    if not isinstance(op, XRV):
        return internals.default_transform(op, rv)
    # The other transforms need bounds or dims. With those, the prior's mass is measured instead.
    return {
        internals.pos_cont_transform: dim_transforms.log_transform,
        internals.unit_cont_transform: dim_transforms.log_odds_transform,
        internals.circ_cont_transform: dim_transforms.circular,
    }.get(internals.default_transform_rule(op.core_op))


def _is_real(rv: Variable) -> bool:
    return rv.dtype.startswith("float")


def _is_symbolic(op: Op) -> bool:
    return isinstance(op, internals.CustomSymbolicDistRV | internals.DimSymbolicRandomVariable)


def _has_point_mass(op: Op) -> bool:
    atoms = pm.Censored, pm.DiracDelta, internals.DimCensoredRV
    if isinstance(op, atoms) or internals.is_hurdle(op):
        return True
    return _is_symbolic(op) and any(
        _has_point_mass(distribution_of(node.op))
        or (isinstance(operation(node.outputs[0]), FLATTENING) and _is_random(node))
        for node in toposort(op.inner_outputs)
    )


def _is_random(node: Apply) -> bool:
    ops = (distribution_of(each.op) for each in toposort(node.inputs))
    return any(isinstance(op, RNGConsumerOp) for op in ops)


def _own_ops(rv: Variable, model: pm.Model) -> list[Op]:
    """List the operations that make up one variable's distribution, apart from its parents'."""
    parents = [other for other in model.basic_RVs if other is not rv]
    own = (each for each in ancestors([rv], blockers=parents) if each not in parents)
    return [distribution_of(each.owner.op) for each in own if each.owner]
