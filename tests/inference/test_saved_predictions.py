"""A saved regression or Gaussian process predicts as it did, and its file can run no code."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m
from exactbayes.inference import compare_models, load, save
from tests.data import example

CARS = example("mtcars").assign(
    day=lambda d: pd.Timestamp("2020-01-01") + pd.to_timedelta(d["hp"], "D"),
    gearbox=lambda d: pd.Categorical(np.where(d["am"], "auto", "manual"), ["manual", "auto"]),
)
GAPS = CARS.assign(wt=CARS["wt"].mask(CARS.index == 3))
linear, kernels = m.LinearRegression.from_formula, m.kernels


def outside(x):
    return x**2


MODELS = {
    "formula": lambda: linear("mpg ~ poly(wt, 2) + np.log(hp) + gearbox", GAPS, missing="drop"),
    "stated prior": lambda: linear("mpg ~ day", CARS, m.NormalPrior(0, 99, m.HalfNormal(9))),
    "frame": lambda: m.LinearRegression(CARS[["wt", "hp"]], CARS["mpg"], m.JZSPrior()),
    "selection": lambda: m.SpikeSlabRegression.from_formula(
        "mpg ~ . - model", CARS[["mpg", "model", "wt", "hp"]], None, {"hp": 0.1}, forced=["wt"]
    ),
    "logistic": lambda: m.LogisticRegression(CARS[["wt"]], CARS["gearbox"].array),
    "process": lambda: m.GaussianProcess(CARS[["day"]], CARS["mpg"]),
    "optimised process": lambda: m.GaussianProcess(
        CARS[["wt", "hp"]], CARS["mpg"], kernel=kernels.Matern() + kernels.Linear(columns="wt")
    ).optimize(restarts=0),
}


def reloaded(result, tmp_path):
    save(result, tmp_path / "result.nc")
    return load(tmp_path / "result.nc")


@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_a_loaded_result_predicts_as_before(build, tmp_path):
    exact = build().exact()
    found = reloaded(exact, tmp_path).predict(CARS[5:8], 0.8)
    pd.testing.assert_frame_equal(found, exact.predict(CARS[5:8], 0.8))


def test_a_loaded_comparison_averages_as_before(tmp_path):
    comparison = compare_models([linear(f"mpg ~ {x}", CARS) for x in ("wt", "wt + qsec")])
    found = reloaded(comparison, tmp_path).predict(CARS[:2])
    pd.testing.assert_frame_equal(found, comparison.predict(CARS[:2]))


def test_columns_that_the_model_does_not_use_stay_out_of_the_file(tmp_path):
    reloaded(MODELS["selection"]().exact(), tmp_path)
    assert b"Mazda" not in (tmp_path / "result.nc").read_bytes()
    reloaded(linear("mpg ~ C(model)", CARS[:3]).exact(), tmp_path)
    assert b"Mazda" in (tmp_path / "result.nc").read_bytes()


def test_a_users_function_is_not_stored(tmp_path):
    for model in (
        linear("mpg ~ outside(wt)", CARS),
        m.LinearRegression(CARS.wt, CARS.mpg, features=outside),
    ):
        with pytest.raises(ValueError, match="holds no model"):
            reloaded(model.exact(), tmp_path).predict(CARS)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("mpg ~ I(wt.to_csv('left.csv'))", "code from outside"), ("mpg ~ log(wt)", "saved result")],
)
def test_a_file_whose_formula_was_changed_is_refused(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved = reloaded(linear("mpg ~ wt", CARS).exact(), tmp_path)
    recipe = saved.recipe | {"arguments": saved.recipe["arguments"] | {"formula": formula}}
    with pytest.raises(ValueError, match=message):
        replace(saved, recipe=recipe).predict(CARS)
    assert not (tmp_path / "left.csv").exists()
