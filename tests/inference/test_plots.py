import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from exactbayes.inference import Evidence, compare_models, plots, validate, write_report
from exactbayes.models import LinearRegression, NormalMeanTest
from tests.data import example

CARS = example("cars")
LINE = LinearRegression.from_formula("dist ~ speed", CARS)
TEST = NormalMeanTest([0.9, 1.4, 0.2, 0.7, 1.1], noise_sd=1, slab_sd=2)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def checked(model, shift=0.0):
    idata = model.exact().draw(seed=1)
    if shift:
        idata.posterior["sigma"] = idata.posterior["sigma"] + shift
    return validate(model, idata=idata, seed=1)


def test_the_density_and_the_atom_are_the_exact_ones():
    axes = plots.plot_marginals(checked(TEST), "mu").axes[0]
    x, density = axes.lines[0].get_data()
    np.testing.assert_allclose(density, TEST.exact().averaged.pdf(x), atol=1e-3)
    assert [text.get_text() for text in axes.texts] == ["0.441"]


@pytest.mark.parametrize(("shift", "leaves"), [(0.0, False), (0.5, True)])
def test_only_wrong_draws_leave_the_ecdf_band(shift, leaves):
    axes = plots.plot_ecdf(checked(LINE, shift), "sigma", prob=0.999).axes[0]
    widest = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert (np.abs(axes.lines[0].get_ydata()).max() > widest) == leaves


def test_the_fit_shows_both_bands():
    axes = plots.plot_fit(LINE.exact(), CARS[["speed"]], CARS.dist, 0.9).axes[0]
    at_end = LINE.exact().predict({"speed": [25]}, 0.9)
    tops = [band.get_paths()[0].vertices[:, 1].max() for band in axes.collections]
    np.testing.assert_allclose(tops, at_end.loc[0, ["observed_upper", "latent_upper"]])


def test_several_inputs_are_plotted_against_the_prediction():
    data = example("mtcars")
    exact = LinearRegression.from_formula("mpg ~ wt + hp", data).exact()
    points = plots.plot_fit(exact, data[["wt", "hp"]], data.mpg).axes[0].lines[-1]
    np.testing.assert_allclose(points.get_xydata(), np.c_[exact.predict(data)["mean"], data.mpg])


def test_evidence_bars_and_flags():
    estimates = {
        "a": Evidence(-3.0, 0.1, True, None, "smc", None),
        "b": Evidence(-4.0, 0.1, False, "why", "smc", None),
    }
    axes = plots.plot_evidence(estimates, -3.1).axes[0]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["a", "b (unreliable)"]
    assert list(axes.lines[-1].get_xdata()) == [-3.1, -3.1]


@pytest.mark.parametrize("table", [TEST.bayes_factor_by_scale(), TEST.bayes_factor_by_n()])
def test_bayes_factors_keep_their_sign(table):
    curve = plots.plot_bayes_factor(table).axes[0].lines[0]
    np.testing.assert_array_equal(curve.get_ydata(), table["log_bf10"])


def test_probabilities_paths_and_ellipses():
    comparison = compare_models([LINE, LinearRegression.from_formula("dist ~ I(speed**2)", CARS)])
    bars = plots.plot_probabilities(comparison).axes[0].patches
    np.testing.assert_allclose([bar.get_width() for bar in bars], comparison.table["probability"])
    assert list(plots.plot_paths([2, 1], [[5, 6]]).axes[0].lines[0].get_ydata()) == [6, 5]
    (ellipse,) = plots.plot_correlations(pd.DataFrame([[1, 0.6], [0.6, 1]])).axes[0].patches
    assert ellipse.width / ellipse.height == pytest.approx(2)


def test_the_report_is_self_contained_and_labels_stay_text(tmp_path):
    name = r"<script>alert(1)</script> $\nope{$"
    model = LinearRegression(pd.DataFrame({"one": 1.0, name: CARS.speed}), CARS.dist)
    write_report(model, checked(model), tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    for text in ("verdict: agrees", "Seed 1.", "pymc 6", "Linear regression of 50 rows"):
        assert text in page
