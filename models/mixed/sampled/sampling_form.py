"""The mixed model as a density of its scales and correlations; the rest is drawn afterwards."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import linalg

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.gaussian_linear.grouping import Grouping
from exactbayes.models.gaussian_linear.sampled.group_effects import named_group_effects
from exactbayes.models.gaussian_linear.sampled.integrated_effects import IntegratedEffects
from exactbayes.models.gaussian_linear.sampled.relative_scales import (
    PartialCorrelations,
    RelativeScales,
)
from exactbayes.models.mixed.sampled.pymc_model import Observations
from exactbayes.models.mixed.specification import Specification
from exactbayes.models.priors.scale import ScalePrior


def build_form(stated: Specification, data: Observations) -> SamplingForm:
    """Return the form of a model with at least one group term."""
    form = _Form(stated, data)
    names = "beta", "intercept", "slopes", *(f"effect_{group.name}" for group in stated.groups)
    return SamplingForm(form.model(), form.complete, by_algebra=names)


class _Form:
    """The free variables, and the rows reduced with each factor's terms side by side.

    The scales that `IntegratedEffects` takes are the coefficients', and then each term's root.
    """

    def __init__(self, stated: Specification, data: Observations) -> None:
        self.groups, self.prior, self.scales = stated.groups, *data.restate_prior(stated)
        self.factors: dict[str, list[int]] = {}
        for place, group in enumerate(self.groups):
            self.factors.setdefault(group.term.factor, []).append(place)
        self.n_flat = int(self.prior.flat is not None)
        columns = [group.term.matrix[data.rows] @ group.basis for group in self.groups]
        self.data = self._reduce(data, columns)

        # The scatter about least squares is the pilot for the noise and for each column's effects.
        (n, p), (noise, power, _, g) = data.statistics.X.shape, self.scales
        self.spread = float(np.linalg.norm(data.statistics.factor[p:, p]) / np.sqrt(n)) or 1.0
        self.own = {
            name: RelativeScales.near(name, [prior], [guess])
            for name, prior, guess in [("noise", noise, self.spread**power), ("g", g, n)]
            if isinstance(prior, ScalePrior)
        }
        self.sds, self.correlations = [], []
        for j, group in enumerate(self.groups):
            guesses = [self.spread / (np.sqrt(np.mean(x**2)) or 1.0) for x in columns[j].T]
            self.sds.append(RelativeScales.near(f"sd_{j}", group.sd, guesses))
            self.correlations.append(PartialCorrelations(f"partial_{j}", len(group.sd), group.eta))

    def _reduce(self, data: Observations, columns: Sequence[Array]) -> IntegratedEffects:
        sizes, groupings, roots = [len(group.sd) for group in self.groups], [], []
        starts = 2 + np.cumsum([0, *np.square(sizes)])
        places = [starts[j] + np.arange(k * k).reshape(k, k) for j, k in enumerate(sizes)]
        for terms in self.factors.values():
            term, own = self.groups[terms[0]].term, np.hstack([columns[j] for j in terms])
            groupings.append(Grouping(term.codes[data.rows], own, len(term.levels)))
            roots.append(linalg.block_diag(*(places[j] for j in terms)))
        X, (mean, root, _) = data.statistics.X, self.prior
        whitened, y = X * root if root.ndim == 1 else X @ root, data.statistics.y - X @ mean
        sds = np.ones(len(mean) - self.n_flat, int)
        # Taking a rough fit out of y keeps a distant origin from costing the squares their digits.
        if self.scales.conjugate:
            self.origin = y.mean() * self.n_flat * np.eye(1, len(mean))[0]
        else:
            ridge = np.vstack([whitened / (y.std() or 1.0), np.eye(len(mean))])
            self.origin = np.linalg.lstsq(ridge, np.r_[y / (y.std() or 1.0), 0 * mean])[0]
        y, shift = y - whitened @ self.origin, None if self.scales.conjugate else -self.origin
        return IntegratedEffects.of(whitened, y, groupings, sds, roots, data.noise_sd, shift)

    def model(self) -> pm.Model:
        with pm.Model() as model:
            own = {name: each.add_to_model()[0] for name, each in self.own.items()}
            if self.scales.noise is None:
                sigma = pm.Data("spread", self.spread) * pt.exp(pm.Flat("log_variance") / 2)
            elif "noise" in own:
                sigma = own["noise"] ** (1 / self.scales.power)
            else:
                sigma = pm.Data("noise_sd", self.scales.noise)
            g = own["g"] if "g" in own else pm.Data("g", np.array(self.scales.g, float))
            scale = sigma * pt.sqrt(g) if self.scales.conjugate else 1.0
            pairs = zip(self.sds, self.correlations, strict=True)
            roots = [(sd.add_to_model()[:, None] * x.add_to_model()).ravel() for sd, x in pairs]
            scales = pt.concatenate([pt.stack([scale]), *roots]) / sigma
            pm.Potential("likelihood", self.data.log_likelihood(sigma, scales))
        return model

    def complete(self, draws: Draws, rng: np.random.Generator) -> Completion:
        sigma, g, log_jacobian = self._sigma_and_g(draws)
        sds, factors = ([x.at(draws) for x in each] for each in (self.sds, self.correlations))
        roots = [sd[..., None] * x for (sd, _), (x, _) in zip(sds, factors, strict=True)]
        scale = sigma * np.sqrt(g) if self.scales.conjugate else np.ones_like(sigma)
        scales = np.column_stack([scale, *(root.reshape(len(root), -1) for root in roots)])
        _, (z, *by_factor), log_density = self.data.draw(sigma, scales / sigma[:, None], rng)
        units = np.where(np.arange(z.shape[1]) < self.n_flat, sigma[:, None], scale[:, None])
        coordinates = units * z + self.origin
        named = self.prior.named(coordinates) | self.scales.named(sigma, g)
        for terms, effects in zip(self.factors.values(), by_factor, strict=True):
            ends = np.cumsum([len(self.groups[j].sd) for j in terms])
            for j, own in zip(terms, np.split(effects, ends[:-1], axis=2), strict=True):
                named |= named_group_effects(self.groups[j], sds[j][0], factors[j][0], own)
        log_jacobian += sum(each for _, each in sds + factors) + self.prior.log_jacobian()
        return Completion(named, log_density - log_jacobian - np.log(units).sum(axis=1))

    def _sigma_and_g(self, draws: Draws) -> tuple[Array, Array, Array]:
        """Return the (m,) values, and the log Jacobian of their variables in ``to_pymc()``."""
        values: dict[str, Any] = {"noise": self.scales.noise, "g": self.scales.g}
        log_jacobian = np.zeros(len(draws["sd_0"]))
        for name, each in self.own.items():
            found, log_volume = each.at(draws)
            values[name], log_jacobian = found[:, 0], log_jacobian + log_volume
        if self.scales.noise is None:
            values["noise"] = self.spread**2 * np.exp(draws["log_variance"])
            log_jacobian += np.log(values["noise"])
        noise, g, _ = np.broadcast_arrays(values["noise"], values["g"], log_jacobian)
        return noise ** (1 / self.scales.power), g, log_jacobian
