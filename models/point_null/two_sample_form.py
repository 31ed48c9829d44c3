"""The two-sample model in coordinates that NUTS and SMC can cross, with its indicators summed out.

One position gives delta on every branch (see `branches`), through maps fitted to the pooled t for
equal variances and to Welch's t for unequal ones. A second gives the log sd ratio, in standard
errors from that of the samples; under equal variances it has a standard normal pseudo-prior. As in
`sampling_form`, Student t distributions stand in for the priors and the likelihood makes up for it.
"""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pymc as pm
from scipy import special

from exactbayes.models.core.protocol import Array, Draws, SamplingForm, unproven
from exactbayes.models.point_null.arrays import Tensor, library, log_sum
from exactbayes.models.point_null.branches import Branches, Maps, branches_of
from exactbayes.models.point_null.pymc_model import draw_pick
from exactbayes.models.point_null.sampling_form import START_DF, as_data
from exactbayes.models.point_null.statements import Effect, NoncentralT
from exactbayes.models.point_null.two_sample_pymc import Design, slab_names

if TYPE_CHECKING:
    from exactbayes.models.point_null.t_test import TTest


class Ratio(NamedTuple):
    """The samples' log sd ratio with its standard error, and the scale of the Cauchy prior."""

    estimate: Tensor
    standard_error: Tensor
    prior_scale: Tensor


@dataclass(frozen=True, eq=False)
class Layout:
    """The branches under unequal variances, then those under equal ones if the test has them."""

    t: Tensor
    design: Design
    noncentral: NoncentralT
    ratio: Ratio
    branches: Branches
    is_equal: Array  # (n_branches,), whether the variances are equal on each

    @classmethod
    def of(cls, test: TTest, ratio_scale: float, prior_null: float) -> Layout:
        design = Design.of(test.statistic.n, test.statistic.n_other or 0)
        sizes, estimate = np.array(design[:2]), test.observed["sample_log_sd_ratio"]
        error = np.sqrt(special.polygamma(1, (sizes - 1) / 2).sum()) / 2
        errors = special.expit([2 * estimate, -2 * estimate]) / sizes
        welch_df = errors.sum() ** 2 / (errors**2 / (sizes - 1)).sum()
        pilots = [(estimate, welch_df), (np.zeros(()), sizes.sum() - 2)]
        branches = []
        for rho, df in pilots[: 2 if test.equal_variance is None else 1]:
            t, size = test.t / design.scale_of_t(rho, estimate), design.root_size(rho) ** 2
            pilot = Effect.of(t, df, size, test.slab_location, test.scale, test.slab_df)
            branches.append(branches_of(test, prior_null, pilot))
        noncentral = NoncentralT.of(sizes.sum() - 2)
        is_equal = np.repeat([False, True][: len(branches)], len(branches[0].slabs))
        ratio = Ratio(estimate, error, ratio_scale)
        return cls(test.t, design, noncentral, ratio, _side_by_side(branches), is_equal)

    def log_sd_ratio(self, ratio_position: Tensor) -> Tensor:
        """Return the log sd ratio under unequal variances."""
        return self.ratio.estimate + self.ratio.standard_error * ratio_position

    def log_densities(self, position: Tensor, ratio_position: Tensor) -> Tensor:
        """Return log p(branch, both positions, data), (..., n_branches)."""
        xp, (estimate, error, scale) = library(position), self.ratio
        log_prior, delta = self.branches.prior_and_parameter(position)
        free = ratio_position[..., None]
        ratio = xp.where(self.is_equal, 0.0, self.log_sd_ratio(free))
        log_prior += xp.where(
            self.is_equal,
            -(free**2 + np.log(2 * np.pi)) / 2,
            xp.log(error / (np.pi * scale)) - xp.log1p((ratio / scale) ** 2),
        )
        t_scale = self.design.scale_of_t(ratio, estimate)
        log_t = self.noncentral.log_density(self.t / t_scale, delta * self.design.root_size(ratio))
        return log_prior + self.design.log_fisher_z(estimate, ratio) + log_t - xp.log(t_scale)


def _side_by_side(models: list[Branches]) -> Branches:
    """Join the branches of equally probable models that have one slab."""
    maps, log_share = Maps(*np.hstack([each.maps for each in models])), -np.log(len(models))
    return Branches(
        models[0].statement,
        maps._replace(log_constant=maps.log_constant + log_share),
        np.hstack([each.log_weights for each in models]) + log_share,
        np.hstack([each.limits for each in models]),
        models[0].slabs * len(models),
    )


def sampling_form(test: TTest, ratio_scale: float) -> SamplingForm:
    """Return the form of both hypotheses together."""
    layout = Layout.of(test, ratio_scale, test.prior_null)
    return SamplingForm(_position_model(layout), unproven(partial(_restore, test, layout)))


def hypotheses(test: TTest, ratio_scale: float) -> tuple[pm.Model, pm.Model]:
    """Return the same form for the null alone and for the alternative alone."""
    null, slab = (_position_model(Layout.of(test, ratio_scale, each)) for each in (1.0, 0.0))
    return null, slab


def _position_model(layout: Layout) -> pm.Model:
    with pm.Model() as model:
        graph = Layout(
            pm.Data("t_data", np.array(layout.t, float)),
            Design(**as_data("{}_data", layout.design._asdict())),
            NoncentralT(**as_data("{}_data", layout.noncentral._asdict())),
            Ratio(**as_data("ratio_{}", layout.ratio._asdict())),
            _as_graph(layout.branches),
            layout.is_equal,
        )
        start = pm.StudentT.dist(nu=START_DF)

        def log_likelihood(t: Tensor, *positions: Tensor) -> Tensor:
            log_start = sum(pm.logp(start, position) for position in positions)
            return log_sum(replace(graph, t=t).log_densities(*positions)) - log_start

        positions = [pm.StudentT(name, nu=START_DF) for name in ("position", "ratio_position")]
        pm.CustomDist("statistic", *positions, logp=log_likelihood, observed=graph.t)
    return model


def _as_graph(branches: Branches) -> Branches:
    slab = {name: asdict(branches.statement)[name] for name in ("location", "scale", "slab_df")}
    statement = replace(branches.statement, **as_data("{}_data", slab))
    maps = Maps(**as_data("branch_{}", branches.maps._asdict()))
    return replace(branches, statement=statement, maps=maps)


def _restore(test: TTest, layout: Layout, draws: Draws, rng: np.random.Generator) -> Draws:
    """Draw the indicators, and from its prior every variable that they leave unused."""
    position, ratio_position = np.asarray(draws["position"]), np.asarray(draws["ratio_position"])
    size, branches, names = position.size, layout.branches, ["delta_h0", *slab_names(test)]
    pick = draw_pick(layout.log_densities(position, ratio_position), rng).astype(np.int64)
    is_equal, branch = np.divmod(pick, len(names))
    delta = branches.parameter(position)[np.arange(size), pick]
    ratio = np.where(is_equal, 0.0, layout.log_sd_ratio(ratio_position))
    restored = {"delta": delta, "is_null": (branch == 0).astype(np.int64), "log_sd_ratio": ratio}
    for index, name in enumerate(names):
        if (slab := branches.slabs[index]) is not None:
            unused = branches.statement.to_parameter(slab.ppf(rng.random(size)))
            restored[name] = np.where(branch == index, delta, unused)
    if len(names) == 3:
        unused = rng.random(size) < special.expit(branches.log_weights[2] - branches.log_weights[1])
        restored["is_above"] = np.where(branch == 0, unused, branch == 2).astype(np.int64)
    if test.equal_variance is None:
        unused = layout.ratio.prior_scale * rng.standard_cauchy(size)
        restored["is_equal_variance"] = is_equal
        restored["log_sd_ratio_unequal"] = np.where(is_equal, unused, ratio)
    return restored
