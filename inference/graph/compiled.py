"""Evaluate a graph by PyTensor's own compiled function, one point at a time.

This is the slow road, for the graphs that the batched rules cannot follow or get wrong.
"""

import threading
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import NDArray
from pytensor.graph import Variable
from pytensor.graph.replace import clone_replace

from exactbayes.inference.graph import internals
from exactbayes.inference.graph.rewrites import widened

# Neither compiling nor a compiled function's storage is thread-safe.
COMPILED_LOCK = threading.RLock()


class Compiled:
    """Maps a generator and one value of each of `inputs` to the `outputs`.

    Once the shapes are known, a point that the graph does not allow gives NaN.
    """

    def __init__(self, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> None:
        roots = [variable.type() for variable in inputs]
        outputs = clone_replace(list(outputs), dict(zip(inputs, roots, strict=True)))
        outputs = internals.replace_rng_nodes(widened(outputs))  # the model's own are left alone
        self._rngs = internals.find_rng_nodes(outputs)
        self._dtypes = [variable.type.dtype for variable in inputs]
        self._last: list[NDArray] = []
        with COMPILED_LOCK, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Numba will use object mode")
            self._function = pm.compile(roots, outputs, on_unused_input="ignore", trust_input=True)

    def __call__(self, rng: np.random.Generator | int | None, *values: Any) -> list[NDArray]:
        with COMPILED_LOCK:
            if self._rngs and rng is not None:
                internals.reseed_rngs(self._rngs, int(np.random.default_rng(rng).integers(2**63)))
            try:
                results = self._function(*map(np.array, values, self._dtypes))
            except (AssertionError, internals.ParameterValueError, np.linalg.LinAlgError):
                if not self._last or any(x.dtype.kind != "f" for x in self._last):
                    raise
                return [np.full_like(x, np.nan) for x in self._last]
            self._last = [np.array(x) for x in results]
            return self._last
