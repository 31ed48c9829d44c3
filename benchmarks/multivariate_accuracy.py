"""Hold the LKJ evidence against SMC, and write the table in docs/methods/multivariate.md."""

from benchmarks.harness import markdown, publish
from exactbayes.inference import evidence
from exactbayes.models import MultivariateNormal
from tests.multivariate.cases import equicorrelated

CASES = [(30, 2, 0.9), (30, 4, 0.5), (100, 10, 0.99), (20, 10, 0.9), (5, 10, 0.5)]
HEADER = ["n", "k", "correlation", "standard error", "effective draws", "SMC minus exact"]


def measure(n, k, correlation):
    model = MultivariateNormal(equicorrelated(n, k, correlation))
    exact, smc = model.exact(), evidence(model, seed=1)
    gap = f"{smc.log_evidence - exact.log_evidence:+.3f} ± {smc.standard_error:.3f}"
    flag = "" if smc.reliable else " (SMC flagged as unreliable)"
    return n, k, correlation, f"{exact.error:.1g}", f"{exact.effective_draws:.0e}", gap + flag


if __name__ == "__main__":
    table = markdown(HEADER, [measure(*case) for case in CASES])
    publish(
        "methods/multivariate.md", "accuracy", table, "python -m benchmarks.multivariate_accuracy"
    )
