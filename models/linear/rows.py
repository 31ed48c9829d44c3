"""Read the settings that a linear regression takes row by row."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.checks import as_vector, name_rows, snap_to_whole
from exactbayes.models.core.types import Array
from exactbayes.models.priors.coefficients import NormalPrior
from exactbayes.models.priors.linear import LinearPrior, UnitInformationPrior


def read_weights(given: ArrayLike | None, index: pd.Index) -> Array | None:
    """Return (n,) frequencies, for rows with these labels."""
    if given is None:
        return None
    weights = snap_to_whole(np.broadcast_to(as_vector("weights", given), len(index)))
    if (bad := (weights < 0) | (weights % 1 != 0)).any():
        raise ValueError(
            f"weights count equal rows, so they must be whole and not negative: see "
            f"{name_rows(bad, index)}. For rows of known precision, give noise_sd="
        )
    if not weights.any():
        raise ValueError("all the weights are zero")
    return weights


def read_noise_sd(given: ArrayLike | None, index: pd.Index) -> Array | None:
    """Return (n,) known sds, for rows with these labels."""
    if given is None:
        return None
    sd = np.broadcast_to(as_vector("noise_sd", given), len(index))
    if (sd <= 0).any():
        raise ValueError(f"noise_sd must be positive: see {name_rows(sd <= 0, index)}")
    return sd


def without_noise(prior: LinearPrior | None, columns: Sequence[str]) -> LinearPrior | None:
    """Resolve a prior for rows whose noise is known, which must not speak of sigma."""
    match prior:
        case None | UnitInformationPrior():
            return prior
        case NormalPrior(noise_sd=None, noise_variance=None):
            return prior.for_columns(columns)
    raise ValueError(
        "with noise_sd= there is no sigma: the prior must be the default, or a NormalPrior "
        "that says nothing of the noise"
    )
