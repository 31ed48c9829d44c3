"""The order in which a flow models the coordinates, and which are parents of which."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.proposal.hierarchy import GroupEffects
from exactbayes.inference.marginal_likelihood.weights import kish_size
from exactbayes.models.core.types import Array

_MAX_PARENTS = 6  # each adds several terms to every regression
_MAX_NEW_PARENTS = 3  # that the points, rather than the model, may give one coordinate
_SMALLEST_BLOCK = 4  # a shorter vector is more often a few unrelated parameters than a group
_CLEAR = 30.0  # χ² with three degrees of freedom, among thousands of pairs


class Block(NamedTuple):
    """Positions in the order, and the earlier positions on which they may depend nonlinearly."""

    place: slice
    parents: tuple[int, ...]


class FlowLayout(NamedTuple):
    """The coordinates in the order modelled; the first `n_scalars` have a block each.

    If `pooled`, the effects of the `hierarchy` are standardised first.
    """

    order: NDArray[np.intp]
    blocks: list[Block]
    n_scalars: int
    hierarchy: GroupEffects | None = None
    pooled: bool = False

    def reversed(self) -> "FlowLayout":
        """Take the scalars in the other order: a ridge may be a function one way round only."""
        scalars, rest = np.split(self.order, [self.n_scalars])
        return self._replace(order=np.concatenate([scalars[::-1], rest]))

    @classmethod
    def plain(cls, dim: int) -> "FlowLayout":
        """Take all the coordinates as one block, which makes the flow linear but for its tails."""
        return cls(np.arange(dim), [Block(slice(0, dim), ())], 0)


def plan_layout(
    sizes: Sequence[int], constrained: Sequence[bool], hierarchy: GroupEffects | None = None
) -> FlowLayout:
    """Let the small variables lead, scales foremost, and give each larger one a block."""
    coordinates = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    scalars: list[int] = []
    rest: list[list[int]] = []
    for k in sorted(range(len(sizes)), key=lambda k: (sizes[k] > 1, not constrained[k])):
        if sizes[k] < _SMALLEST_BLOCK and len(scalars) + sizes[k] <= _MAX_PARENTS:
            scalars.extend(coordinates[k])
        else:
            rest.append(list(coordinates[k]))
    small = [index for each in rest if len(each) < _SMALLEST_BLOCK for index in each]
    large = [each for each in rest if len(each) >= _SMALLEST_BLOCK]
    groups = [[index] for index in scalars] + ([small] if small else []) + large
    edges = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
    blocks = [Block(slice(a, b), tuple(range(min(a, len(scalars))))) for a, b in edges]
    return FlowLayout(
        np.concatenate(groups), blocks, len(scalars), hierarchy, hierarchy is not None
    )


def refine_layout(
    layout: FlowLayout, points: Array, latent: Array, weights: Array
) -> FlowLayout | None:
    """Give its own block to each coordinate whose `latent` value still depends on earlier ones.

    This finds what the model's variables do not show: a local scale for each coefficient, or a
    ridge between two entries of one vector.
    """
    ordered = _standardised(points[:, layout.order], weights).clip(-3, 3)
    value, size = (_standardised(x, weights).T * weights for x in (ordered, np.abs(ordered)))
    own, own_size = (_standardised(x, weights) for x in (latent, np.log(latent**2 + 0.1)))
    scores = (value @ own_size) ** 2 + (size @ own_size) ** 2 + (size @ own) ** 2
    scores = np.triu(np.nan_to_num(scores), 1) * kish_size(weights)

    blocks: list[Block] = []
    for block in layout.blocks:
        alone = True
        for position in range(block.place.start, block.place.stop):
            strongest = np.argsort(-scores[:, position])[:_MAX_NEW_PARENTS]
            found = strongest[scores[strongest, position] > _CLEAR].tolist()
            start = position if alone or found else blocks.pop().place.start
            parents = tuple(dict.fromkeys([*block.parents, *found]))
            parents = parents[: _MAX_PARENTS + _MAX_NEW_PARENTS]
            blocks.append(Block(slice(start, position + 1), parents))
            alone = bool(found)
    return None if blocks == layout.blocks else layout._replace(blocks=blocks)


def _standardised(values: Array, weights: Array) -> Array:
    centred = values - weights @ values
    return centred / np.sqrt(weights @ centred**2)
