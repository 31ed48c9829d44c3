"""Run NUTS and SMC for `validate`, and show that they ran on the model of ``to_pymc()``.

Nothing here is given the exact answer.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from exactbayes.inference.built_model import BuiltModel
from exactbayes.inference.checks.same_density import LogJoint, check_form, scattered_draws
from exactbayes.inference.checks.verdict import Findings
from exactbayes.inference.marginal_likelihood import Evidence, evidence
from exactbayes.inference.nuts.convergence import convergence_problems, count_divergences
from exactbayes.inference.nuts.sampler import sample
from exactbayes.inference.trace import labelled_draws, pooled_draws
from exactbayes.models.core.checks import check_known
from exactbayes.models.core.protocol import Completion, SamplingForm, Subset
from exactbayes.models.core.types import Draws

_DRAWS_TO_TRY = (1000, 4000)  # in each chain; most models need no more than the first
_WIDEST = 5.0  # a form's posterior has about unit scale, so this is well into its tails
_BEYOND_DOUBT = 10.0  # a z past any limit that the number of rows could give


class SamplerRuns:
    """What the samplers that are asked for find, on a family's forms or a plain PyMC model.

    Attributes
    ----------
    densities
        Each form against ``to_pymc()``, at scattered points and at its sampler's draws.
    smc
        Whether the log evidence is asked for. `evidence` stays None if the prior is improper.
    refuted
        Whether a form differs from ``to_pymc()``, so that running it would show nothing.
    posterior_points
        A few of the samplers' draws of the variables of ``to_pymc()``.
    """

    def __init__(
        self, model: BuiltModel, rng: np.random.Generator, *, nuts: bool, smc: bool, test: bool
    ) -> None:
        self.model, self._rng, self._log_joint = model, rng, cache(LogJoint)
        self.smc = smc
        self.idata: xr.DataTree | None = None
        self.evidence: Evidence | None = None
        self.hypotheses: list[Evidence] = []
        self.posterior_points: Draws = {}
        self._driven: dict[str, tuple[SamplingForm, Draws, Completion]] = {}
        self._hypothesis_forms = self._state_hypotheses() if test else {}
        forms = self._hypothesis_forms | self._watch_forms(nuts, smc)
        # Far out a density may overflow, so only differences count here, and no doubts.
        self._scattered = Findings.join(
            attempt(name, partial(self._check_scattered, name, form))
            for name, form in forms.items()
        )._replace(problems=(), untrusted=())
        self.refuted = any(abs(row.z) > _BEYOND_DOUBT for row in self._scattered.rows.values())

    @property
    def textbook(self) -> LogJoint:
        """The density of ``to_pymc()``."""
        return self._log_joint((self.subset or self.model).pymc)

    @property
    def subset(self) -> Subset | None:
        """The part of the data on which the densities are compared, unless that is all of it."""
        return self.model.form.subset

    @cached_property
    def densities(self) -> Findings:
        at_draws = [
            attempt(name, partial(self._check_at_draws, name, *driven))
            for name, driven in self._driven.items()
        ]
        found = Findings.join([self._scattered, *at_draws])
        # A deterministic is met at both kinds of point, and keeps its worse row.
        worse = {k: r for k, r in self._scattered.rows.items() if abs(r.z) > abs(found.rows[k].z)}
        return found._replace(rows=found.rows | worse)

    def run_nuts(self, names: Sequence[str], draws: int | None) -> None:
        """Draw from the posterior, and draw more if the diagnostics of `names` ask for it."""
        for count in _DRAWS_TO_TRY if draws is None else (draws,):
            self.idata = sample(self.model, count, seed=self._rng, compute_convergence_checks=False)
            sampled = labelled_draws(self.idata)
            for name in names:
                check_known("quantity", name, sampled)
            wanted = {name: sampled[name] for name in names}
            if count_divergences(self.idata) or not convergence_problems(wanted, 0):
                break

    def run_smc(self) -> None:
        """Estimate the log evidence."""
        self.evidence = evidence(self.model, seed=self._rng)

    def run_hypotheses(self) -> None:
        """Estimate the log evidences of a test's null and alternative."""
        for name, form in self._hypothesis_forms.items():
            found = evidence(form.model, seed=self._rng, potentials="likelihood")
            self._complete(name, form, pooled_draws(found.idata), self._rng)
            self.hypotheses.append(found)
        if self.smc and self.evidence is None and self.hypotheses:
            # An ANOVA's flat priors bar SMC from to_pymc(), which is its alternative. That form has
            # integrated them out, with the same constant.
            self.evidence = self.hypotheses[1]

    def _state_hypotheses(self) -> dict[str, SamplingForm]:
        """Return forms of ``to_pymc()`` on the parts of its space where H0 and H1 hold."""
        test: Any = self.model.source
        log_priors = np.log(test.prior_null), np.log1p(-test.prior_null)
        return {
            f"H{k} form": form._replace(conditional_draws=partial(_weighted, form, log_priors[k]))
            for k, form in enumerate(test.hypothesis_forms())
        }

    def _watch_forms(self, nuts: bool, smc: bool) -> dict[str, SamplingForm]:
        """Return the forms that will be run, and have the model's keep what they are given."""
        if not (self.model.is_family and (nuts or smc)):
            return {}

        def watched(name: str, form: SamplingForm) -> SamplingForm:
            return form._replace(conditional_draws=partial(self._complete, name, form))

        form = self.model.form
        for_smc = form.for_smc or form
        self.model.form = watched("NUTS form", form)._replace(for_smc=watched("SMC form", for_smc))
        forms = {"NUTS form": form} if nuts else {}
        return forms | ({"SMC form": for_smc} if smc and (form.for_smc or not nuts) else {})

    def _complete(
        self, name: str, form: SamplingForm, draws: Draws, rng: np.random.Generator
    ) -> Completion:
        completion = form.conditional_draws(draws, rng)
        self._driven[name] = form, draws, completion
        return completion

    def _density(self, form: SamplingForm) -> LogJoint:
        return self._log_joint((form.subset or form).model)

    def _check_scattered(self, name: str, form: SamplingForm) -> Findings:
        rng = self._rng.spawn(1)[0]
        draws = scattered_draws(form.model, self.textbook.n_points, rng, _WIDEST)
        completion = form.conditional_draws(draws, rng)
        key = name, "scattered log density"
        return check_form(key, self.textbook, self._density(form), draws, completion)

    def _check_at_draws(
        self, name: str, form: SamplingForm, draws: Draws, completion: Completion
    ) -> Findings:
        size = max(map(len, completion.draws.values()), default=1)
        rows = np.linspace(0, size - 1, min(size, self.textbook.n_points)).astype(int)
        draws, completed = ({n: x[rows] for n, x in d.items()} for d in (draws, completion.draws))
        self.posterior_points = self.posterior_points or completed
        few = Completion(completed, np.broadcast_to(completion.log_ratio, size)[rows])
        key = name, "log density"
        return check_form(key, self.textbook, self._density(form), draws, few)


def attempt(name: str, check: Callable[[], Findings]) -> Findings:
    """Make a check, or say why its densities cannot be evaluated."""
    try:
        with np.errstate(all="ignore"):
            return check()
    except Exception as error:  # a subclass's model may raise anything, and a large one run out
        return Findings({}, [f"{name}: cannot be held against to_pymc(): {error!r}"])


def _weighted(
    form: SamplingForm, log_prior: float, draws: Draws, rng: np.random.Generator
) -> Completion:
    completed, log_ratio = form.conditional_draws(draws, rng)
    return Completion(completed, log_ratio + log_prior)
