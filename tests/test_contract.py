"""What every family promises."""

import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exactbayes import models as m
from exactbayes.inference import load, save, validate
from exactbayes.inference.trace import labelled_draws
from tests.data import ROOT
from tests.families import N, every_family, table


def assert_same_answer(first, second, jacobian=0.0):
    allowed = 1e-8 + first.error + second.error
    assert first.log_evidence == pytest.approx(second.log_evidence + jacobian, abs=allowed)


@every_family
@pytest.mark.slow
def test_the_samplers_agree_and_the_result_serves_arviz_and_saves(case, tmp_path):
    result = validate(case.build(table()), seed=1)
    assert result.verdict == "agrees", result
    is_proper = result.exact.arbitrary_constant is None  # or else only a ratio has a meaning
    assert ("log evidence" if is_proper else "log BF10", "SMC") in result.table.index
    assert set(result.exact.marginals) <= set(az.summary(result.idata).index)
    assert np.isfinite(result.idata.log_likelihood.to_dataset().to_dataarray()).all()
    others = result.evidence.idata if is_proper else result.exact.draw(seed=2)
    assert validate(case.build(table()), idata=others, seed=1).verdict == "agrees"
    assert validate(case.build(table(1)[:9]), idata=result.idata, seed=1).verdict == "disagrees"
    assert str(pickle.loads(pickle.dumps(result))) == str(result)
    save(result, tmp_path / "result.nc")
    assert str(load(tmp_path / "result.nc")) == str(result)


@every_family
def test_the_exact_result_is_a_coherent_distribution(case):
    model = case.build(table())
    exact = model.exact()
    assert isinstance(model, m.Family)
    assert exact.method in ("closed form", "quadrature", "importance sampling")
    assert set(exact.marginals) <= set(labelled_draws(exact.draw(5, seed=1)))
    levels = np.array([0.01, 0.4, 0.99])
    for marginal in exact.marginals.values():
        points = marginal.ppf(levels)
        jumps = np.array([getattr(marginal, "atoms", {}).get(x, 0) for x in points])
        excess = marginal.cdf(points) - levels
        assert ((excess > -1e-8) & (excess < jumps + 1e-8)).all()
        assert marginal.cdf(np.inf) == pytest.approx(1)


@every_family
def test_models_and_results_pickle_and_keep_their_prior(case):
    model = case.build(table())
    copy, exact = pickle.loads(pickle.dumps((model, model.exact())))
    assert copy.describe() == model.describe()
    pd.testing.assert_frame_equal(exact.summary(), copy.exact().summary())
    there_and_back = model.with_observed(case.build(table(1)).observed).with_observed(
        model.observed
    )
    assert_same_answer(there_and_back.exact(), exact)


CONTAINERS = {
    "integers": lambda d: d.astype(int),
    "float32": lambda d: d.astype("float32"),
    "nullable": lambda d: d.astype("Int64"),
    "shuffled index": lambda d: d.set_axis(np.random.default_rng(0).permutation(N)),
    "polars": lambda d: pl.DataFrame(d.to_dict("list")),
}


@every_family
def test_the_container_does_not_matter(case):
    expected = case.build(table()).exact()
    for convert in CONTAINERS.values():
        assert_same_answer(case.build(convert(table())).exact(), expected)


@every_family
def test_a_model_keeps_its_own_copy_of_the_data(case):
    values = table().to_numpy(copy=True)
    model = case.build(pd.DataFrame(values, columns=table().columns, copy=False))
    values[:] = table(1)
    assert_same_answer(model.exact(), case.build(table()).exact())


@every_family
def test_a_missing_value_names_its_row(case):
    for column in case.reads.split():
        data = table()
        data.loc[7, column] = np.nan
        with pytest.raises(ValueError, match="row 7"):
            case.build(data)


@every_family
@settings(max_examples=4)
@given(seed=st.integers(0, 1000), powers=st.lists(st.integers(-6, 6), min_size=3, max_size=3))
def test_row_order_units_and_origin_change_only_the_jacobian(case, seed, powers):
    data = table(seed)
    moved, jacobian = data.sample(frac=1, random_state=seed), 0.0
    movable = case.reads if case.movable is None else case.movable
    exact = case.build(data).exact()
    rows = N if exact.arbitrary_constant is None else N - 1  # a flat mean has the units of y too
    for column, power in zip(movable.split(), powers, strict=False):
        moved[column] = (moved[column] + 1000) * 10.0**power
        jacobian += rows * power * np.log(10) * (column in case.observed.split())
    assert_same_answer(exact, case.build(moved).exact(), jacobian)


def test_exact_answers_need_neither_pymc_nor_arviz():
    script = """
import sys, pandas as pd
from exactbayes import models as m
d = pd.read_csv("notebooks/data/mtcars.csv")
regressions = m.LinearRegression, m.SpikeSlabRegression, m.LogisticRegression
others = m.TTest(d.mpg), m.MultivariateNormal(d[["mpg", "wt"]]), m.GaussianProcess(d.wt, d.mpg)
for model in *(each.from_formula("am ~ wt", d) for each in regressions), *others:
    model.exact().summary()
print(sorted({"pymc", "pytensor", "arviz", "xarray", "matplotlib"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
