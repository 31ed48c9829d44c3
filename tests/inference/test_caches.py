import os
import subprocess
import sys

import pytest

from tests.data import ROOT

OWN_FOLDERS = {"PYTENSOR_FLAGS", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"}
DRAWS = """
import pandas as pd
from exactbayes.inference import sample
from exactbayes.models import LinearRegression
model = LinearRegression.from_formula("dist ~ speed", pd.read_csv("notebooks/data/cars.csv"))
print(sample(model, seed=1).posterior["sigma"].values.tolist())
"""


def output(script, home):
    env = {name: value for name, value in os.environ.items() if name not in OWN_FOLDERS}
    command, env = [sys.executable, "-c", script], env | {"HOME": str(home)}
    return subprocess.run(command, env=env, cwd=ROOT, check=True, capture_output=True).stdout


@pytest.fixture
def unwritable(tmp_path):
    (tmp_path / "file").touch()
    return tmp_path / "file" / "home"  # not even root can make a folder inside a file


def test_only_a_home_that_cannot_be_written_moves_the_caches(tmp_path, unwritable):
    script = "import os, exactbayes.models; print(os.getenv('PYTENSOR_FLAGS', ''), end='')"
    assert not output(script, tmp_path)
    folder = output(script, unwritable).removeprefix(b"base_compiledir=").rstrip(b",")
    assert b"exactbayes-" in folder
    assert not os.path.exists(folder)


@pytest.mark.slow
def test_a_seed_gives_the_same_draws_from_an_empty_a_filled_and_no_cache(tmp_path, unwritable):
    assert len({output(DRAWS, home) for home in (tmp_path, tmp_path, unwritable)}) == 1


@pytest.mark.slow
def test_a_seed_gives_the_same_draws_whichever_sampler_filled_the_cache(tmp_path):
    # numba keeps our own compiled functions beside their source, unless it is given a folder.
    script = """
import os
os.environ["NUMBA_CACHE_DIR"] = os.environ["HOME"]
import pandas as pd
from exactbayes.inference import evidence, sample
from exactbayes.models import LinearRegression
cars = pd.read_csv("notebooks/data/mtcars.csv")
model = LinearRegression.from_formula("mpg ~ wt + (wt | carb)", cars)
{}
print(sample(model, seed=1).posterior["sigma"].values.tolist())
"""
    calls = enumerate(["", "evidence(model)"])
    assert len({output(script.format(call), tmp_path / str(k)) for k, call in calls}) == 1
