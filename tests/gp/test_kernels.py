import numpy as np
import pandas as pd
import pytest

from exactbayes.models import GaussianProcess, HalfNormal, kernels
from tests.gp.oracle import KERNELS, TWO_INPUTS, wiggly

S, T = np.array([0.4, 1.0, 2.7]), np.array([0.4, 3.3])
GAP = np.abs(S[:, None] - T)
ROOT_3, ROOT_5 = np.sqrt(3) * GAP / 1.7, np.sqrt(5) * GAP / 1.7


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (kernels.SquaredExponential(3, np.sqrt(5 / 2)), 9 * np.exp(-(GAP**2) / 5)),
        (kernels.Matern(3, 1.7, 0.5), 9 * np.exp(-GAP / 1.7)),
        (kernels.Matern(3, 1.7, 1.5), 9 * (1 + ROOT_3) * np.exp(-ROOT_3)),
        (kernels.Matern(3, 1.7, 2.5), 9 * (1 + ROOT_5 + ROOT_5**2 / 3) * np.exp(-ROOT_5)),
        (kernels.RationalQuadratic(3, 1.7, 0.6), 9 * (1 + GAP**2 / (1.2 * 1.7**2)) ** -0.6),
        (kernels.Periodic(3, 1.7, 2), 9 * np.exp(-2 * np.sin(np.pi * GAP / 2) ** 2 / 1.7**2)),
        (kernels.Brownian(3), 9 * np.minimum(S[:, None], T)),
        (kernels.Linear(3, origin=1), 9 * np.outer(S - 1, T - 1)),
        (kernels.Constant(3) + kernels.WhiteNoise(2), np.full((3, 2), 9)),
        (
            4 * kernels.Linear(1) * (kernels.Constant(2) + kernels.Brownian(1)),
            4 * np.outer(S, T) * (4 + np.minimum(S[:, None], T)),
        ),
    ],
    ids=repr,
)
def test_each_kernel_is_its_textbook_formula(kernel, expected):
    np.testing.assert_allclose(kernel(S, T), expected, rtol=1e-13)


def test_each_input_has_its_own_length_scale():
    value = kernels.Matern(1, [2, 10], 0.5)([[0, 0]], [[6, 40]])
    assert value.item() == pytest.approx(np.exp(-5))


def test_white_noise_is_independent_where_inputs_repeat():
    np.testing.assert_array_equal(kernels.WhiteNoise(2)([1, 1, 5]), 4 * np.eye(3))


def test_brownian_motion_is_integrated_white_noise():
    step, t = 0.25, 0.25 * np.arange(1, 9)
    integrate = step * np.tri(8)
    noise = kernels.WhiteNoise(1.5 / np.sqrt(step))(t)
    np.testing.assert_allclose(integrate @ noise @ integrate.T, kernels.Brownian(1.5)(t))


def test_length_scales_run_from_white_noise_to_a_constant():
    np.testing.assert_allclose(kernels.SquaredExponential(2, 1e-9)(S), kernels.WhiteNoise(2)(S))
    np.testing.assert_allclose(kernels.SquaredExponential(2, 1e9)(S), kernels.Constant(2)(S))


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_is_a_covariance(name):
    matrix = KERNELS[name](wiggly(40, inputs=2 if name in TWO_INPUTS else 1)[0])
    np.testing.assert_allclose(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix).min() > -1e-12 * matrix.max()


def test_a_product_has_one_free_amplitude_and_inputs_name_their_length_scales():
    x, y = wiggly(20, inputs=2)
    kernel = kernels.Matern() * kernels.Periodic(period=3, columns="b") + kernels.Linear()
    model = GaussianProcess(pd.DataFrame(x, columns=["km/h", "b"]), y, kernel=kernel)
    assert list(model.free) == [
        *["amplitude_1", "length_scale_1_km_h", "length_scale_1_b", "length_scale_2"],
        *["amplitude_3", "amplitude_4", "noise_sd"],
    ]
    assert model.hyperparameters["amplitude_2"] == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: kernels.Matern(1, 1, 2), "nu must be"),
        (lambda: kernels.Matern(0, 1), "amplitude must be positive"),
        (lambda: kernels.Matern(1, [1, -2]), "length_scale must be positive"),
        (lambda: kernels.Periodic(1, 1, np.nan), "period must be a finite"),
        (lambda: -2 * kernels.Constant(1), "multiple"),
        (lambda: kernels.Matern(1, [1, 2])(S), "2 entries for 1 inputs"),
        (lambda: kernels.Matern(HalfNormal(1), 1)(S), "amplitude must be a number"),
        (lambda: kernels.Matern(1, pd.Timedelta(days=1))(S), "does not measure dates"),
        (lambda: kernels.Brownian(1)([-1, 1]), "earlier origin"),
        (lambda: kernels.Brownian(1)([[1, 1]]), "one input"),
        (lambda: kernels.Matern(1, 1, columns="tme")(pd.DataFrame({"time": S})), "did you mean"),
    ],
)
def test_bad_kernels_are_refused_with_the_cause(make, message):
    with pytest.raises(ValueError, match=message):
        make()
