"""Hold the batched rules against PyTensor's compiled code, at more length than the tests do.

``python -m benchmarks.graph_rules [graphs]`` tries random graphs, then the draws of every PyMC
distribution. It exits with status 1 if any disagrees.
"""

import sys

import pytensor

from exactbayes.inference.graph.rewrites import stabilised
from tests.evidence.random_graphs import INPUTS, disagreements, random_graph
from tests.inference.distributions import ARGUMENTS, smallest_p_value

N_DRAWS = 10_000  # shows a gap of 0.04 between two distribution functions
LEVEL = 1e-3 / len(ARGUMENTS)  # one false alarm in 1,000 for all the distributions together


def failing_graphs(count: int) -> list[int]:
    """Return the seeds at which the rules differ from the default backend."""
    failing = []
    for seed in range(count):
        graph = random_graph(seed)
        compiled = pytensor.function(INPUTS, graph, on_unused_input="ignore")
        if disagreements(graph, compiled, seed, stabilised):
            failing.append(seed)
    return failing


def main(count: int) -> bool:
    """Print what disagrees, and say whether anything did."""
    seeds = failing_graphs(count)
    print(f"{len(seeds)} of {count} random graphs disagree", *seeds, flush=True)
    names = [name for name in ARGUMENTS if smallest_p_value(name, N_DRAWS)[0] < LEVEL]
    print(f"{len(names)} of {len(ARGUMENTS)} distributions disagree", *names)
    return bool(seeds or names)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100))
