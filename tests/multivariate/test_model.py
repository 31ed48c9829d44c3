"""Input, invariances and limits."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exactbayes.models import (
    KnownCovariance,
    LKJPrecisionPrior,
    LKJPrior,
    MultivariateNormal,
    NormalInverseWishart,
)
from exactbayes.models.priors.scale import Gamma, HalfNormal
from tests.memory import traced
from tests.multivariate.cases import COV, PRIORS, Z_MAX, table

DEFAULTS = {
    "lkj": lambda data: LKJPrior(),
    "precision": lambda data: LKJPrecisionPrior(),
    "wishart": lambda data: NormalInverseWishart(),
    "known": lambda data: KnownCovariance(data.var()),
}


@pytest.mark.parametrize("name", DEFAULTS)
@settings(max_examples=3)
@given(
    n=st.sampled_from([2, 3, 30]),
    order=st.permutations(["a", "b", "c"]),
    powers=st.tuples(*[st.integers(-9, 9)] * 3),
)
def test_order_units_and_origin_change_nothing(name, n, order, powers):
    data, units = table(n), pd.Series(10.0 ** np.array(powers), ["a", "b", "c"])
    moved = ((data + 1e5) * units)[order].iloc[::-1]
    one, other = (MultivariateNormal(x, prior=DEFAULTS[name](x)).exact() for x in (data, moved))
    shifted = other.log_evidence + n * np.log(units).sum()
    assert shifted == pytest.approx(
        one.log_evidence, abs=1e-7 + Z_MAX * np.hypot(one.error, other.error)
    )
    median = other.marginals["mu[b]"].ppf(0.9) / units["b"] - 1e5
    # Five standard errors of a level, for the two results together.
    allowed = 1e-7 + 5 * np.sqrt(0.09 * (1 / one.effective_draws + 1 / other.effective_draws))
    assert one.marginals["mu[b]"].cdf(median) == pytest.approx(0.9, abs=allowed)


@pytest.mark.parametrize("name", PRIORS)
def test_models_and_results_pickle_and_keep_their_prior(name):
    model = MultivariateNormal(table(), prior=PRIORS[name])
    exact = model.exact()
    again = pickle.loads(pickle.dumps(exact))
    assert again.marginals["mu[a]"].std() == exact.marginals["mu[a]"].std()
    other = pickle.loads(pickle.dumps(model)).with_observed({"x": table(4).to_numpy()})
    assert other.describe() == model.describe().replace("7 rows", "4 rows")
    assert exact.draw(5, seed=0)["posterior"]["mu"].sel(column="c").shape == (4, 5)


def test_settings_are_matched_by_name_and_copied():
    cov = pd.DataFrame(COV, list("abc"), list("abc"))
    mean = np.array([1.0, 2.0, 3.0])
    shuffled = KnownCovariance(cov.loc[list("cab"), list("bca")], {"c": 3, "a": 1, "b": 2})
    models = [MultivariateNormal(table(), prior=p) for p in (shuffled, KnownCovariance(COV, mean))]
    mean[0] = 100
    assert models[0].exact().log_evidence == models[1].exact().log_evidence
    sd = {"b": HalfNormal(2), "c": HalfNormal(3), "a": HalfNormal(1)}
    assert [p.sd for p in MultivariateNormal(table(), prior=LKJPrior(sd=sd)).prior.sd] == [1, 2, 3]


@pytest.mark.parametrize(
    ("data", "prior", "message"),
    [
        (table(1), None, "single row.*cannot be scaled"),
        (table().assign(b=1), None, r"\['b'\] of data are constant"),
        (table().assign(b=np.nan), None, "column 'b' of data has missing"),
        (table()["a"], None, "2 to 1000 columns, not 1"),
        (table(), HalfNormal(1), "prior must be one of"),
        (table(), LKJPrior(sd=1.0), "sd must be a scale prior"),
        (table(), LKJPrior(sd=[Gamma(1, 1), HalfNormal(1), HalfNormal(1)]), "of one kind"),
        (table(), LKJPrior(mean_sd=[1, 0, 1]), "mean_sd must be positive"),
        (table(), LKJPrior(mean=[1, 2]), "mean needs 3 entries"),
        (table(), LKJPrior(mean={"a": 1, "B": 2}), "did you mean 'b'"),
        (table(), LKJPrior(mean={"a": 1, "b": 2}), r"no value for \['c'\]"),
        (table(), NormalInverseWishart(df=2), "improper"),
        (table(), NormalInverseWishart(scale=np.ones((3, 3))), "scale must be positive definite"),
        (table(), KnownCovariance(np.tril(COV)), "cov must be symmetric"),
    ],
)
def test_bad_input_is_named(data, prior, message):
    with pytest.raises(ValueError, match=message):
        MultivariateNormal(data, prior=prior)


@pytest.mark.parametrize(
    ("k", "method", "message"),
    [(21, "exact", "at most 20"), (51, "sampling_form", "at most 50"), (1001, "mle", "2 to 1000")],
)
def test_limits_are_refused_before_any_work(k, method, message):
    data = np.random.default_rng(0).standard_normal((5, k))
    with traced() as memory, pytest.raises(ValueError, match=message):
        getattr(MultivariateNormal(data), method)()
    assert memory.peak < 1e6


def test_the_exact_side_needs_no_pymc():
    script = (
        "import sys; from exactbayes.models import MultivariateNormal\n"
        "MultivariateNormal([[1, 2], [3, 5], [4, 4], [0, 2]]).exact().summary()\n"
        "assert not {'pymc', 'pytensor', 'arviz', 'xarray', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
