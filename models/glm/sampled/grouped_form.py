"""A generalised linear model with group terms, in coordinates that suit groups of any size.

A pilot fit replaces each row's log likelihood by a parabola. Each effect is then measured from its
mean, and in units of its sd, under that parabola and given the parameters before it. A small group
is so left non-centred and a large one centred. The density is the same whatever the pilot gives.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse
from scipy.sparse.linalg import lsqr

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.sampled.group_effects import named_group_effects
from exactbayes.models.gaussian_linear.sampled.relative_scales import (
    PartialCorrelations,
    RelativeScales,
)
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.prior import gram_root, mean_and_cholesky
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood
from exactbayes.models.priors.groups import GroupPrior

_PILOT_STEPS, _PILOT_REACH = 12, 2.0  # of reweighted least squares, and the longest in eta
_PILOT_SD = 0.7  # by which the pilot lets each column of effects move eta
_BATCH = 2**20  # draws times rows held at once


class _Term(NamedTuple):
    """A group term, with its (n, k) `columns` in the basis of its prior."""

    group: GroupPrior
    columns: Array
    scales: RelativeScales
    correlations: PartialCorrelations

    @classmethod
    def of(cls, group: GroupPrior) -> "_Term":
        columns = group.term.matrix @ group.basis
        sizes = np.sqrt(np.mean(columns**2, axis=0))
        pilots = _PILOT_SD / np.where(sizes > 0, sizes, 1.0)
        scales = RelativeScales(f"relative_sd_{group.name}", group.sd, pilots)
        shares = PartialCorrelations(f"partial_corr_{group.name}", len(group.sd), group.eta)
        return cls(group, columns, scales, shares)

    def indicators(self, values: Array) -> sparse.csr_array:
        """Return the (n, levels) matrix that has each row's value in its group's column."""
        return sparse.csr_array((values, (np.arange(len(values)), self.group.term.codes)))


def build(
    likelihood: PyMCLikelihood,
    rows: Rows,
    design: Design,
    prior: Prior,
    groups: Sequence[GroupPrior],
) -> SamplingForm:
    """Return the form whose free variables are ``u``, the scales and the standardised effects."""
    mean, cholesky = mean_and_cholesky(prior, rows, design)
    terms = [_Term.of(group) for group in groups]
    matrix, offset = rows.matrix @ cholesky, rows.offset + rows.matrix @ mean
    centre, target, weights = _pilot(likelihood, rows._replace(matrix=matrix, offset=offset), terms)
    axes, widths = _principal_axes(matrix, weights, terms)
    whitened, start = (axes * widths).T @ matrix.T, target - offset - matrix @ centre
    log_jacobian = np.log(np.diag(cholesky)).sum() + np.log(widths).sum()

    with pm.Model() as model:
        prior_mean = pm.Data("prior_mean", -(centre @ axes) / widths)
        u = pm.Normal("u", prior_mean, pm.Data("prior_sd", 1 / widths))
        residual = pm.Data("pilot_residual", start) - u @ pm.Data("whitened", whitened)
        information, correction = pm.Data("information", weights), 0.0
        for term in terms:
            name, size = term.group.name, len(term.group.term.levels)
            root = term.scales.add_to_model()[:, None] * term.correlations.add_to_model()
            standard = pm.Normal(f"standard_{name}", shape=(len(term.group.sd), size))
            codes = pm.Data(f"level_{name}", term.group.term.codes)
            columns = pm.Data(f"Z_{name}", term.columns.T)

            def total(x: Any, codes: Any = codes, size: int = size) -> Any:
                return pt.zeros(size)[codes].inc(x)

            for j in range(len(term.group.sd)):
                z, sd, residual = _step(
                    root[:, j] @ columns, standard[j], residual, information, codes, total
                )
                correction += (pt.log(sd) + (standard[j] ** 2 - z**2) / 2).sum()
        eta = pm.Data("pilot_target", target) - residual
        pm.Potential("likelihood", likelihood.log_likelihood(eta, rows) + correction)

    def complete(draws: Draws, rng: np.random.Generator) -> Completion:
        scores = centre + (draws["u"] * widths) @ axes.T
        found = {"beta": mean + scores @ cholesky.T}
        found |= {name: draws[name] for name in ("rate_cv",) if name in draws}
        residual, log_ratio = start - draws["u"] @ whitened, np.full(len(scores), -log_jacobian)
        for term in terms:
            scale, log_volume = term.scales.at(draws)
            factor, log_stretch = term.correlations.at(draws)
            root, effects = scale[..., None] * factor, []
            codes, total = term.group.term.codes, term.indicators(np.ones(len(start))).__rmatmul__
            for j, standard in enumerate(draws[f"standard_{term.group.name}"].swapaxes(0, 1)):
                load = root[..., j] @ term.columns.T
                z, sd, residual = _step(load, standard, residual, weights, codes, total)
                effects.append(z)
                log_ratio -= np.log(sd).sum(axis=1)
            log_ratio -= log_volume + log_stretch
            found |= named_group_effects(term.group, scale, factor, np.stack(effects, axis=-1))
        return Completion(found, log_ratio)

    return SamplingForm(model, partial(_in_batches, complete, len(start)))


def _step(
    load: Any, standard: Any, residual: Any, weights: Any, codes: Any, total: Any
) -> tuple[Any, Any, Any]:
    """Return one standard effect of each group, its sd under the parabola, and the new residual.

    The effect moves each row's eta by `load`. `total` sums by group; NumPy or PyTensor both serve.
    """
    sd = (1 + total(weights * load**2)) ** -0.5
    z = sd * (sd * total(weights * load * residual) + standard)
    return z, sd, residual - load * z[..., codes]


def _in_batches(complete: Any, n_rows: int, draws: Draws, rng: np.random.Generator) -> Completion:
    """Complete a few draws at a time, since each needs a number for every row."""
    step = max(_BATCH // n_rows, 1)
    parts = [
        complete({name: x[first : first + step] for name, x in draws.items()}, rng)
        for first in range(0, len(draws["u"]), step)
    ]
    joined = {name: np.concatenate([part.draws[name] for part in parts]) for name in parts[0].draws}
    return Completion(joined, np.concatenate([part.log_ratio for part in parts]))


def _pilot(
    likelihood: PyMCLikelihood, rows: Rows, terms: list[_Term]
) -> tuple[Array, Array, Array]:
    """Fit standard normal coefficients and effects; return the former, and the rows' parabolas."""
    effects = [t.indicators(each) for t in terms for each in (t.columns * t.scales.pilots).T]
    matrix, eta = sparse.hstack([rows.matrix, *effects], "csr"), likelihood.pilot_start(rows)
    for step in range(_PILOT_STEPS):
        if step == _PILOT_STEPS // 2:
            likelihood = likelihood.refined(eta, rows)
        _, slope, information = likelihood.pilot(eta, rows)
        target, weights = eta + slope / np.maximum(information, 1e-8), rows.weights * information
        root = np.sqrt(weights)
        fit = lsqr(matrix * root[:, None], root * (target - rows.offset), 1.0, iter_lim=100)[0]
        eta = eta + np.clip(rows.offset + matrix @ fit - eta, -_PILOT_REACH, _PILOT_REACH)
    return fit[: rows.matrix.shape[1]], target, weights


def _principal_axes(matrix: Array, weights: Array, terms: list[_Term]) -> tuple[Array, Array]:
    """Return the axes and sds of the coefficients, once the effects have taken up what they can."""
    root: Array = np.eye(matrix.shape[1])
    for term in terms:
        for load in (term.columns * term.scales.pilots).T:
            weighted = term.indicators(weights * load).T
            taken = weighted @ matrix / (1 + weighted @ load)[:, None]
            matrix = matrix - term.indicators(load) @ taken
            root = gram_root(taken, np.ones(len(taken)), root)
    _, lengths, axes = np.linalg.svd(gram_root(matrix, weights, root))
    return axes.T, 1 / np.maximum(lengths, 1)
