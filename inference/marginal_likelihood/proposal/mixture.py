"""A mixture of flows, one for each mode, that can be drawn from and evaluated.

Importance sampling fails if the proposal's tails are lighter than the target's. So each flow starts
from a defensive mixture (Hesterberg 1995) of normals of several widths.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from exactbayes.inference.marginal_likelihood.proposal.clusters import fewest_points, find_clusters
from exactbayes.inference.marginal_likelihood.proposal.flow import Flow, fit_flow
from exactbayes.inference.marginal_likelihood.proposal.layout import FlowLayout, refine_layout
from exactbayes.inference.marginal_likelihood.weights import choose, kish_size, log_sum
from exactbayes.models.core.types import Array

_MIXTURE_HANDICAP = 0.1  # nats a point; one flow reaches further beyond the points than a patchwork
_UNPOOLED_HANDICAP = 0.5  # and pooled effects reach further still, into a funnel's neck
_MAX_BLOCKS = 40  # in all the flows of a mixture; beyond it they are kept straight, for speed


@cache
def _latent_normals(dim: int, n_scalars: int) -> tuple[Array, Array]:
    """Return the shares (n,) and sds (n, dim) of the centred normals in the latent space.

    Most of the mass is standard. The rest guards against tails that were fitted too light: some
    is wider in all directions, by steps that overlap in any dimension, and some in just one. The
    leading scalars get more, because all else follows them and their particles lag most.
    """
    all_round = np.minimum(np.exp(np.array([0, 2, 6]) / np.sqrt(2 * dim)), [1, 1.8, 6])
    sds = np.vstack([np.outer(all_round, np.ones(dim)), 1 + 2.5 * np.eye(dim)])
    shares = np.append([0.83, 0.08, 0.01], np.full(dim, 0.08 / dim))
    if 0 < n_scalars < dim:
        sds = np.vstack([sds, 1 + np.outer([0.7, 2], np.arange(dim) < n_scalars)])
        shares = np.append(0.8 * shares, [0.16, 0.04])
    return shares, sds


class FlowMixture(NamedTuple):
    """Each flow carries a mixture of centred normals of several widths to the space of points."""

    flows: list[Flow]
    shares: Array

    @classmethod
    def standard(cls, layout: FlowLayout, spread: float = 1.0) -> "FlowMixture":
        """Return the centred normals alone, times `spread`."""
        zeros = np.zeros(dim := len(layout.order))
        flow = Flow(layout, None, zeros, zeros + spread, [], None, -dim * np.log(spread))
        return cls([flow], np.ones(1))

    def joined(self, other: "FlowMixture", share: float) -> "FlowMixture":
        """Give a share of the mass to another mixture."""
        shares = np.append((1 - share) * self.shares, share * other.shares)
        return FlowMixture([*self.flows, *other.flows], shares)

    @property
    def dim(self) -> int:
        return len(self.flows[0].centre)

    @property
    def _normals(self) -> tuple[Array, Array]:
        return _latent_normals(self.dim, self.flows[0].layout.n_scalars)

    def draw(self, size: int, rng: np.random.Generator) -> Array:
        """Return independent points (size, dim)."""
        shares, sds = self._normals
        latent = sds[rng.choice(len(sds), size, p=shares)] * rng.standard_normal((size, self.dim))
        return self._to_points(latent, rng.choice(len(self.flows), size, p=self.shares))

    def log_density(self, points: Array) -> Array:
        """Return the normalised log density (m,)."""
        return log_sum(self.log_parts(points))

    def log_parts(self, points: Array) -> Array:
        """Return each flow's part of the log density, (n_flows, m)."""
        parts = np.empty((len(self.flows), len(points)))
        for k, flow in enumerate(self.flows):
            latent, log_jacobian = flow.to_latent(points)
            parts[k] = np.log(self.shares[k]) + log_jacobian + log_sum(self._log_by_width(latent))
        return np.where(np.isnan(parts), -np.inf, parts)

    def step(self, points: Array, log_parts: Array, size: float, rng: np.random.Generator) -> Array:
        """Move each point by a kernel that is reversible for this density (Crank–Nicolson).

        `size` runs from 0, which stays put, to 1, which forgets all but the flow and the width.
        """
        labels = choose(log_parts, rng)
        latent = np.empty_like(points)
        for k in np.unique(labels):
            latent[labels == k] = self.flows[k].to_latent(points[labels == k])[0]
        sds = self._normals[1][choose(self._log_by_width(latent), rng)]
        noise = size * sds * rng.standard_normal(points.shape)
        return self._to_points(np.sqrt(1 - size**2) * latent + noise, labels)

    def _to_points(self, latent: Array, labels: np.ndarray) -> Array:
        points = np.empty_like(latent)
        for k in np.unique(labels):
            points[labels == k] = self.flows[k].to_points(latent[labels == k])
        return points

    def _log_by_width(self, latent: Array) -> Array:
        shares, sds = self._normals
        constants = np.log(shares) - np.log(np.sqrt(2 * np.pi) * sds).sum(axis=1)
        return constants[:, None] - (0.5 / sds**2) @ (latent * latent).T


def fit_proposal(
    points: Array, weights: Array, layout: FlowLayout, search: bool = True
) -> FlowMixture:
    """Fit one flow; with `search`, also try other layouts and a flow for each cluster."""
    points, weights = _distinct(points, weights)
    flow = fit_flow(points, weights, layout)
    best = FlowMixture([flow], np.ones(1))
    if not search:
        return best
    layouts = [refine_layout(layout, points, flow.to_latent(points)[0], weights)]
    layouts += [layout._replace(pooled=not layout.pooled)] if layout.hierarchy else []
    mixtures = []
    if len(clusters := find_clusters(points, weights)) > 1:
        layouts += [layout.reversed()] if layout.n_scalars > 1 else []
        if rough := _fit_mixture(points, weights, layout, np.array(clusters)):
            parts = rough.log_parts(points)  # one step of EM mends the seams between the cuts
            shares = np.exp(parts - log_sum(parts))
            mixtures.append(_fit_mixture(points, weights, layout, shares) or rough)
    others = [
        FlowMixture([fit_flow(points, weights, each)], np.ones(1)) for each in layouts if each
    ]
    penalty = (best.dim + 2) * (best.dim + 4) / 2 / kish_size(weights)  # Akaike's, per flow

    def score(proposal: FlowMixture) -> float:
        handicap = _MIXTURE_HANDICAP * (len(proposal.flows) > 1)
        handicap += _UNPOOLED_HANDICAP * (proposal.flows[0].pooling is None)
        fit = float(weights @ proposal.log_density(points))
        return fit - penalty * len(proposal.flows) - handicap

    return max([best, *others, *mixtures], key=score) if others or mixtures else best


def _distinct(points: Array, weights: Array) -> tuple[Array, Array]:
    """Merge the copies that resampling leaves, which would pass for information."""
    relevant = np.flatnonzero(weights > 1e-12 * weights.max())
    _, first, copy_of = np.unique(points[relevant, 0], return_index=True, return_inverse=True)
    merged = np.bincount(copy_of, weights[relevant])
    mixed = np.random.default_rng(0).permutation(len(first))  # any leading rows are a fair sample
    return points[relevant[first[mixed]]], merged[mixed] / merged.sum()


def _fit_mixture(
    points: Array, weights: Array, layout: FlowLayout, shares: Array
) -> FlowMixture | None:
    flows, masses = [], []
    if len(shares) * len(layout.blocks) > _MAX_BLOCKS:
        layout = FlowLayout.plain(points.shape[1])
    for share in shares:
        members = share > 0.01
        own = (weights * share)[members]
        if members.any() and kish_size(own) > fewest_points(points.shape[1]):
            flows.append(fit_flow(points[members], own, layout))
            masses.append(own.sum())
    if not flows:
        return None
    # A small cluster gets more than its share: its mass is the least certain.
    flattened = np.array(masses) + 0.1 / len(masses)
    return FlowMixture(flows, flattened / flattened.sum())
