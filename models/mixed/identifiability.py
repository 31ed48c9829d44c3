"""Refuse group terms whose sds or correlations no response could inform.

The covariance of y is linear in the variances and covariances of the effects. They are identified
if the matrices that they multiply stay linearly independent once X is projected out. No n × n
matrix is formed: each is applied to a few random vectors.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.data.formula.groups import GroupTerm

MAX_SCALES = 60  # sds and correlations; ten correlated effects have 55, and take minutes
_DEPENDENT = 1e-7  # of a length: far above rounding, and far below what one informative row gives
_NOISE = "the noise"


def check_identified(design: Design, weights: Array | None, known_noise: bool) -> None:
    """Raise ValueError, naming the term and the cause, unless every group term is identified."""
    if (count := sum(len(_entries(term)) for term in design.groups)) > MAX_SCALES:
        raise ValueError(
            f"the group terms have {count} sds and correlations; the limit is {MAX_SCALES}. "
            "Write (x || g) to leave the correlations out"
        )
    used = slice(None) if weights is None else weights > 0
    X, rng = design.matrix[used], np.random.default_rng(0)
    span = linalg.orth(X / np.linalg.norm(X, axis=0).clip(np.finfo(float).tiny), rcond=1e-13)

    def project(vectors: Array) -> Array:
        return vectors - span @ (span.T @ vectors)

    probes = project(rng.standard_normal((len(X), 1 + 10 * (count + 1) // len(X))))
    owners, images = ([], []) if known_noise else ([_NOISE], [probes.ravel()])
    for term in design.groups:
        codes, columns = term.codes[used], _conditioned(term, term.matrix[used], term.codes[used])
        sums = [[np.bincount(codes, z * v)[codes] for v in probes.T] for z in columns.T]
        for a, b in _entries(term):
            image = (columns[:, a] * sums[b] + columns[:, b] * sums[a]).T
            if np.linalg.norm(left := project(image)) <= _DEPENDENT * np.linalg.norm(image):
                raise ValueError(
                    f"{term.label} cannot be identified: the other columns of the formula "
                    f"already fit each level of {term.factor}. Keep one or the other"
                )
            owners, images = [*owners, term.label], [*images, left.ravel()]
    _check_independent(owners, np.array([each / np.linalg.norm(each) for each in images]))


def _entries(term: GroupTerm) -> list[tuple[int, int]]:
    """List the free entries of the covariance of a term's effects."""
    pairs = itertools.combinations_with_replacement(range(len(term.columns)), 2)
    return [(a, b) for a, b in pairs if term.correlated or a == b]


def _conditioned(term: GroupTerm, columns: Array, codes: np.ndarray) -> Array:
    """Check a term's own columns, and return others that give the same model and lose no digits."""
    first = np.unique_all(codes)
    fixed = (columns == columns[first.indices[first.inverse_indices]]).all(axis=0)
    if "Intercept" in term.columns and fixed.sum() > 1:
        raise ValueError(
            f"{term.label} cannot be identified: {term.columns[np.flatnonzero(fixed)[-1]]} does "
            f"not vary within any level of {term.factor}, so no group has a slope of its own"
        )
    lengths = np.linalg.norm(columns, axis=0).clip(np.finfo(float).tiny)
    orthonormal = linalg.orth(columns / lengths, rcond=1e-13)
    if orthonormal.shape != columns.shape and (term.correlated or not columns.any(axis=0).all()):
        raise ValueError(f"{term.label} cannot be identified: its columns are collinear")
    return orthonormal if term.correlated else columns / lengths


def _check_independent(owners: Sequence[str], images: Array) -> None:
    _, values, relations = np.linalg.svd(np.linalg.qr(images.T, mode="r"))
    if values[-1] > _DEPENDENT:
        return
    involved = [owners[int(j)] for j in np.flatnonzero(np.abs(relations[-1]) > _DEPENDENT**0.5)]
    *others, last = dict.fromkeys(involved)
    if _NOISE in others:
        cause = "its groups have too few distinct rows to tell their effects from the noise. "
        cause += "If the noise sd of each row is known, give noise_sd="
    elif others:
        cause = f"it repeats the grouping of {' and '.join(others)}"
    else:
        cause = "too few groups have rows that vary in its columns"
    raise ValueError(f"{last} cannot be identified: {cause}")
