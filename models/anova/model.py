"""Bayes factors for the analysis of variance."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import pandas as pd
from numpy.typing import ArrayLike, NDArray

from exactbayes.models.anova.answer import facts
from exactbayes.models.anova.exact.models import Models
from exactbayes.models.anova.exact.result import AnovaExact
from exactbayes.models.anova.layout import Layout, varies_within
from exactbayes.models.anova.reading import PriorScales, read_layout
from exactbayes.models.anova.wide import Cells, to_long
from exactbayes.models.core.answer import Answer
from exactbayes.models.core.checks import as_positive, as_vector, check_known, check_same_rows
from exactbayes.models.core.result import with_model
from exactbayes.models.questions.sensitivity import EvidenceByScale, against_null, by_scale

if TYPE_CHECKING:
    import pymc as pm

    from exactbayes.models.core.protocol import SamplingForm


@dataclass(frozen=True, eq=False, repr=False)
class Anova:
    """A factorial design under the priors of Rouder, Morey, Speckman and Province (2012).

    Each term's effects are N(0, g σ²), with its own g ~ InverseGamma(1/2, r² / 2), and
    p(mu, σ²) = 1 / σ². Build one with `from_formula` or `from_wide`.
    """

    layout: Layout
    prior_null: ClassVar[float] = 0.5  # the full model and the empty one are equally probable

    def __post_init__(self) -> None:
        if not isinstance(self.layout, Layout):
            raise ValueError('build an Anova with Anova.from_formula("y ~ a * b", data)')

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        subject: str | None = None,
        random: str | Sequence[str] | None = None,
        fixed_scale: float = 0.5,
        random_scale: float = 1.0,
        covariate_scale: float = 2**0.5 / 4,
        missing: Literal["raise", "drop"] = "raise",
    ) -> Self:
        """Build the models of a formula such as ``"rt ~ shape * C(dose) + age"``, from long data.

        Parameters
        ----------
        subject
            The column that identifies subjects. The subject and its slopes on the factors that vary
            within it join every model, but for a slope whose cells have one row each.
        random
            The random factors among the formula's own. Their terms are in every model.
        fixed_scale, random_scale, covariate_scale
            The r of each kind of term. The defaults are those of R's BayesFactor.
        missing
            ``"drop"`` leaves out the rows with a missing value, and keeps a subject's other rows.
        """
        scales = PriorScales(
            as_positive("fixed_scale", fixed_scale),
            as_positive("random_scale", random_scale),
            as_positive("covariate_scale", covariate_scale),
        )
        return cls(read_layout(formula, data, subject, _as_names(random), scales, missing))

    @classmethod
    def from_wide(
        cls,
        formula: str,
        data: Any,
        *,
        within: str | Sequence[str],
        columns: Cells,
        subject: str | None = None,
        **options: Any,
    ) -> Self:
        """Build the same from a table with one row for each subject.

        `columns` hold the response, which the formula may call anything. A dict gives each column's
        levels of the factors `within`. A list takes them from the names: the whole name for one
        factor, and for more its last parts, as in ``"rt_round_red"``. `options` are as above.
        """
        response = str(formula).partition("~")[0].rpartition("(")[2].partition(")")[0].strip(" `")
        long, subject = to_long(data, response, _as_names(within), columns, subject)
        return cls.from_formula(formula, long, subject=subject, **options)

    @with_model
    def exact(self) -> AnovaExact:
        """Integrate every model that respects marginality."""
        return AnovaExact.of(self.layout)

    def term_log_bf10(self, term: str) -> float:
        """Return the log Bayes factor for a term, given all the terms that do not contain it."""
        return against_null(self._term_evidence(term))(1.0)

    def bayes_factor_by_scale(
        self, term: str | None = None, scales: ArrayLike | None = None
    ) -> pd.DataFrame:
        """Tabulate a term's `log_bf10`, `bf10` and `prob_null` by multiples of its r, 1/16 to 8.

        Without a term, every fixed term's r moves, and the full model is tested.
        """
        scaled = f"the prior scale r of {term or 'every fixed term'}"
        return by_scale(against_null(self._term_evidence(term)), scales, scaled)

    def with_scale(self, scale: float) -> Self:
        """Return the model in which every fixed term's r is `scale` times as large."""
        return replace(self, layout=self.layout.scaled(as_positive("scale", scale)))

    def _facts(self, exact: Any, bayes_factors: Any) -> Answer:
        return facts(self, exact, bayes_factors)

    def _term_evidence(self, term: str | None) -> EvidenceByScale:
        parts = {each.name: set(each.variables) for each in self.layout.fixed}
        if term is not None:
            check_known("term", term, parts)
        larger = [j for j, other in enumerate(parts.values()) if not (term and other > parts[term])]
        smaller = [j for j in larger if term not in (None, self.layout.fixed[j].name)]

        def log_evidence(scale: float) -> float:
            models = Models(self.layout.scaled(scale or 1.0, term))
            return models.log_evidence(larger if scale else smaller)[0]

        return log_evidence

    def to_pymc(self) -> pm.Model:
        """Return the full model, with every term."""
        from exactbayes.models.anova.sampled.pymc_model import build_model

        return build_model(self.layout)

    def sampling_form(self) -> SamplingForm:
        """Return the form of the full model that drives the samplers."""
        from exactbayes.models.anova.sampled.sampling_form import build_form

        return build_form(self.layout)

    def hypothesis_forms(self) -> tuple[SamplingForm, SamplingForm]:
        """Return the forms of the model with the random terms alone, and of the full model."""
        from exactbayes.models.anova.sampled.sampling_form import build_form

        null = build_form(self.layout, null=True, prior=self.prior_null)
        return null, build_form(self.layout, prior=1 - self.prior_null)

    @property
    def observed(self) -> Mapping[str, NDArray]:
        """The response, under its name in the PyMC model."""
        return {"y": self.layout.y}

    def with_observed(self, observed: Mapping[str, NDArray]) -> Self:
        """Return the model of another response, with the same design and priors."""
        check_same_rows(design=self.layout.y, y=observed["y"])
        return replace(self, layout=replace(self.layout, y=as_vector("y", observed["y"])))

    def describe(self) -> str:
        """State the design and the priors, one statement a line."""
        layout = self.layout
        dropped = f" ({layout.n_dropped} dropped)" if layout.n_dropped else ""
        lines = [f"Analysis of variance of {layout.response}: {len(layout.y)} rows{dropped}"]
        for name in dict.fromkeys(v for term in layout.fixed for v in term.variables):
            lines.append(f"{name}: {self._describe_variable(name)}")
        lines += [f"{name}: random, {len(g.levels)} levels" for name, g in layout.groups.items()]
        lines.append("each term's effects ~ Normal(0, sd sigma √g), g ~ InverseGamma(1/2, r²/2)")
        for role, terms in {"tested": layout.fixed, "in every model": layout.random}.items():
            for scale in dict.fromkeys(term.scale for term in terms):
                names = ", ".join(term.name for term in terms if term.scale == scale)
                lines.append(f"{role}, with r = {scale:.3g}: {names}")
        lines.append("flat prior on mu, 1/σ² on the noise variance")
        return "\n".join([*lines, "mu, sigma, the effects and the evidence are the full model's"])

    def _describe_variable(self, name: str) -> str:
        if (factor := self.layout.factors.get(name)) is None:
            return "covariate, centred"
        places = [
            f", {'within' if varies_within(factor, group).any() else 'between'} {label}"
            for label, group in self.layout.groups.items()
        ]
        return f"factor with {len(factor.levels)} levels{''.join(places)}"

    def __repr__(self) -> str:
        terms = " + ".join(term.name for term in (*self.layout.fixed, *self.layout.random))
        return f"Anova({self.layout.response} ~ {terms}, {len(self.layout.y)} rows)"


def _as_names(names: str | Sequence[str] | None) -> list[str]:
    return [] if names is None else [names] if isinstance(names, str) else list(names)
