"""Whether MCMC draws can be trusted. nutpie itself checks nothing.

The diagnostics and their limits are those of Vehtari, Gelman, Simpson, Carpenter and Bürkner
(2021): rank-normalised split R-hat, and the effective sample size in the bulk and in the tails.
"""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from numpy.typing import NDArray

MAX_R_HAT = 1.01  # the older limit of 1.1 passes chains that are far from mixed
MIN_ESS = 400  # with fewer, R-hat and the Monte Carlo errors are themselves too noisy
_MIN_DRAWS_A_CHAIN = 8  # fewer cannot be split in halves for R-hat and autocorrelation


class ConvergenceWarning(UserWarning):
    """The draws that a sampler returned may not represent the posterior."""


def effective_size(values: NDArray) -> float:
    """Return the effective sample size for the mean of (chain, draw) `values`."""
    spread = values.std()
    if values.shape[1] < _MIN_DRAWS_A_CHAIN or not 0 < spread < np.inf:
        return values.size
    # ArviZ takes any range under 1e-15 for a constant, whatever the units.
    return float(array_stats.ess((values - values.mean()) / spread, method="mean"))


def thin_to_independent(values: NDArray) -> NDArray:
    """Keep about as many of the (chain, draw) `values` as they are worth, (n_kept,)."""
    return values.ravel()[:: max(1, round(values.size / effective_size(values)))]


def count_divergences(idata: xr.DataTree) -> int:
    """Count the divergent transitions that a sampler recorded, if it records them."""
    stats = idata.children.get("sample_stats")
    return int(stats["diverging"].sum()) if stats is not None and "diverging" in stats else 0


def convergence_problems(quantities: Mapping[str, NDArray], divergences: int) -> list[str]:
    """Say what is wrong with the (chain, draw) arrays in `quantities`, if anything."""
    problems = [f"{divergences} transitions diverged"] if divergences else []
    names, values = list(quantities), np.array(list(quantities.values()), dtype=float)
    finite = np.isfinite(values).all(axis=(1, 2))
    if not finite.all():
        return [*problems, f"some draws of {names[finite.argmin()]} are not finite"]
    n_chains, n_draws = values.shape[1:]
    if n_draws < _MIN_DRAWS_A_CHAIN or n_chains * n_draws < MIN_ESS:
        return [*problems, f"{n_chains} chains of {n_draws} draws are too few"]
    r_hat, ess = _diagnose(values)
    if r_hat.max() > MAX_R_HAT:
        worst = names[r_hat.argmax()]
        problems.append(f"R-hat of {worst} is {r_hat.max():.3f}, above {MAX_R_HAT}")
    if ess.min() < MIN_ESS:
        worst = names[ess.argmin()]
        problems.append(f"the effective sample size of {worst} is {ess.min():.0f}, under {MIN_ESS}")
    return problems


def _diagnose(values: NDArray) -> tuple[NDArray, NDArray]:
    """Return rank R-hat and the lesser of bulk and tail ESS, for (quantity, chain, draw)."""
    # ArviZ gives no R-hat for one chain, but its two halves can still be compared.
    chains = values
    if values.shape[1] == 1:
        chains = values[..., : values.shape[2] // 2 * 2].reshape(len(values), 2, -1)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.nan_to_num(array_stats.rhat(chains), nan=1.0, posinf=np.inf)  # NaN: a constant
        bulk = array_stats.ess(values, method="bulk")
        tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    return r_hat, np.fmin(bulk, tail)
