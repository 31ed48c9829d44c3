"""Run `evidence` and ``pm.sample`` on the published models, and write their table in the docs.

``python -m benchmarks.published`` runs the models that were used in development, and
``--held-out`` the others. With models' names it runs only those, and only prints.
"""

import argparse

import numpy as np
import pymc as pm

from benchmarks.harness import markdown, publish, timed
from benchmarks.published import MODELS
from benchmarks.published.peer import PEER_CAP, peer_seconds
from exactbayes.inference import evidence
from exactbayes.inference.graph.model import BatchedModel

HEADER = ["model", "parameters", "sampled", "method", "error", "against", "stated error"]
HEADER += ["reliable", "ours (s)", "pm.sample (s)", "ratio"]


def cells(name: str, with_peer: bool) -> list[object]:
    model, truth = MODELS[name].build()
    size = BatchedModel(model).dim
    try:
        seconds, found = timed(lambda: evidence(model, seed=1), repeats=1, warm_up=False)
    except ValueError as refusal:
        return [name, size, "", f"refused: {refusal}", *[""] * 4, "", "", ""]
    if truth:
        reference, error = truth()
        against = f"truth ± {error:.3f}"
    else:
        reference, against = evidence(model, seed=2).log_evidence, "another seed"
    row = [name, size, found.sampled_dim, found.method, f"{found.log_evidence - reference:+.3f}"]
    row += [against, f"{found.standard_error:.3f}", "yes" if found.reliable else "NO"]
    if not with_peer:
        return [*row, f"{seconds:.2g}", "", ""]
    theirs = peer_seconds(name)
    bound, theirs = ("over ", PEER_CAP) if theirs is None else ("", theirs)
    return [*row, f"{seconds:.2g}", f"{bound}{theirs:.2g}", f"{bound}{theirs / seconds:.2g}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="model", help=", ".join(MODELS))
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--no-peer", action="store_true", help="leave pm.sample out")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"no such model: {', '.join(sorted(unknown))}")
    names = options.names or [k for k, each in MODELS.items() if each.held_out == options.held_out]
    with pm.Model() as small:  # pays for the imports
        pm.Normal("y", pm.Normal("mean"), observed=np.zeros(2))
    evidence(small, seed=0)
    rows = []
    for name in names:
        rows.append(cells(name, not options.no_peer))
        print(*rows[-1], sep=" | ", flush=True)
    if not (options.names or options.no_peer):
        marker, flag = ("held out", " --held-out") if options.held_out else ("development", "")
        command = f"python -m benchmarks.published{flag}"
        publish("methods/published-models.md", marker, markdown(HEADER, rows), command)


if __name__ == "__main__":
    main()
