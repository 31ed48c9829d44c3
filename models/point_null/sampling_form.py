"""Models of the position alone, with the pick summed out and the data reduced to a statistic.

The position's own prior mixes a unit pseudo-prior with a slab that may be a billion times wider,
which is a poor place for SMC to start. Here a Student t stands in for it, and the likelihood is
the joint density over that Student t. The product, and so the evidence, is unchanged.
"""

from __future__ import annotations

from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pymc as pm

from exactbayes.models.core.protocol import Draws, SamplingForm, unproven
from exactbayes.models.point_null.arrays import Tensor, log_sum
from exactbayes.models.point_null.branches import Branches, Maps, branches_of
from exactbayes.models.point_null.pymc_model import draw_pick

if TYPE_CHECKING:
    from exactbayes.models.point_null.base import PointNullTest

START_DF = 4.0  # tails heavy enough to cover a posterior that the pilot misjudged


def sampling_form(test: PointNullTest) -> SamplingForm:
    """Return the form of both hypotheses together."""
    branches = branches_of(test, test.prior_null)
    return SamplingForm(
        _position_model(branches), unproven(partial(_restore, test.parameter, branches))
    )


def hypotheses(test: PointNullTest) -> tuple[pm.Model, pm.Model]:
    """Return the same form for the null alone and for the alternative alone."""
    return _position_model(branches_of(test, 1.0)), _position_model(branches_of(test, 0.0))


def _position_model(branches: Branches) -> pm.Model:
    numbers = asdict(branches.statement)
    with pm.Model() as model:
        statement = replace(branches.statement, **as_data("{}_data", numbers))
        maps = Maps(**as_data("branch_{}", branches.maps._asdict()))
        graph = replace(branches, statement=statement, maps=maps)
        start = pm.StudentT.dist(nu=START_DF)

        def log_likelihood(statistic: Tensor, position: Tensor) -> Tensor:
            given = replace(graph, statement=replace(statement, statistic=statistic))
            return log_sum(given.log_densities(position)[1]) - pm.logp(start, position)

        position = pm.StudentT("position", nu=START_DF)
        pm.CustomDist("statistic", position, logp=log_likelihood, observed=statement.statistic)
    return model


def as_data(pattern: str, numbers: dict[str, Tensor]) -> dict[str, Tensor]:
    """Put each number in the current model as ``pm.Data``, named by `pattern`."""
    return {name: pm.Data(pattern.format(name), np.array(x, float)) for name, x in numbers.items()}


def _restore(name: str, branches: Branches, draws: Draws, rng: np.random.Generator) -> Draws:
    position = np.asarray(draws["position"])
    pick = draw_pick(branches.log_densities(position)[1], rng)
    branch = pick.astype(np.int64)
    return {
        "position": position,
        "pick": pick,
        "is_null": (branch == 0).astype(np.int64),
        name: branches.parameter(position)[np.arange(branch.size), branch],
    }
