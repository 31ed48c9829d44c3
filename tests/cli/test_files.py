import csv
import gzip

import pandas as pd
import pyreadstat
import pytest

from exactbayes.models import LinearRegression
from tests.data import example

CARS = example("cars").set_axis(["x", "y"], axis=1)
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
        (CLEAN.replace(",", " "), ""),
        (CLEAN.encode("utf-16"), ""),
        (CLEAN.replace("-2.25", "2.25-"), ""),
        (CLEAN.replace("\n", ",\n").replace("y,", "y"), ""),
        (CLEAN.replace("y", "y,"), ""),
        (CLEAN.replace("26", "26,"), ""),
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


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%y", "%d%b%Y"],
        "%d %B %Y",
        "%m/%d/%Y %I:%M %p",
    ],
)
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
        ("Title\n\n" + CLEAN.replace("\n3,", "\n\nthree,"), "'three' in row 7"),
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
        ("x,y\n1,2,5\n2,3,5\n3,2,25\n", "row 2 has 3 fields"),
        ("x,y\n1 kg,1\n2 kg,5\n4 kg,2\n7 kg,3\n9 kg,8\n", "'1 kg' in row 2"),
        ("x,y\n1,2,5\n1,3,5\n4,2,25\n", "row 2 has 3 fields"),
        ("x,y,note\n1,2,\n1,5,3,\n4,2,ok\n", "row 3 has 4 fields"),
        ("x,y\n20-Nov-55,1\n21-Nov-99,2\n", "with their century"),
        ("x,y\n2024-01-02 10:00Z,1\n2024-01-03 10:00,2\n", "without the zone"),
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


def cars_with_notes(notes):
    rows = [f"{x},{y},{notes.get(row, 'ok')}" for row, (x, y) in enumerate(CARS.to_numpy(), 2)]
    return "\n".join(["x,y,note", *rows, ""])


@pytest.mark.parametrize(
    "notes",
    [{}, {22: '5" tall'}, {22: '5"'}, {13: '5"'}, {22: '"a, b"'}],
    ids=["never closed", "closed in a cell", "valid CSV", "closed in the next row", "reopened"],
)
def test_a_quote_left_open_is_refused_with_its_row(linear, notes):
    assert "row 12 opens a quote" in linear(cars_with_notes({12: '"big one'} | notes))[1]["error"]


def test_quotes_that_lose_no_row_are_read(linear):
    assert_clean(linear(cars_with_notes({12: '"big, red, old\nand slow"', 22: '5" tall'})), CARS)


@pytest.mark.parametrize(
    ("footer", "skip"),
    [
        ("15.4,42.98,Mean\n5.29,25.77,SD\n", 2),
        ("5.29,25.77,SD\n15.4,43,Mittel\n", 2),
        ("770,2149,Total\n,,Source: a book\n", 2),
        ("770,2149,All\n", 1),
        ("770,2149,\n", 1),
        ("15.4,2149,ok\n", 1),
        ("15,36,Median\n", 1),
        ("4,2,min\n25,120,max\n", 2),
    ],
)
def test_summary_rows_are_known_by_their_numbers(linear, footer, skip):
    content = cars_with_notes({}) + footer
    assert f"--skip-footer {skip} leaves" in linear(content, "--drop-missing")[1]["error"]
    assert_clean(linear(content, f"--skip-footer {skip}"), CARS)
    assert linear(content, "--drop-missing --skip-footer 0")[1]["data"]["rows"] > 50


def test_totals_above_and_among_the_rows_and_a_footer_skipped_in_part(linear):
    for position in 0, 20:
        total = (CARS[:position] if position else CARS).sum().to_frame().T
        content = pd.concat([CARS[:position], total, CARS[position:]]).to_csv(index=False)
        assert f"row {position + 2} of" in linear(content)[1]["error"]
    content = cars_with_notes({}) + "15.4,42.98,Mean\n5.29,25.77,SD\n"
    assert "--skip-footer 2" in linear(content, "--skip-footer 1")[1]["error"]


def test_an_sd_below_very_many_rows(linear):
    data = pd.concat([CARS + 2000] * 1100)
    content = pd.concat([data, data.agg(["std"]).round(3)]).to_csv(index=False)
    assert "holds the standard deviation" in linear(content)[1]["error"]


def test_an_observation_called_total_is_used(linear):
    assert_clean(linear(cars_with_notes({51: "Total"})), CARS)


def test_numbers_stored_in_a_sheet_are_not_parsed_again(linear, tmp_path):
    DATA.assign(x=[1.234, "2,5", 3, 4, 6.5]).to_excel(tmp_path / "data.xlsx", index=False)
    assert_clean(linear(None, name="data.xlsx"), DATA.assign(x=[1.234, 2.5, 3, 4, 6.5]))


def grouped(labels):
    return CARS.assign(x=(labels * 50)[:50]).to_csv(index=False, quoting=csv.QUOTE_NONE)


@pytest.mark.parametrize(
    "labels",
    [["1.1", "1.10", "2"], [f"12345678901234567{last}" for last in "123"], ["Aa", "aa", "AA"]],
)
def test_declared_labels_stay_apart_in_the_data_and_in_new_rows(linear, labels):
    _, result = linear(grouped(labels), f"--at x={labels[1]}", "y ~ 0 + C(x)")
    assert {f"beta[C(x)[{label}]]" for label in labels} < set(result["exact"]["summary"])
    own = result["exact"]["summary"][f"beta[C(x)[{labels[1]}]]"]["mean"]
    assert result["exact"]["predictions"][0]["mean"] == pytest.approx(own)


@pytest.mark.parametrize("stray", ["Horsebean", "horsebean.", ' "horsebean"'])
def test_one_label_in_two_spellings_is_refused_naming_both(linear, stray):
    content = grouped(["horsebean", "soy"]) + f"{stray},7\n"
    assert f"{stray.strip()!r} in row 52 beside 'horsebean'" in linear(content)[1]["error"]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ C(x)"])
def test_gaps_among_labels_are_missing(linear, formula):
    content = grouped(["a", "None"]) + "N/A,1\nNULL,2\nNaN,3\n.,4\n"
    assert "rows 52, 53, 54, 55" in linear(content, "", formula)[1]["error"]
    data = linear(content, "--drop-missing", formula)[1]["data"]
    assert (data["rows"], data["dropped"]) == (50, 4)


def test_years_name_columns_though_a_later_row_has_more_words(run, tmp_path):
    rows = "country,2019,2020\nA,1.5,2\nB,NA,4\nC,3,1\nD,7,9\nE,2,6.5\n"
    (tmp_path / "data.csv").write_text(rows)
    _, result = run(f"mvn {tmp_path / 'data.csv'} --drop-missing")
    assert (result["data"]["rows"], result["data"]["dropped"]) == (4, 1)
    assert "2019" in next(iter(result["exact"]["summary"]))


@pytest.mark.parametrize("separator", [" ", "\t", ","])
def test_row_names_as_r_writes_them(linear, separator):
    content = CARS.rename(str).to_csv(sep=separator, index_label=False, quoting=csv.QUOTE_STRINGS)
    assert_clean(linear(content), CARS)


@pytest.mark.parametrize(
    ("name", "ids"), [("", range(50)), ("n", range(1, 51)), ("subject_id", [7, 3] * 25)]
)
def test_mvn_leaves_out_identifiers(run, tmp_path, name, ids):
    CARS.set_axis(ids).to_csv(tmp_path / "data.csv", index_label=name)
    _, result = run(f"mvn {tmp_path / 'data.csv'}")
    assert result["exact"]["log_evidence"] == run("mvn cars.csv")[1]["exact"]["log_evidence"]
    assert name in result["data"]["notes"][0]


def test_mvn_asks_about_a_column_that_counts_up(run, tmp_path):
    CARS.set_axis(range(1001, 1101, 2)).to_csv(tmp_path / "data.csv", index_label="subject")
    assert "'subject' counts up" in run(f"mvn {tmp_path / 'data.csv'}")[1]["error"]


def test_statistical_packages_archives_and_json(linear, tmp_path):
    pyreadstat.write_sav(DATA, tmp_path / "data.sav")
    DATA.to_stata(tmp_path / "data.dta")
    DATA.to_csv(tmp_path / "data.csv.zip")
    DATA.to_json(tmp_path / "data.json", orient="records")
    DATA.to_json(tmp_path / "data.jsonl", orient="records", lines=True)
    for suffix in "sav", "dta", "csv.zip", "json", "jsonl":
        assert_clean(linear(None, name=f"data.{suffix}"))


def test_labelled_codes_are_categories_and_declared_gaps_are_missing(linear, tmp_path):
    pyreadstat.write_sav(
        CARS.assign(x=[1, 2, 3, 1, 99] * 10),
        tmp_path / "data.sav",
        variable_value_labels={"x": {1: "north", 2: "east", 3: "west", 99: "refused"}},
        missing_ranges={"x": [99]},
    )
    _, result = linear(None, "--drop-missing", name="data.sav")
    assert result["data"]["dropped"] == 10
    assert [name for name in result["exact"]["summary"] if "east" in name or "west" in name][1]
