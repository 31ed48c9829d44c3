"""A PyMC model's log density, sorted into prior and likelihood."""

from collections.abc import Callable, Sequence

import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import Op, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors, toposort

from exactbayes.inference.graph.model import BatchedModel, merged, total
from exactbayes.inference.graph.quadratic import is_quadratic
from exactbayes.inference.graph.rows import merged_sum
from exactbayes.inference.graph.sums import summed
from exactbayes.inference.marginal_likelihood.marginalise.discrete import too_many_to_sum
from exactbayes.inference.marginal_likelihood.target import priors, spatial
from exactbayes.inference.marginal_likelihood.target.dequantised import Dequantised

# Coordinates. One makes no funnel, and the pattern of the precision is read as a dense matrix.
_FEWEST_NORMAL, _MOST_NORMAL = 2, 5000


class Terms:
    """The unsummed log densities, as graphs of the value variables.

    Attributes
    ----------
    prior
        The term of each free variable, and of each Potential that shapes the prior.
    likelihood
        The other terms.
    log_masses
        The known log integrals of priors that PyMC leaves unnormalised. Each is moved from `prior`
        to `likelihood`, so that the total is PyMC's, and the evidence must be divided by it.
    trusted
        Whether the prior is one of this library's, and so known to match its draws.
    caveat
        Why no estimate for this model can be called reliable, if that is so.
    """

    def __init__(
        self, model: pm.Model, potentials: priors.Potentials, trusted: bool = False
    ) -> None:
        self.prior_potentials, self.caveat = priors.split_potentials(model, potentials)
        self.batched = BatchedModel(model, transforms := priors.integrable_transforms(model))
        if many := too_many_to_sum(self.batched):
            transforms |= {rv: Dequantised(values) for rv, values in many.items()}
            self.batched = BatchedModel(model, transforms)
        self.trusted, self._sums = trusted, dict[Variable, Variable]()
        terms, prior = list(self.batched.log_densities), []
        for each in model.free_RVs + self.prior_potentials:
            prior.append(terms.pop([owner for owner, _ in terms].index(each)))
        self.prior, self.likelihood = merged(prior), [term for _, term in terms]
        self._stand_ins = priors.stand_ins(model)
        for rv, stand_in in self._stand_ins.items():
            self.prior[rv] = pm.logp(stand_in, self.batched.values[rv])
            self.likelihood.append(-self.prior[rv])
        self.log_masses = spatial.log_masses(self.batched)
        for rv, log_mass in self.log_masses.items():
            self.prior[rv] -= log_mass
            self.likelihood.append(pt.constant(log_mass, dtype="float64"))

    def prior_draws(self, free: Sequence[Variable]) -> list[Variable]:
        """Return the graph of a draw of each unconstrained value, from the terms in `prior`.

        An observed parent is at its data there, though PyMC would draw it afresh.
        """
        model, graphs = self.batched.model, self.batched.unconstrained(free)
        given = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs} | self._stand_ins
        given |= {rv: spatial.icar_draw(rv) for rv in free if isinstance(rv.owner.op, pm.ICAR)}
        used = set(ancestors(graphs))
        changes = {rv: new for rv, new in given.items() if rv in used}
        return clone_replace(graphs, changes, rebuild_strict=False) if changes else graphs

    def total(self, terms: Sequence[Variable]) -> Variable:
        """Return the sum of all the entries of `terms`."""
        return total(terms if self.batched.compiled else map(self._cheapest_sum, terms))

    def _cheapest_sum(self, term: Variable) -> Variable:
        if term not in self._sums:
            batched = self.batched
            plain = self._sums[term] = summed(term, batched.values_of(batched.continuous))
            examples = {batched.values[rv]: x for rv, x in batched.examples.items()}
            if (short := merged_sum(term, examples)) is not None:
                self._sums[term] = min(plain, short, key=lambda x: batched.function([x]).cost)
        return self._sums[term]

    def conditionally_normal(self) -> list[Variable]:
        """Return the variables that are jointly normal given the rest, if worth integrating out.

        The rest keep their own prior, so none of it may depend on these. A model that is normal
        throughout has no funnel, and is sampled like any other.
        """
        batched, free = self.batched, self.batched.continuous
        if batched.discrete or len(free) < 2:
            return []
        terms, normal = [*self.prior.values(), *self.likelihood], list[Variable]()
        for rv in sorted(free, key=lambda rv: -batched.size([rv])):
            if self.has_unit_mass(rv) and is_quadratic(terms, batched.values_of([*normal, rv])):
                normal.append(rv)
        while parents := self.parents_of_the_rest(normal):
            normal = [rv for rv in normal if rv not in parents]
        n_normal = batched.size(normal)
        n_rest = self.batched.dim - n_normal
        worthwhile = n_rest and max(_FEWEST_NORMAL, n_rest / 2) <= n_normal <= _MOST_NORMAL
        return normal if worthwhile else []

    def has(self, is_kind: Callable[[Op], bool]) -> bool:
        """Say whether the density holds an operation of some kind."""
        return any(is_kind(node.op) for node in toposort([*self.prior.values(), *self.likelihood]))

    def has_unit_mass(self, rv: Variable) -> bool:
        """Say whether a variable's term in `prior` is known to integrate to one."""
        return not (self.lacks_constant(rv) or priors.is_hand_written(rv, self.batched.model))

    def lacks_constant(self, rv: Variable) -> bool:
        """Say whether a variable's term in `prior` is known to be unnormalised."""
        return rv not in self.log_masses and priors.lacks_constant(rv, self.batched.model)

    def parents_of_the_rest(self, normal: list[Variable]) -> list[Variable]:
        """Return those of `normal` on which the prior of some other variable depends."""
        used = set(ancestors([term for each, term in self.prior.items() if each not in normal]))
        return [rv for rv in normal if self.batched.values[rv] in used]
