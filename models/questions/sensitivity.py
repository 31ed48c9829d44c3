"""A Bayes factor as the prior of what it tests is made narrower or wider."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from exactbayes.models.core.bayes_factors import tabulate
from exactbayes.models.core.checks import as_vector
from exactbayes.models.core.progress import progress

# The default priors expect effects as large as the response's whole spread. A quarter of that is
# about the default of R's BayesFactor for a factor, and few believe in more than twice as much.
NARROWER, WIDER = 0.25, 2.0
_SCALES = 2 ** (np.arange(-8, 7) / 2)  # a further factor of four each way, for a plot

# A log evidence by the multiple of the tested prior's scale. The null hypothesis is the multiple 0.
type EvidenceByScale = Callable[[float], float]


def against_null(log_evidence: EvidenceByScale) -> Callable[[float], float]:
    """Return the log Bayes factor by scale. The null model is integrated once."""
    null = log_evidence(0.0)
    return lambda scale: log_evidence(scale) - null


def by_scale(
    log_bf10: Callable[[float], float], scales: ArrayLike | None, scaled: str
) -> pd.DataFrame:
    """Tabulate a Bayes factor at these multiples of what `scaled` names."""
    multiples, found = _SCALES if scales is None else as_vector("scales", scales), []
    if (multiples <= 0).any():
        raise ValueError("scales must be positive")
    with progress("Bayes factor by scale") as advance:
        for scale in multiples.tolist():
            found.append(log_bf10(scale))
            advance(len(found) / len(multiples))
    table = tabulate(pd.Index(multiples, name="scale"), found, prior_null=0.5)
    table.attrs["scaled"] = scaled
    return table
