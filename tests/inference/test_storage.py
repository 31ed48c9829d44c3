import shutil
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from exactbayes.inference import compare_models, evidence, load, save, validate
from exactbayes.models import Exact, LinearRegression, NormalMeanTest
from tests.data import example

CARS = example("cars").rename(columns={"speed": "km/h é"})
MODEL = LinearRegression.from_formula("dist ~ `km/h é`", CARS)
LEVELS = np.array([0.001, 0.025, 0.3, 0.5, 0.975])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "result.nc"


def reloaded(result, path):
    save(result, path)
    return load(path)


def test_a_validation_loads_whole_and_opens_in_arviz(path):
    result = validate(MODEL, seed=1)
    loaded = reloaded(result, path)
    pd.testing.assert_frame_equal(loaded.table, result.table)
    assert (str(loaded), loaded.seed) == (str(result), 1)
    assert loaded.idata.equals(result.idata)
    assert loaded.evidence.idata.equals(result.evidence.idata)
    assert loaded.evidence.log_evidence == result.evidence.log_evidence
    np.testing.assert_allclose(loaded.exact.summary(), result.exact.summary(), rtol=1e-5)
    pd.testing.assert_frame_equal(loaded.exact.cov, result.exact.cov)
    assert az.summary(az.from_netcdf(path)).equals(az.summary(result.idata))
    assert str(reloaded(loaded, path)) == str(result)


def test_an_exact_result_keeps_its_atom_its_figures_and_some_draws(path):
    exact = NormalMeanTest([0.9, 1.4, 0.2, 0.7, 1.1], noise_sd=1, slab_sd=2).exact()
    loaded = reloaded(exact, path)
    assert (loaded.log_bf10, loaded.prob_null) == (exact.log_bf10, exact.prob_null)
    assert loaded.averaged.atoms == exact.averaged.atoms
    np.testing.assert_allclose(loaded.averaged.ppf(LEVELS), exact.averaged.ppf(LEVELS), atol=1e-5)
    assert loaded.idata.posterior["mu"].shape == (4, 1000)


def test_a_claim_with_a_discrete_marginal_and_no_mean(path):
    claim = Exact(marginals={"k": stats.poisson(3), "x": stats.cauchy()})
    loaded = reloaded(claim, path)
    np.testing.assert_array_equal(loaded.marginals["k"].ppf(LEVELS), stats.poisson(3).ppf(LEVELS))
    assert np.isnan(loaded.marginals["x"].mean())
    assert loaded.log_evidence is None


def test_a_comparison_keeps_its_table(path):
    comparison = compare_models({"line": MODEL, 0: LinearRegression.from_formula("dist ~ 1", CARS)})
    pd.testing.assert_frame_equal(reloaded(comparison, path).table, comparison.table)


def test_an_evidence_far_from_its_prior(path):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("b", 0, 0.5), 0.5, observed=10)
    found = evidence(model, seed=1)
    assert found.log_evidence == pytest.approx(
        -100.5724, abs=stats.norm.isf(5e-5) * found.standard_error + 1e-4
    )
    assert str(reloaded(found, path)) == str(found)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path):
    save(Exact(log_evidence=-1.5), path)
    unsavable = xr.DataTree(xr.Dataset({"x": ("i", np.array([object()]))}))
    with pytest.raises(ValueError, match="serialize"):
        save(unsavable, path)
    assert load(path).log_evidence == -1.5
    assert list(path.parent.iterdir()) == [path]


def test_files_that_are_not_ours_are_named_as_such(path):
    path.write_text("speed,dist")
    with pytest.raises(ValueError, match="as netCDF"):
        load(path)
    xr.Dataset({"x": 1.0}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not written by save"):
        load(path)
    future = xr.Dataset(attrs={"format_version": 99, "written_by": "7.0"})
    xr.DataTree.from_dict({"exactbayes": future}).to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match=r"needs exactbayes 7\.0"):
        load(path)


def test_a_file_of_format_1_still_opens(path):
    # Written once, by the first release. It must never be regenerated.
    loaded = load(shutil.copy(Path(__file__).with_name("format_1.nc"), path))
    assert loaded.verdict == "inconclusive"
    assert loaded.exact.prob_null == pytest.approx(0.4406, abs=1e-4)
    assert loaded.exact.averaged.atoms == {0.0: loaded.exact.prob_null}
    assert loaded.idata.posterior["mu"].shape == (4, 20)
    assert loaded.table.loc[("log evidence", "SMC"), "exact"] == loaded.exact.log_evidence
    assert loaded.evidence.method == "smc"
