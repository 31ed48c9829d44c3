"""Containers, dates, units, bad input and limits."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exactbayes.models import GaussianProcess, kernels
from tests.gp.oracle import wiggly
from tests.memory import traced

DAYS = np.array([3, 0, 10, 10, 4, 21, 15])
Y = np.array([2, 1, 7, 6, 3, 4, 9])
DATES = pd.Timestamp("2021-03-20") + pd.to_timedelta(DAYS, unit="D")
OPTIONS = {"kernel": kernels.Matern(3, 5, 0.5), "noise_sd": 0.7}
INDEX = [5, 3, 6, 0, 1, 2, 4]


@pytest.mark.parametrize(
    "x",
    [
        DAYS.tolist(),
        DAYS.astype(np.float32)[:, None],
        DAYS + 1_700_000_000,
        pd.Series(DAYS, index=INDEX, dtype="Int64"),
        pd.Series(DAYS, dtype="category"),
        pd.DataFrame({"t": DAYS}),
        pl.DataFrame({"t": DAYS}),
        pl.Series("t", DAYS),
        DATES,
        DATES.to_numpy().astype("datetime64[D]"),
        pd.Series(DATES.tz_localize("UTC").tz_convert("Europe/Paris")),
        list(DATES.date),
        pl.DataFrame({"t": list(DATES.date)}),
    ],
    ids=lambda x: type(x).__name__,
)
def test_containers_dates_and_origins_change_nothing(x):
    plain, exact = (
        GaussianProcess(DAYS, Y, **OPTIONS).exact(),
        GaussianProcess(x, Y, **OPTIONS).exact(),
    )
    assert exact.log_evidence == pytest.approx(plain.log_evidence, abs=1e-12)
    np.testing.assert_allclose(exact.predict(x[4:]), plain.predict(DAYS[4:]))


def test_lengths_may_be_timedeltas_and_origins_dates():
    kernel = kernels.Periodic(3, 1, datetime.timedelta(weeks=1)) + kernels.Brownian(
        1, datetime.date(2021, 3, 18)
    )
    in_days = kernels.Periodic(3, 1, 7) + kernels.Brownian(1, -2)
    model = GaussianProcess(DATES, Y, kernel=kernel, noise_sd=1)
    assert model.kernel == in_days
    assert model.exact().predict(pd.Timestamp("2021-03-23")).equals(model.exact().predict(3))
    assert "days since 2021-03-20" in model.describe()


def test_new_columns_are_matched_by_name():
    x, y = wiggly(10, inputs=2)
    frame = pd.DataFrame(x, columns=["a", "b"])
    exact = GaussianProcess(frame, y, kernel=kernels.Matern(1, [1, 4]), noise_sd=0.3).exact()
    assert exact.predict(frame[["b", "a"]].assign(note="text")).equals(exact.predict(x))
    with pytest.raises(ValueError, match="unknown column of new 'b'"):
        exact.predict(frame[["a"]])


@pytest.mark.parametrize("times", [DAYS, DATES, DATES.astype(str)], ids=["days", "dates", "text"])
def test_incomplete_rows_are_dropped_on_request(times):
    data = pd.DataFrame({"t": times, "y": 1.0 * Y, "sd": 0.5}, index=INDEX)
    data.loc[3, "t"], data.loc[0, "y"], data.loc[4, "sd"] = None, np.inf, np.nan
    options, rest = {"kernel": OPTIONS["kernel"], "missing": "drop"}, data.loc[[5, 6, 1, 2]]
    expected = GaussianProcess(rest.t, rest.y, noise_sd=rest.sd, **options).exact()
    for model in (
        GaussianProcess.from_formula("y ~ t", data, noise_sd=data.sd, **options),
        GaussianProcess(data.t.to_numpy(), data.y, noise_sd=list(data.sd), **options),
    ):
        assert "4 rows (3 dropped)" in model.describe()
        assert model.exact().loo().table().equals(expected.loo().table())
        assert model.exact().predict(2.5).equals(expected.predict(2.5))


def test_a_mean_function_is_subtracted_and_added_back():
    plain = GaussianProcess(DAYS, Y - np.sqrt(DAYS), mean=0, **OPTIONS).exact()
    exact = GaussianProcess(DAYS, Y, mean=np.sqrt, **OPTIONS).exact()
    assert exact.log_evidence == plain.log_evidence
    assert exact.predict([16])["mean"][0] == pytest.approx(plain.predict([16])["mean"][0] + 4)


@given(st.integers(-8, 8), st.integers(-8, 8), st.floats(-1e3, 1e3), st.permutations(range(15)))
def test_default_priors_follow_units_origin_and_order(x_power, y_power, shift, order):
    x, y = wiggly(15)
    kernel = kernels.Matern() * kernels.Periodic() + kernels.Linear() + kernels.Brownian()
    kernel += kernels.Matern()

    def at_prior_medians(x, y):
        model = GaussianProcess(x, y, kernel=kernel)
        medians = [float(s.ppf(0.5)) if hasattr(s, "ppf") else s for s in model.settings]
        fixed = model.layout.with_settings(medians[:-1]).kernel
        return GaussianProcess(x, y, kernel=fixed, noise_sd=medians[-1]).exact().log_evidence

    moved = at_prior_medians((x[order] + shift) * 10.0**x_power, (y[order] + shift) * 10.0**y_power)
    assert moved + 15 * y_power * np.log(10) == pytest.approx(at_prior_medians(x, y), abs=1e-7)


def test_models_keep_their_own_data_and_pickle_with_their_results():
    x, y = wiggly(12)
    model = GaussianProcess(x, y)
    exact = model.exact()
    x[:], y[:] = 0, 0
    assert model.exact().log_evidence == exact.log_evidence
    again = pickle.loads(pickle.dumps(exact))
    assert again.predict([1.0]).equals(exact.predict([1.0]))
    assert again.summary().equals(exact.summary())
    assert model.with_observed({"y": 5 * model.y}).describe() == model.describe()


def test_one_row_and_a_constant_response_work_where_the_prior_is_given():
    single = GaussianProcess([1], [2], kernel=kernels.Matern(3, 1), noise_sd=4, mean=0).exact()
    assert single.log_evidence == pytest.approx(-np.log(50 * np.pi) / 2 - 2 / 25)
    assert GaussianProcess([1, 2, 3], [1, 1, 1], **OPTIONS).exact().predict([9])["mean"][0] == 1


@pytest.mark.parametrize(
    ("x", "y", "options", "message"),
    [
        ([1, np.nan, 3], [1, 2, 3], {}, "x has missing or infinite values in row 1"),
        (DATES.insert(0, pd.NaT), range(8), {}, "x has missing or infinite values in row 0"),
        (pd.DataFrame({"t": ["a", "b"]}), [1, 2], {}, "column 't' of x must hold numbers"),
        ([], [], {}, "x is empty"),
        ([1, None], [None, 2], {"missing": "drop"}, "no row is left"),
        ([1, 2], [1, 2, 3], {}, "x has 2, y has 3"),
        ([1, 2], [[1, 2], [3, 4]], {}, "y must be one column"),
        ([1, 2], [1, 2], {"noise_sd": -1}, "noise_sd must not be negative"),
        ([1, 2], [1, 2], {"noise_sd": [1, 1, 1]}, "noise_sd has 3"),
        ([1, 2], [1, 2], {"mean": "zero"}, "mean must be a finite number"),
        ([1, 2], [1, 2], {"mean": lambda x: [1, 2, 3]}, "must give 2 numbers"),
        ([1, 2], [1, 2], {"kernel": "rbf"}, "kernel must be one of"),
        ([1, 2, 3], [0.1, 0.1, 0.1], {}, "y does not vary"),
        ([1, 1, 1], [1, 2, 3], {}, "length_scale .* its input does not vary"),
    ],
)
def test_bad_input_is_refused_with_the_cause(x, y, options, message):
    with pytest.raises(ValueError, match=message):
        GaussianProcess(x, y, **options)


@pytest.mark.parametrize(
    ("rows", "length_scale", "job", "message"),
    [
        (15_001, 1, lambda model: model.exact(), "15,000 rows.*Matern"),
        (15_001, 1, lambda model: model.optimize(), "15,000 rows.*Matern"),
        (3001, None, lambda model: model.exact(), "3,000 rows.*optimize"),
        (3001, 1, lambda model: model.sampling_form(), "3,000 rows.*exact"),
        (9, 1, lambda model: model.prior_paths(np.arange(15_001)), "coarser grid"),
        (9, 1, lambda model: model.exact().paths(np.arange(15_001)), "coarser grid"),
        (9, 1, lambda model: model.exact().covariance(np.arange(15_001)), "predict"),
    ],
)
def test_a_dense_problem_past_its_limit_is_refused_before_allocating(
    rows, length_scale, job, message
):
    x, y = wiggly(rows)
    model = GaussianProcess(x, y, kernel=kernels.SquaredExponential(1, length_scale), noise_sd=1)
    with traced() as memory, pytest.raises(ValueError, match=message):
        job(model)
    assert memory.peak < 10e6
