import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactbayes.inference import Evidence, compare_models, load, plots, save, validate, write_report
from exactbayes.inference.plots.canvas import plain
from exactbayes.models import (
    GaussianProcess,
    LinearRegression,
    MultivariateNormal,
    NormalMeanTest,
    PoissonRegression,
    ProportionTest,
    TTest,
    kernels,
)
from tests.data import example
from tests.families import FAMILIES, table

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


@pytest.mark.parametrize("given", [TEST.bayes_factor_by_scale(), TEST.bayes_factor_by_n()])
def test_bayes_factors_keep_their_sign(given):
    curve = plots.plot_bayes_factor(given).axes[0].lines[0]
    np.testing.assert_array_equal(curve.get_ydata(), given["log_bf10"])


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
    for text in (
        "simulation reproduces this posterior",
        "seed 1)",
        "pymc 6",
        "Linear regression of 50 rows",
    ):
        assert text in page


TWINS = {"probit", "negative binomial", "logistic selection", "partial correlation", "poisson"}


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - TWINS))
def test_every_kind_of_family_gets_its_figures(name):
    case = FAMILIES[name]
    found = dict(plots.figures(case.build(table()).exact()))
    assert found
    assert ("Residuals" in found) == ("predict" in case.offers or "mle" in case.offers)


def test_a_validation_and_a_loaded_result_are_plotted_as_they_are(tmp_path):
    for model in LINE, TEST:
        save(model.exact(), tmp_path / "exact.nc")
        results = model.exact(), checked(model), load(tmp_path / "exact.nc")
        first, *others = (dict(plots.figures(result)) for result in results)
        for other in others:
            assert list(other) == list(first)
            for caption, figure in other.items():
                expected = first[caption].axes[0].lines[0].get_xydata()
                np.testing.assert_allclose(figure.axes[0].lines[0].get_xydata(), expected, 1e-3)


@pytest.mark.parametrize(
    "test", [TEST, TTest(TEST.y, alternative="greater"), ProportionTest(3, 20, slab=(2, 5))]
)
def test_the_dots_at_the_null_are_in_the_ratio_of_the_bayes_factor(test):
    prior, posterior = plots.plot_prior_posterior(test.exact()).axes[0].lines[-1].get_ydata()
    assert prior / posterior == pytest.approx(test.exact().bf10, rel=1e-4)


def test_robustness_marks_the_users_scale_and_the_grades_of_evidence():
    curve, own, *guides = plots.plot_bayes_factor(TEST.exact()).axes[0].lines
    np.testing.assert_allclose(own.get_xydata(), [[2, TEST.exact().log_bf10]])
    assert 2 / 16 <= min(curve.get_xdata()) < max(curve.get_xdata()) <= 2 * 8
    assert {1, 3, 10} <= {round(np.exp(line.get_ydata()[0])) for line in guides}
    own = plots.plot_bayes_factor(LINE.exact()).axes[0].lines[1]
    np.testing.assert_allclose(own.get_xydata(), [[1, LINE.term_log_bf10("speed")]])


def test_effects_hold_the_other_predictors_at_typical_values_and_all_are_in_view():
    data = example("mtcars")
    exact = LinearRegression.from_formula("mpg ~ C(cyl) + np.log(wt)", data).exact()
    cyl, wt = plots.plot_effects(exact).axes
    x, mean = wt.lines[0].get_data()
    np.testing.assert_allclose(mean, exact.predict({"wt": x, "cyl": [8] * len(x)})["mean"])
    expected = exact.predict({"wt": [data.wt.median()] * 3, "cyl": [4, 6, 8]})["mean"]
    np.testing.assert_allclose(cyl.lines[0].get_ydata(), expected)
    assert wt.get_ylim()[0] < mean.min() < mean.max() < wt.get_ylim()[1]
    forest = plots.plot_forest(exact, prob=0.9).axes[0].collections[0].get_segments()
    np.testing.assert_allclose(np.array(forest)[..., 0], exact.summary(0.9).iloc[1:4, -2:])


def test_a_process_is_forecast_decomposed_and_mapped():
    days = pd.Series(pd.date_range("2020-01-01", periods=40), name="day")
    kernel = kernels.Matern(1, 20) + kernels.Periodic(1, 1, period=7)
    exact = GaussianProcess(days, np.sin(np.arange(40)), kernel=kernel, noise_sd=0.3).exact()
    x, mean = plots.plot_forecast(exact, "2020-03-01").axes[0].lines[0].get_data()
    assert pd.Timestamp(x[-1]) == pd.Timestamp("2020-03-01")
    parts = [axes.lines[0].get_ydata() for axes in plots.plot_components(exact, "2020-03-01").axes]
    np.testing.assert_allclose(sum(parts) + exact.fitted_model().mean, mean, atol=1e-8)
    data = table()
    plane = LinearRegression.from_formula("y ~ a + b", data.assign(y=data.a + data.y / 1e3)).exact()
    first_band = plots.plot_map(plane).axes[0].collections[0].get_paths()[1].vertices
    assert first_band[:, 0].max() < data.a.quantile(0.3)  # the mean rises along the x axis


def test_residuals_are_standard_normal_unless_the_model_is_wrong():
    rng, size = np.random.default_rng(1), 400
    x = rng.normal(size=size)
    for family, y, wrong in [
        (LinearRegression, x + rng.normal(size=size), x + rng.exponential(size=size) ** 2),
        (PoissonRegression, rng.poisson(np.exp(x)), 4 * rng.poisson(np.exp(x))),
    ]:
        for response, fits in (y, True), (wrong, False):
            exact = family.from_formula("y ~ x", {"x": x, "y": response}).exact()
            values = plots.plot_residuals(exact).axes[1].lines[-1].get_ydata()
            assert (stats.kstest(values, "norm").pvalue > 1e-4) == fits


def test_a_results_correlations_are_its_posterior_means():
    exact = MultivariateNormal(CARS).exact()
    (text,) = plots.plot_correlations(exact).axes[0].texts
    assert text.get_text() == f"{exact.marginals['corr[speed, dist]'].mean():.2f}"


def test_long_labels_break_between_words():
    assert plain("beta[education_level[T.postgraduate degree]]", 24).split("\n") == [
        "beta[education_level[",
        "T.postgraduate degree]]",
    ]


def test_ratios_get_a_log_axis_and_a_line_at_one():
    exact = PoissonRegression.from_formula("breaks ~ wool", example("warpbreaks")).exact()
    for ratios in exact.rate_ratios(), exact.contrasts("wool", scale="ratio", bayes_factor=False):
        axes = plots.plot_forest(ratios).axes[0]
        assert (axes.get_xscale(), axes.lines[-1].get_xdata()[0]) == ("log", 1)
        assert "ratio" in axes.get_xlabel()
