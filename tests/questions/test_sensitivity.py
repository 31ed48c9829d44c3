"""`bayes_factor_by_scale` against models that are built afresh under the other prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, stats

from exactbayes import models as eb

rng = np.random.default_rng(4)
N = 60
DATA = pd.DataFrame({"g": np.resize(list("abc"), N), "x": rng.normal(5, 2, N)})
DATA["id"] = np.arange(N) // 6
DATA["y"] = 0.3 * DATA.x + (DATA.g == "b") + rng.normal(size=10)[DATA.id] + rng.normal(size=N)
DATA["hit"], DATA["count"] = 1 * (DATA.y > 2), rng.poisson(np.exp(DATA.y / 3))


def normal(s, **noise):
    return eb.NormalPrior(0.2, [3, s, s, 0.5], **noise)


def linear(formula, prior=None, **options):
    return eb.LinearRegression.from_formula(formula, DATA, prior, **options)


def selection(response, prior, **options):
    return eb.SpikeSlabRegression.from_formula(f"{response} ~ g + x", DATA, prior, **options)


REBUILT = {
    "normal": lambda s: linear("y ~ g + x", normal(s)),
    "conjugate": lambda s: linear(
        "y ~ g + x", eb.NormalInverseGamma(0, [1, s**-2, s**-2, 4], 2, 1)
    ),
    "g": lambda s: linear("y ~ g", eb.GPrior(20 * s**2)),
    "jzs": lambda s: linear("y ~ 0 + g", eb.JZSPrior(0.5 * s)),
    "mixed": lambda s: linear("y ~ g + x + (1 | id)", normal(s)),
    "probit": lambda s: eb.LogisticRegression.from_formula(
        "hit ~ g + x", DATA, normal(s), link="probit"
    ),
    "counts": lambda s: eb.PoissonRegression.from_formula("count ~ g + x", DATA, normal(s)),
    "anova": lambda s: eb.Anova.from_formula("y ~ g", DATA, subject="id", fixed_scale=0.5 * s),
    "selection": lambda s: selection("y", eb.JZSPrior(0.5 * s)),
    "forced": lambda s: selection("y", normal(s, noise_sd=1), forced="x"),
    "poisson selection": lambda s: selection("count", eb.DesignScaledPrior(s), family="poisson"),
}


@pytest.mark.parametrize("build", REBUILT.values(), ids=REBUILT)
def test_a_row_is_the_bayes_factor_under_the_rescaled_prior(build):
    table = build(1).bayes_factor_by_scale("g", [0.25, 1])
    assert list(table) == ["log_bf10", "bf10", "prob_null"]
    expected = [build(scale).term_log_bf10("g") for scale in (0.25, 1)]
    assert abs(expected[0] - expected[1]) > 0.03
    np.testing.assert_allclose(table.log_bf10, expected, atol=3e-3)  # the integrals' tolerance


@pytest.mark.parametrize("formula", ["y ~ x + (1 | id)", "count ~ (1 | id)"])
def test_a_group_term_moves_the_prior_of_its_sd(formula):
    family = eb.LinearRegression if formula[0] == "y" else eb.PoissonRegression
    wide, narrow = (family.from_formula(formula, DATA, group_sd=eb.HalfNormal(s)) for s in (1, 0.1))
    table = wide.bayes_factor_by_scale("id", [0.1])
    assert table.log_bf10.item() == pytest.approx(narrow.term_log_bf10("id"), abs=1e-9)
    assert "group sds of id" in table.attrs["scaled"]


def default_log_evidence(data, spans, scales):
    """Integrate sigma, where each span's projection has the prior variance n (scale spread)²."""
    y, n = data.y - data.y.mean(), len(data)
    projections = np.diff([np.zeros((n, n)), *(q @ q.T for q in map(linalg.orth, spans))], axis=0)
    values, axes = np.linalg.eigh(
        n * y.var(ddof=0) * np.tensordot(np.square(scales), projections, 1)
    )
    sigma = np.linspace(0.3, 4, 400)
    logs = stats.norm.logpdf(y @ axes, 0, np.sqrt(values + sigma[:, None] ** 2)).sum(axis=1)
    prior = stats.halfnorm.pdf(sigma, scale=y.std(ddof=0))
    return np.log(integrate.trapezoid(np.exp(logs) * prior, sigma))


@pytest.mark.parametrize("empty_cell", [False, True])
def test_the_default_prior_moves_only_what_the_term_adds(empty_cell):
    data = DATA.assign(h=np.where(DATA.id % 3, "u", "v"))
    data = data[~(empty_cell & (data.g == "c") & (data.h == "v"))]
    model = eb.LinearRegression.from_formula("y ~ g * h", data)
    spans = model.design.matrix[:, :4], model.design.matrix
    expected = default_log_evidence(data, spans, [1, 0.3]) - default_log_evidence(
        data, spans, [1, 0]
    )
    assert model.bayes_factor_by_scale("g:h", [0.3]).log_bf10.item() == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1 / 16, 8])
def test_the_default_slab_is_rescaled_whole(scale):
    model = eb.SpikeSlabRegression.from_formula("y ~ g", DATA)
    spans = model.design.matrix[:, :1], model.design.matrix
    with_term, without = (default_log_evidence(DATA, spans, [scale, s]) for s in (scale, 0))
    found = model.bayes_factor_by_scale("g", [scale]).log_bf10.item()
    assert found == pytest.approx(with_term - without)


def test_the_default_scales_include_the_models_own():
    model = linear("y ~ g * x")
    table = model.bayes_factor_by_scale("g", marginality=False)
    assert table.log_bf10[1.0] == model.term_log_bf10("g", marginality=False)
    with pytest.raises(ValueError, match="scales must be positive"):
        model.bayes_factor_by_scale("g", [0])


def test_an_anova_without_a_term_tests_the_full_model():
    model = eb.Anova.from_formula("y ~ g + x", DATA)
    wide = eb.Anova.from_formula("y ~ g + x", DATA, fixed_scale=1, covariate_scale=2**-0.5).exact()
    assert model.bayes_factor_by_scale(scales=[2]).log_bf10.item() == pytest.approx(wide.log_bf10)
    assert model.with_scale(2).exact().log_bf10 == pytest.approx(wide.log_bf10)
