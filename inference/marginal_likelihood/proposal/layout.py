"""The order in which a flow models the coordinates, and which of them may bend which."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from exactbayes.inference.marginal_likelihood.proposal.hierarchy import Hierarchy
from exactbayes.inference.marginal_likelihood.smc.weights import effective_size
from exactbayes.inference.marginal_likelihood.target.angles import Angles
from exactbayes.models.core.protocol import Array

_MAX_LEADERS = 6
_SMALLEST_BLOCK = 4
_CLEAR = 30.0  # χ² with three degrees of freedom, among thousands of pairs
_MAX_NEW_LEADERS = 3
_MAX_SPLIT = 64  # coordinates of one block that may all be fitted singly


class Block(NamedTuple):
    """Positions in the order, and the earlier positions on which they may depend nonlinearly."""

    place: slice
    leaders: tuple[int, ...]


class Layout(NamedTuple):
    """The coordinates in the order modelled; the first `n_scalars` have a block each.

    `turn`, (dim, dim), takes the ordered coordinates to other axes first. If `pooled`, the effects
    of the `hierarchy` are standardised before that. Particles may step round the `angles`.
    The `oscillating` coordinates enter a sine or the like, so their modes may have aliases.
    """

    order: NDArray[np.intp]
    blocks: list[Block]
    n_scalars: int
    turn: Array | None = None
    hierarchy: Hierarchy | None = None
    pooled: bool = False
    angles: Angles | None = None
    oscillating: tuple[int, ...] = ()

    def arrange(self, points: Array) -> Array:
        """Return the coordinates that are modelled, (m, dim)."""
        ordered = points[:, self.order]
        return ordered if self.turn is None else ordered @ self.turn

    def restore(self, arranged: Array) -> Array:
        """Invert `arrange`."""
        ordered = arranged if self.turn is None else arranged @ np.linalg.inv(self.turn)
        return ordered[:, np.argsort(self.order)]

    def reversed(self) -> "Layout":
        """Take the scalars in the other order: a ridge may be a function one way round only."""
        scalars, rest = np.split(self.order, [self.n_scalars])
        return self._replace(order=np.concatenate([scalars[::-1], rest]))


def plain_layout(dim: int) -> Layout:
    """Take all the coordinates as one block, which makes the flow linear but for its tails."""
    return Layout(np.arange(dim), [Block(slice(0, dim), ())], 0)


def plan_layout(
    sizes: Sequence[int], constrained: Sequence[bool], hierarchy: Hierarchy | None = None
) -> Layout:
    """Let the small variables lead, scales foremost, and give each larger one a block."""
    coordinates = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    scalars: list[int] = []
    rest: list[list[int]] = []
    for k in sorted(range(len(sizes)), key=lambda k: (sizes[k] > 1, not constrained[k])):
        if sizes[k] < _SMALLEST_BLOCK and len(scalars) + sizes[k] <= _MAX_LEADERS:
            scalars.extend(coordinates[k])
        else:
            rest.append(list(coordinates[k]))
    small = [index for each in rest if len(each) < _SMALLEST_BLOCK for index in each]
    large = [each for each in rest if len(each) >= _SMALLEST_BLOCK]
    groups = [[index] for index in scalars] + ([small] if small else []) + large
    edges = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
    blocks = [Block(slice(a, b), tuple(range(min(a, len(scalars))))) for a, b in edges]
    return Layout(
        np.concatenate(groups), blocks, len(scalars), None, hierarchy, hierarchy is not None
    )


def refine_layout(layout: Layout, points: Array, latent: Array, weights: Array) -> Layout | None:
    """Give its own block to each coordinate whose `latent` value still depends on earlier ones.

    This finds what the model's variables do not show: a local scale for each coefficient, or a
    ridge between two entries of one vector.
    """
    ordered = _standardised(layout.arrange(points), weights).clip(-3, 3)
    value, size = (_standardised(x, weights).T * weights for x in (ordered, np.abs(ordered)))
    own, own_size = (_standardised(x, weights) for x in (latent, np.log(latent**2 + 0.1)))
    scores = (value @ own_size) ** 2 + (size @ own_size) ** 2 + (size @ own) ** 2
    scores = np.triu(np.nan_to_num(scores), 1) * effective_size(weights)

    blocks: list[Block] = []
    for block in layout.blocks:
        alone = True
        for position in range(block.place.start, block.place.stop):
            strongest = np.argsort(-scores[:, position])[:_MAX_NEW_LEADERS]
            found = strongest[scores[strongest, position] > _CLEAR].tolist()
            start = position if alone or found else blocks.pop().place.start
            leaders = tuple(dict.fromkeys([*block.leaders, *found]))
            blocks.append(
                Block(slice(start, position + 1), leaders[: _MAX_LEADERS + _MAX_NEW_LEADERS])
            )
            alone = bool(found)
    return None if blocks == layout.blocks else layout._replace(blocks=blocks)


def turn_layout(layout: Layout, points: Array, weights: Array) -> Layout | None:
    """Give a block new axes, each on its own, if only some directions narrow with a scalar.

    That is the shape of a regression with more coefficients than rows: as the noise shrinks, so
    do the directions that the data fix, while the others keep their prior width.
    """
    size, ordered = effective_size(weights), points[:, layout.order]
    scalars = _standardised(ordered[:, : layout.n_scalars], weights).clip(-3, 3)
    given = np.column_stack([np.ones(len(points)), scalars])
    for number, (place, leaders) in enumerate(layout.blocks):
        width = place.stop - place.start
        if layout.turn is not None or not leaders or not 1 < width <= min(_MAX_SPLIT, size / 8):
            continue
        own, root = ordered[:, place], np.sqrt(weights)[:, None]
        residuals = own - given @ np.linalg.lstsq(given * root, own * root)[0]
        whitening = np.linalg.pinv(np.linalg.qr(residuals * root, mode="r"))
        directions = residuals @ whitening
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        trends = np.array([(directions.T * weights * each) @ directions for each in scalars.T])
        # Without a trend these have Wigner's spectrum, whose edge is at 2 / sqrt(size · width).
        values, vectors = np.linalg.eigh(np.nan_to_num(trends))
        strongest = np.ptp(values, axis=1).argmax()
        if np.ptp(values[strongest]) * np.sqrt(size * width) > 6:
            turn = np.eye(len(layout.order))
            turn[place, place] = whitening @ vectors[strongest]
            singly = [Block(slice(k, k + 1), leaders) for k in range(place.start, place.stop)]
            blocks = [*layout.blocks[:number], *singly, *layout.blocks[number + 1 :]]
            turned = layout._replace(blocks=blocks, turn=turn, pooled=False)
            return turned if np.linalg.slogdet(turn).sign else None
    return None


def _standardised(values: Array, weights: Array) -> Array:
    centred = values - weights @ values
    return centred / np.sqrt(weights @ centred**2)
