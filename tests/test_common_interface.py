"""Each part of the common interface has one name and one return type in every family."""

import numpy as np
import pandas as pd
import pytest

from exactbayes import models as m
from exactbayes.inference import compare_models
from exactbayes.models.core.loo import LeaveOneOut
from tests.densities import assert_bayes_rule_holds, assert_form_has_the_textbook_density
from tests.families import FAMILIES, N, every_family, table

NEW = table(2)[3:6]


def having(part):
    """Parametrise over the families in which `part` has a meaning, so that none can lose it."""
    cases = {name: case for name, case in FAMILIES.items() if part in case.offers.split()}
    return pytest.mark.parametrize("case", cases.values(), ids=cases)


@every_family
def test_the_result_class_is_exported_and_the_fast_form_has_the_textbook_density(case):
    model = case.build(table())
    assert any(cls.__name__ in m.__all__ for cls in type(model.exact()).__mro__[:-2])
    assert_form_has_the_textbook_density(model)


@having("log_density")
def test_bayes_rule_links_the_two_sides(case):
    model = case.build(table())
    assert_bayes_rule_holds(model, allowed=1e-8 + 5 * model.exact().error)


@having("mle")
def test_the_classical_fit_and_its_bic(case):
    model = case.build(table())
    fit = model.mle()
    assert fit.coef.index.equals(fit.se.index)
    n_parameters = (model.bic() + 2 * fit.log_likelihood) / np.log(N)
    assert n_parameters == pytest.approx(round(n_parameters))
    assert round(n_parameters) >= len(fit.coef)


@having("missing")
def test_dropping_a_row_is_leaving_it_out(case):
    gap = table().mask((table().index == 7)[:, None] & (table().columns == "a"))
    dropped, without = case.build(gap, missing="drop").exact(), case.build(table().drop(7)).exact()
    assert dropped.log_evidence == pytest.approx(without.log_evidence, abs=1e-9)


@having("term_log_bf10")
def test_a_real_effect_has_a_positive_log_bayes_factor(case):
    assert case.build(pd.concat([table(seed) for seed in range(4)])).term_log_bf10("a") > 0


@having("map")
def test_the_mode_is_labelled(case):
    mode = case.build(table()).exact().map()
    assert isinstance(mode, pd.Series)
    assert np.isfinite(mode).all()


@having("predict")
def test_predictions_keep_the_rows_and_average_over_models(case):
    model = case.build(table())
    exact = model.exact()
    predicted, predictive = exact.predict(NEW), exact.predictive(NEW)
    assert predicted.index.equals(NEW.index)
    assert isinstance(predictive, m.Predictive)
    np.testing.assert_allclose(predictive.latent.mean(), predicted["mean"])
    assert (predictive.observed.std() > predictive.latent.std()).all()
    averaged = compare_models([model, model]).predict(NEW)
    np.testing.assert_allclose(averaged["mean"], predicted["mean"])


@having("loo")
def test_leave_one_out_is_one_record_with_the_rows_labels(case):
    loo = case.build(table().set_axis(range(100, 100 + N))).exact().loo()
    assert isinstance(loo, LeaveOneOut)
    assert loo.table().index.tolist() == list(range(100, 100 + N))
    assert loo.table()["log_density"].sum() == pytest.approx(loo.elpd)
    assert loo.p > 0


@having("bf10")
def test_a_bayes_factor_stands_beside_its_log(case):
    exact = case.build(table()).exact()
    assert np.log(exact.bf10) == pytest.approx(exact.log_bf10)
