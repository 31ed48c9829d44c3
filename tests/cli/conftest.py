import json
import shlex

import pytest

from exactbayes.cli.main import main
from tests.data import EXAMPLES


def _no_constant(token):
    raise AssertionError(f"{token} is not JSON")


@pytest.fixture
def run(capsys, monkeypatch):
    """Run a command line among the example files, and return its status and its JSON."""
    monkeypatch.chdir(EXAMPLES)

    def run(line, exact_only=True):
        status = main([*shlex.split(line), "--json", *["--exact-only"] * exact_only])
        return status, json.loads(capsys.readouterr().out, parse_constant=_no_constant)

    return run
