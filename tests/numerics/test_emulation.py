"""Importance sampling with an emulator of the density."""

import numpy as np
from scipy import special, stats

from exactbayes.models.numerics import emulation
from exactbayes.models.numerics.integrate import integrate

SHAPES = np.array([3.0, 5.0, 8.0, 20.0, 50.0])
LIMIT = stats.t(15).isf(1e-4 / 2)  # 1 false alarm in 10,000


def log_gammas(points):
    """A normalised density that is skewed along oblique axes."""
    logs = points.cumsum(axis=1)
    return (SHAPES * logs - np.exp(logs) - special.gammaln(SHAPES)).sum(axis=1)


def test_an_emulator_that_is_off_by_a_planted_amount_leaves_the_integral_right(monkeypatch):
    emulate = emulation._emulate
    monkeypatch.setattr(emulation, "_ROUNDS", ((256, 256), (1024, 100), (16_384, 500)))
    monkeypatch.setattr(emulation, "_emulate", lambda *arguments: emulate(*arguments) - 0.02)
    integral = integrate(log_gammas, np.ones((1, 5)), budget=3000, costly=True)
    assert integral.evaluations < 2000
    assert abs(integral.log_integral) < LIMIT * integral.error < 0.015


def test_a_density_too_rough_to_emulate_is_sampled_plainly(monkeypatch):
    def rippled(points):
        return log_gammas(points) + np.log1p(0.9 * np.sin(1e4 * points[:, 0]))

    monkeypatch.setattr(emulation, "_ROUNDS", ((256, 256), (1024, 100), (2048, 100)))
    peaks = [emulation.Peak(np.diff(np.log(SHAPES), prepend=0), 0.4 * np.eye(5))]
    integral = integrate(rippled, peaks, budget=30_000, costly=True)
    assert integral.evaluations > 20_000
    assert abs(integral.log_integral) < LIMIT * integral.error < 0.05
