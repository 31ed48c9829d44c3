import re
import shlex
import subprocess
import sys

import pytest

from exactbayes import inference, models
from exactbayes.cli.main import main
from exactbayes.models import kernels
from tests.data import EXAMPLES, ROOT, example

CARS, MTCARS, SLEEP, MCYCLE = map(example, ["cars", "mtcars", "sleep", "mcycle"])
FIRST, SECOND = SLEEP.extra.to_numpy().reshape(2, 10)
LINEAR = "linear cars.csv 'dist ~ speed'"

SAME_AS = {
    f"{LINEAR} --prior 'normal(0, [50, 5], HalfNormal(20))'": lambda: (
        models.LinearRegression.from_formula(
            "dist ~ speed", CARS, models.NormalPrior(0, [50, 5], models.HalfNormal(20))
        )
    ),
    "linear schools.csv 'effect ~ (1 | school)' --noise-sd se --bayes-factors --mle --reml "
    "--effects --loo-by school --group-sd '{\"school\": HalfCauchy(5)}'": lambda: (
        models.LinearRegression.from_formula(
            "effect ~ (1 | school)",
            example("schools"),
            noise_sd="se",
            group_sd=models.HalfCauchy(5),
        )
    ),
    "linear mtcars.csv 'mpg ~ wt' --weights carb": lambda: models.LinearRegression.from_formula(
        "mpg ~ wt", MTCARS.loc[MTCARS.index.repeat(MTCARS.carb)]
    ),
    "select mtcars.csv 'mpg ~ wt + hp + am' --prior g --force am --prior-inclusion 1/5": lambda: (
        models.SpikeSlabRegression.from_formula(
            "mpg ~ wt + hp + am", MTCARS, models.GPrior(), 0.2, forced="am"
        )
    ),
    "logistic mtcars.csv 'am ~ wt' --success 0 --prior 'Normal(1, 3)'": lambda: (
        models.LogisticRegression.from_formula(
            "am ~ wt", MTCARS, models.NormalPrior(1, 3), success=0
        )
    ),
    "mvn iris.csv --prior 'LKJPrecision(eta=1)'": lambda: models.MultivariateNormal(
        example("iris").iloc[:, :4], prior=models.LKJPrecisionPrior(eta=1)
    ),
    "gp mcycle.csv accel~times --kernel 'Matern(40, 5) + Constant(9)' --noise-sd 20": lambda: (
        models.GaussianProcess(
            MCYCLE.times,
            MCYCLE.accel,
            kernel=kernels.Matern(40, 5) + kernels.Constant(9),
            noise_sd=20,
        )
    ),
    "test sleep.csv extra --null -1e-1": lambda: models.TTest(SLEEP.extra, null=-0.1),
    "test sleep.csv extra~group --alternative less": lambda: models.TTest(
        FIRST, SECOND, alternative="less"
    ),
    "test sleep.csv extra~group --pair-by ID": lambda: models.TTest(FIRST, SECOND, paired=True),
    "test cars.csv dist speed --paired": lambda: models.TTest(CARS.dist, CARS.speed, paired=True),
    "test sleep.csv extra --noise-sd 2 --slab-sd 1": lambda: models.NormalMeanTest(
        SLEEP.extra, noise_sd=2, slab_sd=1
    ),
    "test mtcars.csv am --success 0 --null 0.3": lambda: models.ProportionTest(19, 32, null=0.3),
    "test cars.csv --eta 2 dist speed": lambda: models.CorrelationTest(CARS.dist, CARS.speed, 2),
    "test --t 60 --n 5000": lambda: models.TTest.from_statistic(60, 5000),
    "test --r -0.3 --n 40": lambda: models.CorrelationTest.from_statistic(-0.3, 40),
}


@pytest.mark.parametrize("line", SAME_AS)
def test_a_command_gives_the_librarys_result(run, line):
    status, result = run(line)
    assert (status, result["verdict"]) == (0, None)
    exact = SAME_AS[line]().exact()
    assert result["exact"]["log_evidence"] == pytest.approx(exact.log_evidence)
    means = {name: row["mean"] for name, row in result["exact"]["summary"].items()}
    assert means == pytest.approx(exact.summary()["mean"].to_dict())


def test_predictions_from_options_and_from_a_file(run, tmp_path):
    (tmp_path / "new.csv").write_text("cyl;wt\n6;2,5\n8;4\n")
    formula, new = "mpg ~ poly(wt, 2) + factor(cyl)", {"wt": [2.5, 4], "cyl": [6, 8]}
    expected = models.LinearRegression.from_formula(formula, MTCARS).exact().predict(new, 0.5)
    for option in f"--predict {tmp_path / 'new.csv'}", "--at wt=2.5,cyl=6 --at cyl=8,wt=4":
        rows = run(f"linear mtcars.csv '{formula}' --prob 0.5 {option}")[1]["exact"]["predictions"]
        assert [row["observed_upper"] for row in rows] == pytest.approx(expected.observed_upper)


def test_groups_are_labels_in_the_data_and_in_new_rows(run, tmp_path):
    labels = ["01", "1.1", "1.10"]
    rows = [f"{10 * g + i % 3},{label}" for g, label in enumerate(labels) for i in range(6)]
    (path := tmp_path / "groups.csv").write_text("\n".join(["y,g", *rows]))
    new = " ".join(f"--at g={label}" for label in [*labels, "other"])
    _, result = run(f"linear {path} 'y ~ (1 | g)' {new}")
    means = [row["mean"] for row in result["exact"]["predictions"]]
    assert means == pytest.approx([1, 11, 21, 11], abs=0.1)


def test_pairs_are_matched_by_label_and_a_lone_row_is_not_dropped_silently(run, tmp_path):
    SLEEP.iloc[1:].sample(frac=1, random_state=0).to_csv(tmp_path / "long.csv")
    line = f"test {tmp_path / 'long.csv'} extra~group --pair-by ID"
    assert "no partner" in run(line)[1]["error"]
    result = run(f"{line} --drop-missing")[1]
    expected = models.TTest(FIRST[1:], SECOND[1:], paired=True).exact().log_bf10
    assert (result["exact"]["log_bf10"], result["data"]["dropped"]) == (pytest.approx(expected), 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("linear cars.csv", "required: FORMULA"),
        ("lineal", "invalid choice"),
        ("linear nowhere.csv y~x", "No such file"),
        ("linear cars.csv dist~sped", "did you mean 'speed'"),
        ("linear cars.csv 'dist ~ log(speed - 4)'", "in rows 2, 3;"),
        (f"{LINEAR} --prior 'print(1)'", "unknown name 'print'"),
        (f"{LINEAR} --prior 'Normal(0, -1)'", "--prior"),
        (f"{LINEAR} --at sped=3", "did you mean 'speed'"),
        (f"{LINEAR} --prob 95", "between 0 and 1"),
        (f"{LINEAR} --save nowhere/out.nc", "folder that exists"),
        (f"{LINEAR} --report ./cars.csv", "would overwrite the data file"),
        ("test sleep.csv extra --kind t --eta 2", "--eta belongs to the correlation test"),
        ("test mtcars.csv mpg~cyl", "two groups"),
        ("test", "give FILE"),
        ("mvn iris.csv Species Sepal.Width", "'setosa' in row 2"),
        ("gp mcycle.csv accel", "response ~ input"),
    ],
)
def test_mistakes_exit_with_2_and_valid_json(run, line, message):
    status, result = run(line)
    assert (status, result["verdict"]) == (2, None)
    assert message in result["error"]


@pytest.mark.parametrize(("fault", "status"), [(KeyboardInterrupt, 130), (KeyError, 70)])
def test_an_interruption_or_a_crash_is_no_verdict(run, monkeypatch, fault, status):
    def fail(*_, **__):
        print("a library's chatter")
        raise fault

    monkeypatch.setattr(inference, "validate", fail)
    assert run(LINEAR, exact_only=False)[0] == status


def test_the_exact_result_survives_samplers_that_cannot_run(run, monkeypatch, tmp_path, capsys):
    fault = ValueError("too many rows to sample")

    def fail(*_, **__):
        raise fault

    monkeypatch.setattr(inference, "validate", fail)
    assert main(shlex.split(LINEAR)) == 0
    assert "not checked: too many rows to sample" in capsys.readouterr().out
    status, result = run(f"{LINEAR} --save {tmp_path / 'a.nc'}", exact_only=False)
    assert (status, result["verdict"], result["samplers_skipped"]) == (0, None, str(fault))
    assert inference.load(tmp_path / "a.nc").log_evidence == result["exact"]["log_evidence"]
    fault = KeyboardInterrupt()
    status, stopped = run(f"{LINEAR} --save {tmp_path / 'b.nc'}", exact_only=False)
    assert (status, stopped["exact"]) == (130, result["exact"])
    assert inference.load(tmp_path / "b.nc").log_evidence == result["exact"]["log_evidence"]


def test_each_verdict_has_its_status(run, monkeypatch, tmp_path):
    files = f"--save {tmp_path / 'out.nc'} --report {tmp_path / 'out.html'}"
    status, result = run(f"{LINEAR} --seed 1 {files}", exact_only=False)
    assert (status, result["verdict"], result["validation"]["seed"]) == (0, "agrees", 1)
    assert inference.load(tmp_path / "out.nc").verdict == "agrees"
    assert "<h3>The fit" in (tmp_path / "out.html").read_text("utf-8")
    assert run(f"{LINEAR} --seed 1 --draws 20", exact_only=False)[0] == 3
    wrong = models.LinearRegression.from_formula("dist ~ speed", CARS[10:]).exact()
    monkeypatch.setattr(models.LinearRegression, "exact", lambda _: wrong)
    assert run(f"{LINEAR} --seed 1", exact_only=False)[0] == 1


def test_labels_reach_the_terminal_as_text(capsys, tmp_path):
    labels = ["[/bold]", ":smile:", "\x1b[2J", "a"] * 8
    MTCARS[["mpg"]].assign(**{"[red]g": labels}).to_csv(tmp_path / "data.csv")
    assert main(["linear", str(tmp_path / "data.csv"), "mpg ~ 0 + .", "--exact-only"]) == 0
    text = capsys.readouterr().out
    assert "\x1b" not in text
    for label in "[/bold]", ":smile:", r"\x1b[2J":
        assert f"beta[[red]g[{label}]]" in text


def documented_commands():
    page = (ROOT / "docs" / "command-line.md").read_text("utf-8")
    return re.findall(r"^exactbayes (\w+ [^A-Z\n].*)$", page, re.MULTILINE)


def test_documented_commands_run_without_the_samplers_libraries():
    lines = [[*shlex.split(line), "--exact-only"] for line in documented_commands()]
    assert {line[0] for line in lines} == {
        each.stem for each in (ROOT / "cli/commands").glob("[a-z]*.py")
    } - {"predict"}  # which reads netCDF
    code = f"""
import sys
from exactbayes.cli.main import build_parser, main
build_parser().format_help()
assert not {{"numpy", "pandas", "rich"}} & set(sys.modules)
assert [main(line) for line in {lines}] == [0] * {len(lines)}
assert not {{"pymc", "pytensor", "arviz", "xarray", "matplotlib"}} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=EXAMPLES, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
