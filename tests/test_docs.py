"""The manual's examples run, and its links lead somewhere."""

import re

import matplotlib.pyplot as plt
import pytest

from exactbayes import inference, models
from exactbayes.inference import plots
from tests.data import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def name(page):
    return page.relative_to(ROOT).as_posix()


def examples(page):
    """Return each example's code, and the output that is shown straight after it, if any."""
    pattern = r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def words(text):
    """Leave out the numbers, whose last digits differ between machines."""
    return set(re.findall(r"[A-Za-z_]{3,}", text))


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=name)
def test_the_examples_run_and_print_the_words_shown(page, tmp_path, monkeypatch, capsys):
    (tmp_path / "notebooks").symlink_to(ROOT / "notebooks")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for code, shown in examples(page):
        exec(compile(code, page.name, "exec"), namespace)
        assert words(shown) - words(capsys.readouterr().out) == set()
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_the_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_reference_lists_every_public_name():
    listed = set(re.findall(r"\w+", (ROOT / "docs" / "api.md").read_text("utf-8")))
    assert {*models.__all__, *inference.__all__, *plots.__all__} - listed == set()
