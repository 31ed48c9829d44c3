"""A release of a dependency that drops an undocumented name gives a refusal or the same answer."""

import runpy
from importlib import import_module
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from pymc.distributions.transforms import Interval

from exactbayes import inference
from exactbayes.inference import evidence
from exactbayes.inference.graph import internals
from exactbayes.inference.marginal_likelihood.target import priors
from tests.evidence.test_models import with_mean

OF_PYMC = [name for name, module in internals.HOMES.items() if module.startswith("pymc")]


def test_the_installed_releases_have_every_name():
    assert all(getattr(internals, name) for name in internals.HOMES)


def test_evidence_imports_without_any_of_pymcs_undocumented_names(monkeypatch):
    for name in OF_PYMC:
        monkeypatch.delattr(import_module(internals.HOMES[name]), name)
    folder = Path(inference.__file__).parent
    for pattern in "graph/*.py", "marginal_likelihood/**/*.py", "trace.py":
        for source in folder.glob(pattern):
            runpy.run_path(source)  # a fresh copy of a module that is already imported


@pytest.fixture(scope="module")
def models():
    """One whose evidence is a finite sum, one with a point mass, and one with a cut prior."""
    summed = with_mean(lambda: pm.Binomial("k", 3, 0.4))
    hurdle = with_mean(lambda: pm.HurdleGamma("t", psi=0.5, alpha=2, beta=2))
    cut = with_mean(lambda: pm.Uniform("x", 0, 2, default_transform=Interval(0, 1)))
    return summed, evidence(summed).log_evidence, hurdle, cut


def unless_refused(job, expected):
    try:
        return job()
    except internals.UnsupportedRelease:
        return expected


@pytest.mark.parametrize("name", OF_PYMC)
def test_a_missing_name_never_changes_an_answer(name, models, monkeypatch):
    summed, truth, hurdle, cut = models
    monkeypatch.setitem(internals.HOMES, name, "pymc.exceptions")  # PyMC's own code keeps it
    assert unless_refused(lambda: evidence(summed).log_evidence, truth) == truth
    assert unless_refused(lambda: priors.is_cut_by_transform(cut["x"], cut), True)
    with pytest.raises((ValueError, internals.UnsupportedRelease), match=f"point mass|{name}"):
        evidence(hurdle)


def test_intervals_whose_bounds_cannot_be_read_count_as_different():
    with pm.Model() as model:
        first, second = (model.rvs_to_transforms[pm.Uniform(name, 0, 2)] for name in "ab")
    assert internals.is_same_transform(first, second)
    del first.args_fn, second.args_fn
    assert not internals.is_same_transform(first, second)
    assert not internals.is_same_transform(Interval(0, np.inf), None)
