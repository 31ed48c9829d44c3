"""What the commands print, and prediction from the files that they save."""

import shlex

import numpy as np
import pandas as pd
import pytest

from exactbayes import inference, models
from exactbayes.cli.main import main
from tests.data import example


@pytest.fixture
def data(tmp_path):
    rng, n = np.random.default_rng(0), 36
    x = rng.normal(size=n).round(2)
    columns = {
        "y": rng.poisson(np.exp(1 + x / 2)),
        "hit": np.where(rng.normal(x) > 0, "yes", "no"),
        "x": x,
        "day": pd.date_range("2024-01-01", periods=n, freq="3D"),
        "dose": np.repeat(["low", "10", "20"], n // 3),
        "g": np.tile(["10", "02", "1"], n // 3),
    }
    pd.DataFrame(columns).to_csv(path := tmp_path / "data.csv", index=False)
    return path


@pytest.mark.parametrize(
    ("line", "at"),
    [
        ("linear {} 'y ~ poly(x, 2) + day + C(dose)'", "x=0.5,day=2024-02-03,dose=10"),
        pytest.param("linear {} 'y ~ (1 | g)'", "g=02 --at g=new", marks=pytest.mark.slow),
        pytest.param("select {} 'y ~ x + hit'", "x=1,hit=no", marks=pytest.mark.slow),
        pytest.param("logistic {} 'hit ~ x'", "x=1", marks=pytest.mark.slow),
        pytest.param("counts {} 'y ~ hit' --family poisson", "hit=yes", marks=pytest.mark.slow),
        pytest.param("logistic {} 'hit ~ (1 | g)'", "g=10 --at g=3", marks=pytest.mark.slow),
        ("gp {} 'y ~ day' --kernel 'Matern(2, 20)' --noise-sd 1", "day=2024-06-01"),
    ],
)
def test_a_saved_fit_predicts_as_the_command_did(run, data, tmp_path, line, at):
    fit, at = tmp_path / "fit.nc", f"--at {at}"
    status, fitted = run(f"{line.format(data)} {at} --prob 0.8 --save {fit}")
    assert status == 0
    status, again = run(f"predict {fit} {at} --prob 0.8", exact_only=False)
    assert status == 0, again
    for row, expected in zip(*(x["exact"]["predictions"] for x in (again, fitted)), strict=True):
        assert row == pytest.approx(expected)


def test_a_fit_of_arrays_predicts_and_a_test_says_that_it_cannot(run, tmp_path):
    cars, fit = example("cars"), tmp_path / "fit.nc"
    exact = models.LinearRegression(np.c_[np.ones(50), cars.speed], cars.dist).exact()
    inference.save(exact, fit)
    (row,) = run(f"predict {fit} --at x0=1,x1=21", exact_only=False)[1]["exact"]["predictions"]
    assert row["mean"] == pytest.approx(exact.predict([[1, 21]])["mean"].item())
    assert "value for 'x1'" in run(f"predict {fit} --at x0=1", exact_only=False)[1]["error"]
    inference.save(models.ProportionTest(3, 10).exact(), fit)
    status, result = run(f"predict {fit} --at x=1", exact_only=False)
    assert (status, "no model" in result["error"]) == (2, True)


def test_groups_that_are_numbers_are_in_numeric_order(run, data):
    effects = run(f"linear {data} 'y ~ (1 | g)' --effects")[1]["exact"]["group_effects"]
    assert [label.partition("[")[2].split(",")[0] for label in effects] == ["1", "02", "10"]


def test_the_terminal_json_the_page_and_the_file_hold_one_answer(run, capsys, data, tmp_path):
    data.write_text(data.read_text() + ",no,1,2024-01-01,low,1\n")
    page, fit = tmp_path / "out.html", tmp_path / "out.nc"
    line = f"linear {data} 'y ~ x' --drop-missing --bayes-factors --at x=2 --least-squares"
    answer = run(line)[1]["answer"]
    assert answer["data"] == [f"{data}: 36 rows used, 1 dropped for missing values"]
    assert list(answer["details"]) == ["predictions", "least_squares", "least_squares_fit"]
    assert main(shlex.split(f"{line} --exact-only --report {page} --save {fit}")) == 0
    weighed = f"weak evidence for an effect of x (BF10 = {answer['bayes_factors']['x']['bf10']:.2f}"
    for shown in (
        capsys.readouterr().out,
        page.read_text("utf-8"),
        inference.load(fit).answer().text(999),
    ):
        for part in answer["question"], answer["data"][0], weighed, "Predictions", "Least squares":
            assert part in shown


def test_questions_reach_the_fit(run):
    line = "logistic mtcars.csv 'am ~ C(vs)' --means vs --contrasts vs --average-effects"
    found = run(f"{line} --scale ratio --region 0.5 2 --prob 0.8")[1]["exact"]
    exact = models.LogisticRegression.from_formula("am ~ C(vs)", example("mtcars")).exact()
    (expected,) = exact.contrasts("vs", scale="ratio", region=(0.5, 2), prob=0.8).to_dict("records")
    row = found["contrasts"]["vs: 0 / 1"]
    for name in "upper", "prob_region", "bf10":
        assert row[name] == pytest.approx(expected[name])
    assert np.exp(row["log_bf10_at_2"]) == pytest.approx(expected["bf10_wider"])
    assert found["average_effects"]["vs: 1 / 0"]["median"] == pytest.approx(1 / row["median"], 1e-3)
    assert found["marginal_means"]["vs: 1"]["median"] == pytest.approx(0.5, abs=0.02)  # 7 of 14


@pytest.mark.parametrize("row", ["3,a\0", "3,\x1b[31ma\x1b[0m", "about 3,a"])
def test_a_slip_in_a_cell_is_refused_with_its_row(run, tmp_path, row):
    (path := tmp_path / "data.csv").write_text(f"y,g\n1,a\n2,a\n{row}\n5,b\n9,b\n4,b\n")
    status, result = run(f"anova {path} 'y ~ g'")
    assert (status, "in row 4" in result["error"]) == (2, True)


def test_both_bayes_factors_of_an_order_name_their_rival_and_have_a_range(run):
    result = run("anova sleep.csv 'extra ~ C(group)' --order group 1 2")[1]
    (stated,), shown = result["exact"]["order"].values(), result["answer"]["details"]["order"]
    for rival, key in {"no effect": "log_bf10", "any order": "log_bf_unconstrained"}.items():
        row = shown[f"group: 1 < 2, against {rival}"]
        assert row["log_bf10"] == pytest.approx(stated[key])
        assert row["log_bf10_at_2"] != row["log_bf10"]
