"""Weights, offsets, the priors of group terms, and designs that identify nothing."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from exactbayes import models as m
from tests.mixed.brute_force import grouped

fit = m.LinearRegression.from_formula
MODELS = {
    "plain": ("y ~ x", {}),
    "JZS": ("y ~ x", {"prior": m.JZSPrior()}),
    "g": ("y ~ 0 + x", {"prior": m.GPrior()}),
    "groups": ("y ~ x + (1 | g)", {}),
    "known noise": ("y ~ x + (1 | g)", {"noise_sd": "se"}),
}


def results(model, new):
    exact, mle = model.exact(), model.mle()
    numbers = [exact.log_evidence, model.term_log_bf10("x"), model.bic(), mle.log_likelihood]
    tables = exact.summary(), mle.summary(), exact.predict(new), mle.predict(new)
    return np.array(numbers), *tables, exact.loo().table()


@pytest.mark.parametrize(("formula", "settings"), MODELS.values(), ids=MODELS)
def test_whole_weights_are_repeated_rows(formula, settings):
    data = grouped(20)
    weighted = fit(formula, data, weights="w", **settings)
    repeated = fit(formula, data.loc[data.index.repeat(data.w)], **settings)
    new, options = data[:3], {"rtol": 1e-3, "atol": 1e-3} if "|" in formula else {}
    for found, expected in zip(results(weighted, new), results(repeated, new), strict=True):
        np.testing.assert_allclose(found, expected, **options)
    again = weighted.with_observed({"y": 2 * weighted.observed["y"]})
    expected = repeated.with_observed({"y": 2 * repeated.y}).exact().log_evidence
    assert again.exact().log_evidence == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("groups", ["", "+ (1 | g)"])
def test_an_offset_moves_the_predictions_and_nothing_else(groups):
    data = grouped(20)
    found = results(fit(f"y ~ x + offset(t) {groups}", data), data)
    expected = results(fit(f"I(y - t) ~ x {groups}", data), data)
    for table in expected[3:]:
        moved = table.columns.str.contains("mean|lower|upper")
        table.loc[:, moved] = table.loc[:, moved].add(data.t, axis=0)
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-7)


def test_least_squares_residuals_allow_for_offset_and_weights():
    data = grouped()
    ols = fit("y ~ x + offset(t)", data, weights="w").mle()
    assert data.w @ ols.residuals**2 == pytest.approx(ols.rss)
    np.testing.assert_allclose(ols.project(data.y - data.t), ols.fitted - data.t)
    assert f"on {data.w.sum() - 2} degrees" in repr(ols)


def test_group_sd_goes_by_factor_term_and_column():
    one, two, three = map(m.HalfNormal, (1, 2, 3))
    stated = {"(0 + t | g)": three, "g": {"Intercept": one, "x": two}}
    model = fit("y ~ (x | g) + (0 + t | g) + (1 | h)", grouped(), group_sd=stated)
    by_name = {each.name: each.sd for each in model.group_priors}
    assert by_name == {"g": (one, two), "g_2": (three,), "h": (m.HalfNormal(model.prior.spread),)}


def table():
    data = grouped(36).assign(g=np.arange(36) // 6, row=range(36), pair=np.arange(36) // 2)
    return data.assign(age=data.g * 3.0, site=10 - data.g, wave=data.row % 2, twice=2 * data.x)


@pytest.mark.parametrize(
    ("formula", "settings", "message"),
    [
        ("y ~ (1 | row)", {}, r"\(1 \| row\) cannot.*from the noise"),
        ("y ~ (wave | pair)", {}, "from the noise"),
        ("y ~ (age | g)", {}, "age does not vary within any level of g"),
        ("y ~ C(g) + (1 | g)", {}, "already fit each level of g"),
        ("y ~ (1 | g) + (1 | site)", {}, r"repeats the grouping of \(1 \| g\)"),
        ("y ~ (x + twice | g)", {}, "collinear"),
        ("y ~ (C(pair) | g)", {}, "the limit is 60"),
        ("y ~ (1 | g)", {"group_sd": {"gg": m.HalfNormal(1)}}, "did you mean 'g'"),
        ("y ~ (1 | g)", {"group_sd": 2.0}, "must be a prior such as"),
        ("y ~ (x | g)", {"group_eta": 0}, "group_eta must be positive"),
        ("y ~ x", {"group_sd": m.HalfNormal(1)}, "no group term"),
        ("y ~ x", {"weights": "se"}, "must be whole.*noise_sd="),
        ("y ~ x", {"noise_sd": "t"}, "noise_sd must be positive: see row"),
        ("y ~ x", {"noise_sd": "se", "prior": m.JZSPrior()}, "there is no sigma"),
    ],
)
def test_a_design_or_setting_that_cannot_work_names_its_cause(formula, settings, message):
    with pytest.raises(ValueError, match=message):
        fit(formula, table(), **settings)


@pytest.mark.parametrize("method", ["exact", "mle"])
def test_a_response_that_is_constant_within_groups_is_refused(method):
    model = fit("y ~ x + (1 | g)", table().assign(y=lambda d: np.sin(d.g)))
    with pytest.raises(ValueError, match="fit y exactly"):
        getattr(model, method)()


def test_estimates_that_agree_exactly_favour_no_heterogeneity():
    model = fit("y ~ 1 + (1 | g)", {"y": [1.0, 1, 1], "g": [1, 2, 3]}, noise_sd=[1, 2, 3])
    assert model.term_log_bf10("g") < 0
    assert model.exact().mean.item() == pytest.approx(1)
    assert model.mle().log_likelihood == pytest.approx(-np.log(6) - 1.5 * np.log(2 * np.pi))


def test_a_prior_with_a_spike_at_zero_is_integrated_or_refused():
    data = grouped().assign(y=lambda d: d.t)
    exact = fit("y ~ 1 + (1 | g)", data, group_sd=m.Gamma(0.1, 1)).exact()
    assert exact.marginals["sd_g[Intercept]"].ppf(0.5) < m.Gamma(0.1, 1).ppf(0.6)
    with pytest.raises(ValueError, match="too small for floats"):
        fit("y ~ 1 + (1 | g)", data, group_sd=m.Gamma(0.001, 0.001)).exact()


def test_new_rows_take_their_own_known_noise():
    exact = fit("y ~ 1 + (1 | row)", table(), noise_sd="se").exact()
    found = exact.predict(pd.DataFrame({"se": [0.0, 3.0]}), noise_sd="se")
    np.testing.assert_allclose(found.sd_observed, np.hypot(found.sd_latent, [0, 3]))


@pytest.mark.parametrize(
    ("plain", "recoded"),
    [
        ("f + h", "C(f, Sum) + C(h, Treatment('v'))"),
        ("f * h", "C(h, Sum) * C(f, Treatment('b'))"),
        ("f * x", "C(f, Treatment('b')) * x"),
        ("f + h", "renamed_h + renamed_f"),
        ("f * x", "x * renamed_f"),
    ],
)
def test_no_coding_or_label_of_a_factor_changes_the_default_prior_of_a_group_term(plain, recoded):
    data = pd.MultiIndex.from_product(
        [range(12), [*"abc"], [*"uvw"], (0, 1)], names=[*"gfhr"]
    ).to_frame()
    data = data.reset_index(drop=True)[5:]
    data["x"], data["y"] = np.random.default_rng(0).normal(3, size=(2, len(data)))
    data["renamed_f"] = data.f.map(dict(zip("abc", "cab", strict=True)))
    data["renamed_h"] = data.h.map(dict(zip("uvw", "vwu", strict=True)))

    def columns(terms):
        """The prior treats these alike, so their order and signs do not matter."""
        (prior,) = fit(f"y ~ ({terms} | g)", data).group_priors
        return np.sort(abs(prior.term.matrix @ prior.basis * [sd.sd for sd in prior.sd]))

    np.testing.assert_allclose(columns(plain), columns(recoded), atol=1e-9)


def test_group_terms_may_stand_alone():
    y, se, sd = np.array([1.0, -2, 4, 0.5]), np.array([1, 2, 1.5, 1]), np.linspace(0, 30, 3001)
    options = {"noise_sd": se, "group_sd": m.HalfNormal(3)}
    model = fit("y ~ 0 + (1 | g)", {"y": y, "g": [*"abcd"]}, **options)
    joint = stats.norm.pdf(y, 0, np.hypot(se, sd[:, None])).prod(1) * stats.halfnorm.pdf(sd, 0, 3)
    assert model.exact().log_evidence == pytest.approx(np.log(np.trapezoid(joint, sd)))
