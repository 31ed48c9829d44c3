"""Values from scikit-learn."""

import pytest

from exactbayes.models import GaussianProcess, kernels
from tests.data import assert_matches, reference_cases, reference_data

KINDS = {
    "squared_exponential": (kernels.SquaredExponential, {}),
    "matern12": (kernels.Matern, {"nu": 0.5}),
    "matern32": (kernels.Matern, {"nu": 1.5}),
    "matern52": (kernels.Matern, {"nu": 2.5}),
    "periodic": (kernels.Periodic, {}),
    "rational_quadratic": (kernels.RationalQuadratic, {}),
}


def model_of(case):
    spec, data, terms = case["spec"], reference_data(case), []
    for term in spec["kernel"]:
        product = term["variance"]
        for factor in map(dict, term["factors"]):
            kind, options = KINDS[factor.pop("type")]
            product = product * kind(**factor, **options)
        terms.append(product)
    return GaussianProcess(
        data[spec["inputs"]],
        data[spec["response"]],
        kernel=sum(terms[1:], terms[0]),
        noise_sd=spec["noise_variance"] ** 0.5,
        mean=spec["constant_mean"],
    )


@reference_cases("gp_fixed")
def test_evidence_and_predictions(case):
    exact = model_of(case).exact()
    table = exact.predict(case["spec"]["new_inputs"])
    got = {f"{column}[{row}]": value for (row, column), value in table.stack().items()}
    assert_matches(case, got | {"log_marginal_likelihood": exact.log_evidence})


@reference_cases("gp_optimised")
def test_optimum(case):
    model = model_of(case)
    periods = [name for name in model.hyperparameters if name.startswith("period")]
    best = model.optimize(restarts=0, fixed=periods)
    assert_matches(case, {"log_marginal_likelihood": best.exact().log_evidence})
    assert all(best.hyperparameters[name] == pytest.approx(1) for name in periods)
