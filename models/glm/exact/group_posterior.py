"""The posterior of all but the group effects."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, special

from exactbayes.models.core.types import Array
from exactbayes.models.glm.exact.group_quadrature import MAX_EFFECTS, Groups, Parameters
from exactbayes.models.glm.exact.laplace import Gaussian, Posterior
from exactbayes.models.glm.exact.likelihood import Likelihood
from exactbayes.models.glm.rows import Rows
from exactbayes.models.numerics.fisher_scale import TANH, log_cosh
from exactbayes.models.numerics.line import EXP, IDENTITY, Transform
from exactbayes.models.numerics.peaks import LogDensity, Peak, find_peaks
from exactbayes.models.priors.groups import GroupPrior
from exactbayes.models.priors.scale import ScalePrior

_MAX_COEFFICIENTS = 100  # the search for the mode costs their square
_ROUGH_ORDER = 5  # enough to place the mode
_UNIT = 0.3  # of eta: a first step in the search for the mode


def check_structure(terms: Sequence[GroupPrior], n_coefficients: int, method: str) -> None:
    """Refuse group terms whose likelihood is no product of small integrals."""
    if n_coefficients > _MAX_COEFFICIENTS:
        raise ValueError(
            f"with group terms {method} takes up to {_MAX_COEFFICIENTS} coefficients, not "
            f"{n_coefficients}: use sample(model) and evidence(model)"
        )
    factors = list(dict.fromkeys(each.term.factor for each in terms))
    effects = sum(len(each.sd) for each in terms)
    if len(factors) > 1 or effects > MAX_EFFECTS:
        found = f"the factors {', '.join(factors)}" if len(factors) > 1 else f"{effects} effects"
        raise ValueError(
            f"{method} cannot vouch for a model with {found}: it integrates one grouping factor "
            f"with up to {MAX_EFFECTS} effects for each group. Sample it instead: to_pymc(), "
            "sample(model) and evidence(model) take any group terms"
        )


class GroupedPosterior:
    """Prior times likelihood, with each group's effects integrated out.

    A point holds the coefficients' coordinates u, the log of each sd, Fisher's z of any
    correlation, and the log of any ``rate_cv``. `coefficients` maps u to beta, and `scales`
    are the places of the logs.
    """

    def __init__(
        self,
        likelihood: Likelihood,
        rows: Rows,
        prior: Gaussian,
        terms: Sequence[GroupPrior],
        rate_cv: ScalePrior | None,
    ) -> None:
        # A fit without the groups gives the axes, but it can be far too sure along them.
        fit = Posterior(likelihood, rows, prior)
        coefficients, scores = fit.coefficients, fit.scores
        moves = np.average((rows.matrix @ coefficients.root) ** 2, axis=0, weights=rows.weights)
        units = np.maximum(np.sqrt(moves) / _UNIT, np.linalg.norm(scores.root, axis=0))
        self.coefficients = Gaussian(coefficients.mean, coefficients.root / units)
        self._scores = Gaussian(scores.mean, scores.root / units)
        self.terms, self._rate_cv = terms, rate_cv
        self._sds = [sd for each in terms for sd in each.sd]
        counter = iter(range(len(self._sds)))
        self.places = {each: [next(counter) for _ in each.sd] for each in terms}
        self.basis = linalg.block_diag(*(each.basis for each in terms))
        columns = np.hstack([each.term.matrix for each in terms]) @ self.basis
        rows = self.coefficients.restate(rows)
        self.groups = Groups(likelihood, rows, columns, terms[0].term.codes)
        self._cuts = np.cumsum([len(units), len(self._sds), terms[0].eta is not None])
        self.scales = np.array([*range(*self._cuts[:2]), *[self._cuts[2]] * bool(rate_cv)])
        self._scale_priors = self._sds + ([rate_cv] if rate_cv else [])

    def parameters(self, points: Array) -> Parameters:
        """Return u, the roots of the covariance of the effects in `basis`, and any ``rate_cv``."""
        u, log_sd, fisher, log_cv = np.split(points, self._cuts, axis=1)
        roots = np.tile(np.eye(len(self._sds)), (len(points), 1, 1))
        if fisher.size:
            roots[:, 1] = np.hstack([np.tanh(fisher), 1 / np.cosh(fisher)])
        return Parameters(u, np.exp(log_sd)[..., None] * roots, np.exp(log_cv))

    def reported(self, points: Array) -> dict[str, tuple[Array, Transform]]:
        """Return all but the effects by name: values on an unbounded scale, and the map from it."""
        (mean, root), at = self.coefficients, self.parameters(points)
        found, roots = {"beta": (mean + at.beta @ root.T, IDENTITY)}, self.basis @ at.roots
        for term, places in self.places.items():
            found[f"sd_{term.name}"] = np.log(np.linalg.norm(roots[:, places], axis=2)), EXP
            if term.pairs:
                # The sinh of Fisher's z, which keeps its digits where the correlation is near ±1.
                area = abs(np.linalg.det(self.basis)) * at.roots[:, 0, 0] * at.roots[:, 1, 1]
                ratio = (roots[:, 0] * roots[:, 1]).sum(axis=1) / area
                found[f"corr_{term.name}"] = np.arcsinh(ratio)[:, None], TANH
        return found | ({"rate_cv": (points[:, -1], EXP)} if self._rate_cv else {})

    def log_likelihood(self, points: Array, order: int = _ROUGH_ORDER) -> Array:
        """Return the (m,) log likelihoods, by `order` nodes for each effect."""
        with np.errstate(all="ignore"):
            return self.groups.log_likelihood(self.parameters(points), order)

    def log_joint(self, points: Array, log_likelihood: LogDensity | None = None) -> Array:
        """Return the (m,) log densities of the data and the points."""
        u, log_sd, fisher, log_cv = np.split(points, self._cuts, axis=1)
        scores = self._scores.mean + u @ self._scores.root.T
        total = np.linalg.slogdet(self._scores.root)[1] - (scores**2 + np.log(2 * np.pi)).sum(1) / 2
        with np.errstate(all="ignore"):
            for prior, log in zip(self._scale_priors, [*log_sd.T, *log_cv.T], strict=True):
                total += prior.logpdf(np.exp(log)) + log
            if eta := self.terms[0].eta:
                total -= 2 * eta * log_cosh(fisher[:, 0]) + special.betaln(0.5, eta)
            total += (log_likelihood or self.log_likelihood)(points)
        return np.where(np.isfinite(total), total, -np.inf)

    def natural(self, points: Array) -> Array:
        """Return the points in coordinates where the log likelihood is close to a parabola.

        The data see the effects' covariance only in its sum with that of a group's own estimate,
        and ``rate_cv`` in its sum with a Poisson count's. The logs of those are smooth at zero.
        """
        at, rows = self.parameters(points), self.groups.rows
        total = at.roots @ at.roots.mT + self.groups.sampling_covariance()
        variances = np.diagonal(total, axis1=1, axis2=2)
        parts = [at.beta, np.log(variances)]
        if self.terms[0].eta:
            parts.append(np.arctanh(total[:, 0, 1] / np.sqrt(variances.prod(axis=1))))
        noise = rows.weights.sum() / (rows.weights @ rows.y + 1)
        return np.column_stack([*parts, np.log(at.rate_cv**2 + noise)])

    def peaks(self) -> list[Peak]:
        """Climb from the priors' medians and from sds that move eta by one, which may conflict."""
        medians = np.log([prior.ppf(0.5) for prior in self._scale_priors])
        starts = np.zeros((2, self._cuts[2] + bool(self._rate_cv)))
        starts[0, self.scales] = medians
        sizes = np.average(self.groups.columns**2, axis=0, weights=self.groups.rows.weights)
        starts[1, self._cuts[0] : self._cuts[1]] = -np.log(np.where(sizes > 0, sizes, 1)) / 2
        starts = starts[: 1 + (np.abs(starts[0] - starts[1]).max() > 1)]
        peaks = find_peaks(self.log_joint, starts)
        if not peaks:
            raise ValueError("cannot find the posterior mode: the priors are far too wide")
        self.groups.start_near(self.parameters(peaks[0].location[None]))
        # The search leaves the root's axes to rounding, and Cholesky's are the same on every run.
        return [peak._replace(root=np.linalg.cholesky(peak.root @ peak.root.T)) for peak in peaks]
