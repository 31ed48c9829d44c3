import gzip

import pandas as pd
import pytest

from exactbayes.models import LinearRegression

CLEAN = "x,y\n1.5,1200.5\n-2.25,10\n3,16.125\n4,26\n6.5,31\n"
DATA = pd.DataFrame({"x": [1.5, -2.25, 3, 4, 6.5], "y": [1200.5, 10, 16.125, 26, 31]})
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def linear(run, tmp_path):
    def linear(content, options="", formula="y ~ x", name="data.csv"):
        if content is not None:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return run(f"linear {tmp_path / name} '{formula}' {options}")

    return linear


def assert_clean(outcome, data=DATA):
    status, result = outcome
    assert status == 0, result
    expected = LinearRegression.from_formula("y ~ x", data).exact()
    assert result["exact"]["log_evidence"] == pytest.approx(expected.log_evidence, rel=1e-10)
    slope = list(result["exact"]["summary"].values())[1]["mean"]
    assert slope == pytest.approx(expected.marginals["beta[x]"].mean(), rel=1e-8)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), ""),
        (CLEAN.replace(",", "\t").rstrip(), ""),
        (CLEAN.replace(",", " "), "--separator ' '"),
        (CLEAN.replace("\n3", "\n\n  \n,\n3"), ""),
        ("Braking, 1920\nExported by,Ann\n\n" + CLEAN, ""),
        (CLEAN.replace("x,y", " X , Y").replace("\n", ",\n"), ""),
        (CLEAN.replace("1200.5", '"1,200.5"').replace("-", "−"), ""),
        ("sep=;\n" + EUROPEAN, ""),
        (EUROPEAN.replace("1200", "1.200"), ""),
        (EUROPEAN.replace("1200", "1\u00a0200"), ""),
        (("Größe\n" + CLEAN).encode("cp1252"), "--encoding cp1252"),
        (CLEAN + "Total,1283\n\nSource: a book\n", "--skip-footer 2"),
        (CLEAN + "n/a,3\n7,\n", "--drop-missing"),
    ],
)
def test_text_as_people_save_it(linear, content, options):
    assert_clean(linear(content, options))


def test_other_formats(linear, tmp_path):
    DATA.set_index("x").to_parquet(tmp_path / "data.parquet")
    assert_clean(linear(None, name="data.parquet"))
    assert_clean(linear(gzip.compress(CLEAN.encode()), name="data.csv.gz"))
    with pd.ExcelWriter(tmp_path / "data.xlsx") as book:
        pd.DataFrame({"Read me": ["notes"]}).to_excel(book, sheet_name="notes")
        DATA.to_excel(book, sheet_name="raw", startrow=2, startcol=1)
    assert_clean(linear(None, name="data.xlsx"))
    with pd.ExcelWriter(tmp_path / "data.xlsx", mode="a") as book:
        DATA[:4].to_excel(book, sheet_name="short")
    assert "--sheet: ['raw', 'short']" in linear(None, name="data.xlsx")[1]["error"]
    assert_clean(linear(None, "--sheet short", name="data.xlsx"), DATA[:4])


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"])
def test_dates(linear, spelling):
    days = [18383, 18400, 18430, 18500, 18555]  # from 1 May 2020
    dates = pd.to_datetime(days, unit="D").strftime(spelling)
    assert_clean(linear(DATA.assign(x=dates).to_csv(index=False)), DATA.assign(x=days))


def test_spaces_and_accents_in_names(linear):
    content = CLEAN.replace("x,y", "vitesse  me\u0301diane,y")
    assert_clean(linear(content, formula="y ~ `vitesse médiane`"))


def test_dropped_rows_are_counted_before_and_after_a_transform(linear):
    _, result = linear(CLEAN + "NA,3\n", "--drop-missing", "y ~ log(x)")
    assert result["data"] == {"rows": 4, "dropped": 2, "notes": []}


def test_yes_and_no_in_any_case(run, tmp_path):
    results = []
    for answers in ["Yes", "no", " YES", "No", "yes"], [1, 0, 1, 0, 1]:
        DATA.assign(ok=answers).to_csv(tmp_path / "data.csv")
        for line in "logistic {} 'ok ~ x'", "test {} ok --kind proportion", "linear {} 'y ~ ok'":
            results.append(run(line.format(tmp_path / "data.csv"))[1]["exact"]["log_evidence"])
    assert results[:3] == pytest.approx(results[3:])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\n" + CLEAN.replace("\n3,", "\n\nthree,"), "'three' in row"),
        (CLEAN.replace("\n3,", "\n,"), "'x' has missing or infinite values in row 4"),
        (CLEAN.replace("\n3,", "\n3,1,"), "row 4 has 3 fields"),
        (CLEAN + "Total,1283.625\n", "--skip-footer 1"),
        ("x;y\n1.200;1\n2.500;2\n900;4\n", "--decimal"),
        ('x,y\n"1,200",1\n"2,500",2\n900,4\n', "--decimal"),
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "the day or the month may come first"),
        ("x,y\n2024-01-02,1\nsoon,2\n2024-01-04,2\n", "'soon' in row 3"),
        ("x,y\n5%,1\n7%,2\n9%,2\n", "numbers as text"),
        ("x,x,y\n1,2,3\n", "more than one column named 'x'"),
        ("1,2\n3,4\n", "no row of column names"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        (("Größe\n" + CLEAN).encode("cp1252"), "--encoding"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(linear, content, message):
    status, result = linear(content)
    assert status == 2
    assert message in result["error"]


def test_one_column_with_decimal_commas(run, tmp_path):
    (tmp_path / "comma.csv").write_text("v\n0,9\n1,4\n2\n-0,7\n")
    (tmp_path / "point.csv").write_text("v\n0.9\n1.4\n2\n-0.7\n")
    status, result = run(f"test {tmp_path / 'comma.csv'} v")
    assert status == 0, result
    assert result["exact"] == run(f"test {tmp_path / 'point.csv'} v")[1]["exact"]
