"""Logistic or Poisson selection in PyMC: the indicators and the slab are as for normal noise.

The coefficients cannot be integrated out, so the form moves ``u``, which each subset maps to the
slab by a normal approximation of its own. As ``u`` is then about standard normal in every subset,
an indicator switches nearly as freely as it would without the coefficients.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray
from scipy import fft

from exactbayes.models.core.protocol import Completion, SamplingForm
from exactbayes.models.core.types import Array, Draws
from exactbayes.models.data.design import Design
from exactbayes.models.gaussian_linear.sampled.rotation import log_standard_normal
from exactbayes.models.glm.priors import Prior
from exactbayes.models.glm.rows import Rows
from exactbayes.models.glm.sampled.prior import standard_moments
from exactbayes.models.glm.sampled.pymc_model import PyMCLikelihood, add_response
from exactbayes.models.glm.sampled.sampling_form import pilot_mode
from exactbayes.models.priors.coefficients import NormalPrior
from exactbayes.models.selection.candidates import Candidates
from exactbayes.models.selection.sampled.bits import form_over_subsets
from exactbayes.models.selection.sampled.indicators import add_indicators
from exactbayes.models.selection.sampled.slab import Slab
from exactbayes.models.selection.subset_prior import SubsetPrior


class GLMStatement(NamedTuple):
    """The data and settings; `rows` has the design's columns.

    `scales` has the slab's scale by subset, where bit j of the index stands for the j-th free
    term, or else one scale for all.
    """

    likelihood: PyMCLikelihood
    rows: Rows
    design: Design
    candidates: Candidates
    subsets: SubsetPrior
    prior: Prior
    scales: Array

    def model(self) -> pm.Model:
        """Return the model of ``included``, ``slab``, ``beta`` and the observed ``y``."""
        slab = self._slab()
        coords = {"term": self.subsets.terms, "coefficient": self.design.columns}
        with pm.Model(coords=coords | {"direction": range(len(slab.flat))}) as model:
            mean, root, unseen_root = self._given(pt, slab, add_indicators(self.subsets))
            beta = mean + root @ pm.Normal("slab", dims="direction")
            if slab.has_unseen:
                beta += unseen_root @ pm.Normal("unseen", dims="direction")
            beta = pm.Deterministic("beta", self.candidates.recoding @ beta, dims="coefficient")
            add_response(self.likelihood, self.rows, self.design, beta, ())
        return model

    def form(self) -> SamplingForm:
        """Return the form of the indicators and ``u``."""
        slab, X = self._slab(), self.candidates.matrix
        size = len(slab.flat)
        rows = self.rows._replace(matrix=X @ slab.basis, offset=self.rows.offset + X @ slab.shift)
        working = slab._replace(basis=np.eye(size), shift=np.zeros(size))
        parabola = self._parabola(working, rows)

        def log_likelihood(included: Any) -> Any:
            shared = working._replace(columns=pm.Data("columns", slab.columns))
            mean, root, _ = self._given(pt, shared, included)
            pilot = pm.Data("pull", parabola[0]), pm.Data("information", parabola[1])
            z, log_jacobian = _to_slab(pt, u := pm.Normal("u", shape=size), mean, root, *pilot)
            eta = pm.Data("offset", rows.offset) + (mean + root @ z) @ pm.Data("X", rows.matrix.T)
            return self.likelihood.log_likelihood(eta, rows) + (u @ u - z @ z) / 2 + log_jacobian

        def given_subset(included: NDArray, draws: Draws, rng: np.random.Generator) -> Completion:
            mean, root, unseen_root = self._given(np, working, included)
            z, log_jacobian = _to_slab(np, draws["u"], mean, root, *parabola)
            found, log_ratio, b = {"slab": z}, np.full(len(z), -log_jacobian), mean + z @ root.T
            if slab.has_unseen:
                found["unseen"] = rng.standard_normal(z.shape)
                log_ratio += log_standard_normal(found["unseen"])
                b += found["unseen"] @ unseen_root.T
            found["beta"] = (slab.shift + b @ slab.basis.T) @ self.candidates.recoding.T
            return Completion(found, log_ratio)

        by_algebra = ("unseen",) * slab.has_unseen
        return form_over_subsets(X, self.subsets, log_likelihood, given_subset, by_algebra)

    def _given(self, xp: Any, slab: Slab, included: Any) -> tuple[Any, Any, Any]:
        """Return `Slab.given` at the scale of the subset with these (n_terms,) indicators."""
        scale, free = self.scales[0], self.subsets.free
        if len(self.scales) > 1:
            index = (included @ (free * 2.0 ** (free.cumsum() - 1))).astype("int64")
            scale = (pm.Data("scales", self.scales) if xp is pt else self.scales)[index]
        mean, root, unseen_root = slab.given(xp, 1 - (1 - included) @ (1.0 * self.subsets.members))
        return mean, scale * root, scale * unseen_root

    def _parabola(self, slab: Slab, rows: Rows) -> tuple[Array, Array]:
        """Return the log likelihood's slope at zero and information, as the full fit has them."""
        mean, root, _ = self._given(np, slab, np.ones(len(self.subsets.terms)))
        scored = rows._replace(matrix=rows.matrix @ root, offset=rows.offset + rows.matrix @ mean)
        fit = rows.matrix @ (mean + root @ pilot_mode(self.likelihood, scored))
        _, slope, information = rows.weights * np.array(
            self.likelihood.pilot(rows.offset + fit, rows)
        )
        return (slope + information * fit) @ rows.matrix, rows.matrix.T * information @ rows.matrix

    def _slab(self) -> Slab:
        X, prior, intercept = self.candidates.matrix, self.prior, self.candidates.intercept
        size = X.shape[1]
        zeros, identity = np.zeros(size), np.eye(size)
        if isinstance(prior, NormalPrior):
            return Slab(identity, prior.mean / prior.sd, np.diag(prior.sd), identity, zeros, zeros)
        moments, centres, units, seen = standard_moments(self.rows._replace(matrix=X), intercept)
        constant, rank, tolerance = 1.0 * (np.arange(size) == intercept), int(seen.sum()), 0.0
        if rank < size:
            weakest, rounding = np.r_[1.0, np.linalg.svdvals(moments)][rank : rank + 2]
            tolerance = np.sqrt(weakest * max(rounding, np.finfo(float).eps))
        basis = (identity - np.outer(constant, centres)) / units
        axes = fft.dct(identity, norm="ortho", axis=0)  # as in `restate_slab`
        shift = (prior.centre or 0) * constant
        return Slab(moments, zeros, basis, axes, shift, zeros, 1.0, tolerance, rank < size)


def _to_slab(xp: Any, u: Any, mean: Any, root: Any, pull: Any, information: Any) -> tuple[Any, Any]:
    """Map (..., p) `u` to the slab's normal approximation; also return the log Jacobian."""
    lower = xp.linalg.cholesky(xp.eye(root.shape[1]) + root.T @ information @ root)
    inverse = xp.linalg.inv(lower)
    centre = inverse @ ((pull - information @ mean) @ root)
    return (centre + u) @ inverse, -xp.log(xp.diagonal(lower)).sum()
