"""Hold the Gaussian process's quadrature against a plain grid, on awkward data.

The grid has 8 million points over the three log hyperparameters of the default model, and gets its
likelihoods from one eigendecomposition for each length scale. A coarse pass first finds where the
mass lies: without noise it is a ridge, which a grid over all plausible values cannot resolve.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from benchmarks.harness import markdown, publish
from exactbayes.models import GaussianProcess, kernels

POINTS = 200
NEGLIGIBLE = 25  # nats below the highest point


def data_sets() -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 10, 40), rng.normal(size=40)
    clustered = np.r_[x[:20] / 1000, x[20:]]
    yield "a smooth curve", x, np.sin(x) + 0.2 * noise
    yield "noise alone", x, noise
    yield "no noise", x, np.sin(x)
    yield "a step", x, (x > 5) + 0.02 * noise
    yield "a slow and a fast wave", x, np.sin(0.6 * x) + 0.6 * np.sin(5 * x) + 0.2 * noise
    yield "half the inputs in a cluster", clustered, np.sin(1000 * clustered) + 0.05 * noise
    yield "five rows", x[:5], np.sin(x[:5]) + 0.1 * noise[:5]


def on_grid(model: GaussianProcess) -> tuple[float, float, float]:
    """Return the log evidence, and the mean and sd of the process just beyond the inputs."""
    size = np.log(model.y.std())
    ranges = (size - 17, size + 3), (-11, 9), (size - 14, size + 4)
    logs = [np.linspace(*ends, POINTS // 2) for ends in ranges]
    log_joint = log_terms(model, logs)[0]
    occupied = np.nonzero(log_joint > log_joint.max() - NEGLIGIBLE)
    logs = [
        np.linspace(u[max(k.min() - 1, 0)], u[min(k.max() + 1, len(u) - 1)], POINTS)
        for u, k in zip(logs, occupied, strict=True)
    ]
    log_joint, mean, variance = log_terms(model, logs)
    weights = special.softmax(log_joint)
    centre = np.vdot(weights, mean)
    sd = np.sqrt(np.vdot(weights, variance + (mean - centre) ** 2))
    return special.logsumexp(log_joint), model.mean + centre, sd


def log_terms(model: GaussianProcess, logs: list[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Return each grid point's log mass, and the mean and variance that it predicts."""
    new, amplitude = [[10.2]], np.exp(2 * logs[0])[:, None, None]
    noise = (np.exp(8 * logs[2]) + model.noise_floor**8)[:, None] ** (1 / 4)
    layers = []
    for length in np.exp(logs[1]):
        kernel = kernels.Matern(1, length)
        spectrum, axes = np.linalg.eigh(kernel(model.x))
        precision = 1 / (amplitude * spectrum.clip(0) + noise)
        y, cross = (model.y - model.mean) @ axes, kernel(new, model.x)[0] @ axes
        log_likelihood = (np.log(precision / (2 * np.pi)).sum(-1) - precision @ y**2) / 2
        mean = amplitude[..., 0] * (precision @ (cross * y))
        variance = amplitude[..., 0] * (1 - amplitude[..., 0] * (precision @ cross**2))
        layers.append([log_likelihood, mean, variance])
    log_joint, mean, variance = np.stack(layers, axis=2)
    for u, prior in zip(np.ix_(*logs), model.settings, strict=True):
        log_joint += prior.logpdf(np.exp(u)) + u + np.log(np.ptp(u) / (u.size - 1))
    # Below the grid the likelihood is constant, and the prior's terms are a geometric series.
    log_joint[..., 0] -= np.log1p(-np.exp(-model.noise_sd.shape * np.diff(logs[2])[0]))
    return log_joint, mean, variance


def main() -> None:
    rows = []
    for name, x, y in data_sets():
        model = GaussianProcess(x, y)
        exact, (log_evidence, mean, sd) = model.exact(), on_grid(model)
        ours = exact.predict(10.2).iloc[0]
        misses = (
            exact.log_evidence - log_evidence,
            (ours["mean"] - mean) / sd,
            ours.sd_latent / sd - 1,
        )
        rows.append([name, *(f"{abs(each):.0e}" for each in (exact.error, *misses))])
    header = [
        "data",
        "stated error",
        "log evidence",
        "predicted mean, in sds",
        "predicted sd, relative",
    ]
    table = markdown(header, rows)
    print(table)
    publish("methods/gaussian-process.md", "accuracy", table, "python -m benchmarks.gp_accuracy")


if __name__ == "__main__":
    main()
