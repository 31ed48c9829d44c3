"""The batched rules against PyTensor on random graphs; benchmarks/graph_rules.py tries more."""

import numpy as np
import pytest
from pytensor import scalar as ps

from exactbayes.inference.graph import elementwise as batched_elementwise
from exactbayes.inference.graph.interpreter import Interpreter
from tests.evidence.random_graphs import INPUTS, disagreements, random_graph


def failing_seeds(count):
    graphs = {seed: random_graph(seed) for seed in range(count)}
    return [k for k, graph in graphs.items() if disagreements(graph, Interpreter(INPUTS, graph), k)]


def test_the_rules_agree_with_pytensor():
    assert failing_seeds(200) == []


@pytest.mark.parametrize("fault", ["clip", "booleans"])
def test_a_planted_fault_is_found(fault, monkeypatch):
    if fault == "clip":
        monkeypatch.setitem(batched_elementwise._FUNCTIONS, ps.Clip, np.clip)
    else:
        monkeypatch.setattr(batched_elementwise, "_promoted", lambda tape, value, dtype: value)
    assert failing_seeds(40)
