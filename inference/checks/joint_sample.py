"""Joint draws from an exact result, live or saved, which `validate` checks too."""

import numpy as np
from arviz_base import from_dict

from exactbayes.inference.trace import labelled_draws
from exactbayes.models.core.result import Exact
from exactbayes.models.core.types import Draws

# The most is ten times a default run of NUTS, and so adds little to its error.
_FEWEST_JOINT_DRAWS, _MOST_JOINT_DRAWS = 4000, 40_000


def joint_sample(exact: Exact, max_numbers: int, rng: np.random.Generator) -> tuple[Draws, Draws]:
    """Return independent joint draws; none if there is no joint.

    Returns
    -------
    by_label, others
        Each quantity that has a marginal, (n_draws,), and each variable that has none,
        (n_draws, ...).
    """
    if len(exact.marginals) < 2:
        return {}, {}
    if (saved := getattr(exact, "joint", None)) is not None:
        return {str(name): column.to_numpy() for name, column in saved.items()}, {}
    chain = {}
    if hasattr(exact, "idata"):  # saved with no more draws than these
        draws = {} if exact.idata is None else labelled_draws(exact.idata)
    else:
        # Draws from a numerical integral soon add less than the integral's own error.
        useful = min(max_numbers // len(exact.marginals), 2 * exact.effective_draws)
        size = np.clip(useful, _FEWEST_JOINT_DRAWS, _MOST_JOINT_DRAWS)
        chain = {name: x[None] for name, x in exact.joint_draws(int(size), rng).items()}
        dims, coords = (
            {k: list(x) for k, x in each.items()} for each in (exact.dims, exact.coords)
        )
        draws = chain and labelled_draws(from_dict({"posterior": chain}, dims=dims, coords=coords))
    known = {name.partition("[")[0] for name in exact.marginals}
    others = {name: x[0] for name, x in chain.items() if name not in known}
    return {name: draws[name].ravel() for name in exact.marginals if name in draws}, others
