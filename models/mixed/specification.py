"""The data and the resolved settings of a linear mixed model, as both sides take them."""

from dataclasses import dataclass

from exactbayes.models.core.types import Array
from exactbayes.models.data.design import Design
from exactbayes.models.priors.groups import GroupPrior
from exactbayes.models.priors.linear import LinearPrior


@dataclass(frozen=True, eq=False)
class Specification:
    """y[i] ~ N(offset[i] + X[i] @ beta + the group terms' effects, sigma² or noise_sd[i]²).

    Attributes
    ----------
    design, y
        X and any offset; and the (n,) responses, with the offset still in them.
    prior
        Of beta and sigma. The default and Zellner's priors read n (X'X)⁻¹ as Σw (X'WX)⁻¹.
    groups
        One for each of ``design.groups``. Their sds are in the units of y, whatever sigma is.
    weights
        (n,) whole numbers, zero included: a row stands for that many equal rows. None for ones.
    noise_sd
        (n,) known sds, or None. With them there is no sigma, and `prior` is a `NormalPrior` or the
        default, of which only the part for beta counts.
    """

    design: Design
    y: Array
    prior: LinearPrior
    groups: tuple[GroupPrior, ...]
    weights: Array | None
    noise_sd: Array | None

    @property
    def dims(self) -> dict[str, list[str]]:
        """The dimensions of beta and of the group terms' variables."""
        return {"beta": ["coefficient"]} | {k: v for g in self.groups for k, v in g.dims.items()}

    @property
    def coords(self) -> dict[str, list[str]]:
        """The labels along each of `dims`."""
        of_groups = {dim: labels for each in self.groups for dim, labels in each.coords.items()}
        return {"coefficient": list(self.design.columns)} | of_groups
