import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph

from exactbayes.inference.graph.interpreter import performer


class WithSharedStorage(OpFromGraph):
    """Keeps its argument between steps, as a compiled function does."""

    def perform(self, node, inputs, outputs):
        self.stored = inputs[0]
        time.sleep(0.002)
        outputs[0][0] = 2 * self.stored


def test_parallel_runs_do_not_mix_their_points_in_an_inner_graph():
    x = pt.dscalar()
    perform = performer(WithSharedStorage([x], [2 * x])(x).owner)
    with ThreadPoolExecutor(4) as threads:
        found = list(threads.map(perform, np.arange(20.0)))
    np.testing.assert_array_equal(np.ravel(found), 2 * np.arange(20.0))
