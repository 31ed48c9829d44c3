"""The mixed model as a density of its scales and correlations; the rest is drawn afterwards."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.gaussian_linear.sampled import priors
from exactbayes.models.gaussian_linear.sampled.group_effects import named_group_effects
from exactbayes.models.gaussian_linear.sampled.integrated_effects import IntegratedEffects
from exactbayes.models.gaussian_linear.sampled.relative_scales import (
    PartialCorrelations,
    RelativeScales,
)
from exactbayes.models.mixed.sampled.observations import Observations
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.priors.scale import ScalePrior

_START = 0.01, 0.99  # a pilot value is kept between these quantiles of its prior


def build_form(stated: Specification, data: Observations) -> SamplingForm:
    """Return the form of a model with at least one group term."""
    form = _Form(stated, data)
    names = "beta", "intercept", "slopes", *(f"effect_{group.name}" for group in stated.groups)
    return SamplingForm(form.model(), form.complete, by_algebra=names)


class _Form:
    """The free variables, and the rows reduced with each factor's terms side by side."""

    def __init__(self, stated: Specification, data: Observations) -> None:
        (rows, statistics, noise_sd), self.groups = data, stated.groups
        self.prior = prior = priors.coefficient_prior(
            stated.prior, statistics, stated.design.constant
        )
        self.scales = scales = priors.scale_priors(stated.prior, len(statistics.y))
        if noise_sd is not None:
            self.scales = scales = priors.ScalePriors(1.0)
        X, y = statistics.X, statistics.y - statistics.X @ prior.mean
        self.n_flat = int(prior.flat is not None)
        self.origin = y.mean() * self.n_flat
        self.factors: dict[str, list[int]] = {}
        for place, group in enumerate(self.groups):
            self.factors.setdefault(group.term.factor, []).append(place)
        columns, groupings = [g.term.matrix[rows] @ g.basis for g in self.groups], []
        for places in self.factors.values():
            term, own = self.groups[places[0]].term, np.hstack([columns[j] for j in places])
            groupings.append(Grouping(term.codes[rows], own, len(term.levels)))
        whitened = X * prior.root if prior.root.ndim == 1 else X @ prior.root
        self.data = IntegratedEffects.of(
            whitened, y - self.origin, groupings, self.n_flat, noise_sd
        )

        # The scatter about least squares is the pilot for the noise and for every group's part.
        p = X.shape[1]
        self.spread = float(np.linalg.norm(statistics.factor[p:, p]) / np.sqrt(len(y))) or 1.0
        wanted = {"noise": (scales.noise, self.spread**scales.power), "g": (scales.g, len(y))}
        self.own = {
            name: _relative(name, [each], np.array([pilot]))
            for name, (each, pilot) in wanted.items()
            if isinstance(each, ScalePrior)
        }
        self.sds, self.correlations = [], []
        for j, (group, own) in enumerate(zip(self.groups, columns, strict=True)):
            sizes = np.sqrt(np.mean(own**2, axis=0))
            self.sds.append(_relative(f"sd_{j}", group.sd, self.spread / np.where(sizes, sizes, 1)))
            self.correlations.append(PartialCorrelations(f"partial_{j}", len(group.sd), group.eta))

    def model(self) -> pm.Model:
        with pm.Model() as model:
            values = {name: each.add_to_model()[0] for name, each in self.own.items()}
            if self.scales.noise is None:
                variance = pm.Data("variance", self.spread**2)
                values["noise"] = variance * pt.exp(pm.Flat("log_variance"))
            sigma = values["noise"] ** (1 / self.scales.power) if "noise" in values else None
            sigma = pm.Data("noise_sd", self.scales.noise) if sigma is None else sigma
            g = values["g"] if "g" in values else pm.Data("g", float(self.scales.g))
            pairs = zip(self.sds, self.correlations, strict=True)
            roots = [sd.add_to_model()[:, None] * corr.add_to_model() for sd, corr in pairs]
            likelihood = self.data.log_likelihood(sigma, *self._over_sigma(pt, sigma, g, roots))
            pm.Potential("likelihood", likelihood)
        return model

    def complete(self, draws: Draws, rng: np.random.Generator) -> Completion:
        own = {name: each.at(draws) for name, each in self.own.items()}
        sds, factors = ([x.at(draws) for x in each] for each in (self.sds, self.correlations))
        ones = np.ones(len(draws["sd_0"]))
        log_jacobian = sum(each for _, each in [*own.values(), *sds, *factors])
        if self.scales.noise is None:
            sigma = self.spread * np.exp(draws["log_variance"] / 2)
            log_jacobian = log_jacobian + 2 * np.log(sigma)
        elif "noise" in own:
            sigma = own["noise"][0][:, 0] ** (1 / self.scales.power)
        else:
            sigma = self.scales.noise * ones
        g = own["g"][0][:, 0] if "g" in own else self.scales.g * ones
        roots = [sd[..., None] * factor for (sd, _), (factor, _) in zip(sds, factors, strict=True)]
        sd, roots = self._over_sigma(np, sigma, g, roots)
        _, (z, *by_factor), log_density = self.data.draw(sigma, sd, roots, rng)
        coordinates = sigma[:, None] * sd * z
        coordinates[:, 0] += self.origin
        log_jacobian += self.prior.log_jacobian() + np.log(sigma[:, None] * sd).sum(axis=1)
        named = self.prior.named(coordinates) | self.scales.named(sigma, g)
        for places, effects in zip(self.factors.values(), by_factor, strict=True):
            ends = np.cumsum([len(self.groups[j].sd) for j in places])
            for j, z in zip(places, np.split(effects, ends[:-1], axis=2), strict=True):
                named |= named_group_effects(self.groups[j], sds[j][0], factors[j][0], z)
        return Completion(named, log_density - log_jacobian)

    def _over_sigma(self, xp: Any, sigma: Any, g: Any, roots: list[Any]) -> tuple[Any, list[Any]]:
        """Return the coefficients' sds and each factor's block-diagonal root, in units of sigma."""
        ratio, by_factor = xp.sqrt(g) if self.scales.conjugate else 1 / sigma, []
        for places in self.factors.values():
            sizes = [len(self.groups[j].sd) for j in places]
            slots = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
            blocks = [x.T @ roots[j] @ x for j, x in zip(places, slots, strict=True)]
            by_factor.append(
                (sum(blocks) if places[1:] else roots[places[0]]) / sigma[..., None, None]
            )
        is_flat = np.arange(len(self.prior.mean)) < self.n_flat
        return xp.where(
            pm.Data("is_flat", is_flat) if xp is pt else is_flat, 1.0, ratio[..., None]
        ), by_factor


def _relative(name: str, stated: Any, guesses: Array) -> RelativeScales:
    pilots = [np.clip(x, *prior.ppf(_START)) for prior, x in zip(stated, guesses, strict=True)]
    return RelativeScales(name, stated, np.array(pilots))
