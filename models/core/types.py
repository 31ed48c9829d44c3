"""The type names that every layer uses."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[np.floating]
type Draws = Mapping[str, NDArray]  # variable name -> (n_draws, *variable shape)
type Seed = int | np.random.Generator | None
