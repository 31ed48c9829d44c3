"""Marginals that are built on first use, as a result may have thousands and be asked for few."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from exactbayes.models.core.result import Marginal


class Lazy:
    """The marginal that `build` returns. Its mean and sd are the `moments`, if those are given."""

    def __init__(
        self, build: Callable[[], Marginal], moments: tuple[float, float] | None = None
    ) -> None:
        self._build, self._moments = build, moments

    @cached_property
    def distribution(self) -> Marginal:
        """The marginal itself."""
        return self._build()

    @property
    def atoms(self) -> dict[float, float]:
        """Probability by location of each point mass."""
        return getattr(self.distribution, "atoms", {})

    def mean(self) -> float:
        """Return the mean."""
        return self._moments[0] if self._moments else float(self.distribution.mean())

    def std(self) -> float:
        """Return the standard deviation."""
        return self._moments[1] if self._moments else float(self.distribution.std())

    def pdf(self, x: Any) -> Any:
        """Return the density of the continuous part."""
        return self.distribution.pdf(x)

    def cdf(self, x: Any) -> Any:
        """Return P(X <= x)."""
        return self.distribution.cdf(x)

    def ppf(self, q: Any) -> Any:
        """Return the smallest x with ``cdf(x) >= q``."""
        return self.distribution.ppf(q)

    def __repr__(self) -> str:
        return repr(self.distribution)


class LazyMarginals(Mapping[str, Any]):
    """Marginals by label, each built by its function of no arguments when first asked for.

    A correlation is listed once, and is found with its pair in either order.
    """

    def __init__(self, builders: Mapping[str, Callable[[], Any]]) -> None:
        self._builders = builders
        self._built: dict[str, Any] = {}

    def __getitem__(self, label: str) -> Any:
        label = self._as_listed(label)
        if label not in self._built:
            self._built[label] = self._builders[label]()
        return self._built[label]

    def __contains__(self, label: object) -> bool:
        return self._as_listed(label) in self._builders

    def __iter__(self) -> Iterator[str]:
        return iter(self._builders)

    def __len__(self) -> int:
        return len(self._builders)

    def _as_listed(self, label: Any) -> Any:
        name, _, entry = str(label).partition("[")
        if label in self._builders or not name.endswith("corr"):
            return label
        words = entry.removesuffix("]").split(", ")  # a column's own name may hold a comma
        turned = (f"{name}[{', '.join(words[k:] + words[:k])}]" for k in range(1, len(words)))
        return next((each for each in turned if each in self._builders), label)
