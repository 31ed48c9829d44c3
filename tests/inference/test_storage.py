import dataclasses
import datetime
import os
import resource
import shutil
import signal
import stat
import threading
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

from exactbayes.inference import (
    compare_models,
    evidence,
    load,
    sample,
    save,
    validate,
    write_report,
)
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
    on_use = ["log_prior", "log_likelihood", "posterior_predictive"]
    assert loaded.idata.equals(result.idata.drop_nodes(on_use))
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
    assert str(loaded).splitlines()[0] == str(exact).splitlines()[0]
    assert "mu under H1" in str(loaded)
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


WRITERS = {
    "result": lambda path: save(Exact(log_evidence=-2.5), path),
    "report": lambda path: write_report(None, Exact(log_evidence=-2.5), path),
}
every_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@every_writer
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_permissions_and_symbolic_links_are_kept(write, mode, path):
    path.write_text("old")
    path.chmod(mode)
    link = path.with_name("link")
    link.symlink_to(path)
    write(link)
    assert link.is_symlink()
    assert path.read_bytes() != b"old"
    assert stat.S_IMODE(path.stat().st_mode) == mode


@every_writer
def test_running_out_of_space_names_the_file_and_leaves_the_old_one(write, path):
    write(path)
    old, limits = path.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        with pytest.raises(OSError, match=r"cannot write .*result\.nc: File too large"):
            write(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_bytes() == old
    assert list(path.parent.iterdir()) == [path]


def test_an_interrupt_is_not_swallowed_and_leaves_the_old_file(path, monkeypatch):
    class Finaliser:
        def __del__(self):  # Python discards an exception raised here, as in h5py's finalisers
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            os.sched_yield()

    def to_netcdf(*_, **__):
        Finaliser()
        return b"new"

    path.write_text("old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", to_netcdf)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            save(Exact(log_evidence=-1.5), path)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert path.read_text() == "old"


def test_groups_computed_on_use_are_stored_only_once_loaded(path):
    idata = sample(MODEL, seed=1)
    az.loo(idata)
    assert not {"log_likelihood", "posterior_predictive"} & set(reloaded(idata, path).children)
    assert path.stat().st_size < idata.log_likelihood["y"].nbytes
    assert reloaded(idata.load(), path).equals(idata)
    with xr.open_datatree(path, engine="h5netcdf") as on_disk:
        assert reloaded(on_disk.drop_nodes("exactbayes"), path.with_name("copy.nc")).equals(idata)


COORDINATES = {
    "periods": pd.period_range("2020-01", periods=3, freq="Q-NOV"),
    "dates": pd.Index([datetime.date(2020, 1, day) for day in (1, 2, 5)]),
    "intervals": pd.interval_range(0, 1.5, 3, closed="left"),
    "zoned": pd.date_range("2020-10-25", periods=3, freq="2h", tz="Europe/Berlin"),
    "offset": pd.date_range("2020-10-25T00:00+05:30", periods=3),
    "naive": pd.date_range("2020-10-25", periods=3),
    "durations": pd.to_timedelta([1, 2, 3], unit="h"),
    "categories": pd.CategoricalIndex(["b", "a", "c"], ["c", "b", "a", "d"], ordered=True),
    "binned": pd.CategoricalIndex(pd.cut([1, 5, 9], 3)),
    "mixed": pd.Index([1, "1", None], dtype=object),
    "tuples": pd.Index([("a", 1), ("a", 2), ("b", 1)], tupleize_cols=False),
    "text": pd.Index(["a", "é", ""]),
    "levels": pd.MultiIndex.from_arrays(
        [list("aab"), pd.period_range("2020", periods=3, freq="Y")], names=["site", "year"]
    ),
}


@pytest.mark.parametrize("index", COORDINATES.values(), ids=COORDINATES)
def test_ordinary_coordinates_come_back_as_they_were(index, path):
    stacked = isinstance(index, pd.MultiIndex)
    coords = xr.Coordinates.from_pandas_multiindex(index, "t") if stacked else {"t": index}
    posterior = xr.Dataset({"x": (("chain", "draw", "t"), np.ones((1, 2, 3)))}, coords)
    idata = xr.DataTree.from_dict({"posterior": posterior})
    found = reloaded(idata, path).posterior.indexes["t"]
    pd.testing.assert_index_equal(found, posterior.indexes["t"], exact=True, check_freq=False)
    assert az.from_netcdf(path).posterior["x"].shape == (1, 2, 3)
    assert reloaded(Exact(coords={"t": index}), path).coords["t"] == tuple(index)


def test_a_file_without_such_labels_is_of_format_1(path):
    save(MODEL.exact(), path)
    assert xr.load_datatree(path, engine="h5netcdf")["exactbayes"].attrs["format_version"] == 1


def test_a_loaded_result_still_checks_dependence(path):
    exact = MODEL.exact()
    right, wrong = exact.draw(seed=0), exact.draw(seed=0)
    slope = wrong.posterior["beta"][..., 1]
    slope[:] = slope.roll(draw=1).values
    inside_a_validation = reloaded(validate(MODEL, idata=right, seed=1), path).exact
    for loaded in reloaded(exact, path), inside_a_validation:
        marginals_only = dataclasses.replace(loaded, log_evidence=None)
        assert validate(MODEL, marginals_only, right, seed=1).verdict == "agrees"
        assert "correlation" in validate(MODEL, marginals_only, wrong, seed=1).reasons[0]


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
    assert "mu under H1" in str(loaded.exact)
    assert loaded.exact.bf10 == pytest.approx(np.exp(loaded.exact.log_bf10))
    assert loaded.exact.averaged.atoms == {0.0: loaded.exact.prob_null}
    assert loaded.idata.posterior["mu"].shape == (4, 20)
    assert loaded.table.loc[("log evidence", "SMC"), "exact"] == loaded.exact.log_evidence
    assert loaded.evidence.method == "smc"


def test_a_file_of_format_2_still_opens_and_predicts(path):
    # Written once, by the code that introduced the format. It must never be regenerated.
    loaded = load(shutil.copy(Path(__file__).with_name("format_2.nc"), path))
    assert loaded.coords["month"][2] == pd.Period("2020-03", "M")
    assert loaded.log_evidence == pytest.approx(-214.12254049)
    assert loaded.predict({"speed": 21})["mean"].item() == pytest.approx(64.833638)
    assert loaded.fitted_model().y.shape == (50,)
