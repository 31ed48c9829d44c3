"""The NumPy route through a graph against PyTensor's own evaluation, one point at a time."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors
from scipy import stats

from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import BatchedModel
from exactbayes.inference.graph.sums import summed

RNG = np.random.default_rng(0)
A, X, Y = RNG.normal(size=(4, 4)), RNG.normal(size=(300, 4)), RNG.normal(size=300)
LARGE = np.cov(RNG.normal(size=(30, 90)))


def positive_definite(x):
    return x @ x.T + np.eye(4)


def recurrence(x):
    def step(shock, older, old):
        return 0.5 * old - x[0, 0] * older + shock, old**2

    history = [{"initial": x[1, :2], "taps": [-2, -1]}, None]
    return pt.stack(pytensor.scan(step, x[2], history, return_updates=False))


GRAPHS = {
    "special functions": lambda x: pt.softplus(x) + pt.gammaln(x**2) + pt.log1mexp(-abs(x)),
    "small integers": lambda x: pt.log(pt.cast(x > 0, "int8") + 2.0) + pt.clip(x, -0.5, 0.5) ** 3,
    "switches": lambda x: pt.switch(x[0, 0] > 0, x, A) + pt.switch(A > 0, x, 1),
    "reductions": lambda x: x.max(0) * x.prod(1) + pt.logsumexp(x, 0) + x.cumsum(1)[2] + x.var(),
    "indexing": lambda x: x[[0, 0, 3], 1:] + x[::-1][1:, [2]] + x[[0, 1, 2], [1, 1, 0]],
    "index that varies": lambda x: x[(x[0] > 0).astype(int)] + pt.as_tensor(A)[x.argmax(0), 0],
    "assignment": lambda x: pt.zeros((4, 4))[[0, 0, 2]].inc(x[:3])[:, 1].set(x[3]),
    "rearranging": lambda x: pt.concatenate([x.T.ravel(), A[0], pt.diag(x, 1), x[0].repeat(2)]),
    "products": lambda x: A @ x + x @ A + x @ x + (X @ x[0]).sum() + (pt.stack([x, A]) @ x)[1],
    "qr": lambda x: pt.linalg.qr(pt.concatenate([x, A]), mode="r"),
    "cholesky": lambda x: pt.linalg.cholesky(positive_definite(x), lower=False),
    "triangular": lambda x: pt.linalg.solve_triangular(x, X[:5], lower=False, b_ndim=1),
    "cholesky solve": lambda x: pt.linalg.cho_solve((pt.tril(x), True), A),
    "general solve": lambda x: pt.linalg.solve(x, A[0]) + pt.linalg.inv(x)[0] + pt.linalg.det(x),
    "large matrix": lambda x: pt.linalg.solve_triangular(
        pt.linalg.cholesky(LARGE + x[0, 0] ** 2 * np.eye(30)), LARGE[:3], lower=True, b_ndim=1
    ),
    "fixed large matrix": lambda x: pt.linalg.solve_triangular(
        LARGE, LARGE[:, :4] @ x, lower=False
    ),
    "diagonal matrix": lambda x: pt.vectorize(pt.diag, "(n)->(n,n)")(x),
    "gradient of a product": lambda x: pt.grad(x.prod(1).sum(), x),
    "costly branches": lambda x: pytensor.ifelse(
        x[0, 0] > 0, x * pt.sin(x[1, 1] * np.linspace(0, 1, 60_000)).mean(), 2 * x.T
    ),
    "branches": lambda x: pytensor.ifelse(x[0, 0] > 0, x, 2 * x.T) + pt.median(x),
    "no rule": lambda x: pt.sort(x, axis=0) + pt.linalg.eigh(positive_definite(x))[0],
    "scan": recurrence,
}


def one_at_a_time(x, output, values):
    function = pytensor.function([x], output, mode="FAST_COMPILE")
    return np.array([function(value) for value in values])


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("size", [1, 4, 7])  # 4 points could be mistaken for an axis of the graph
def test_a_batch_equals_its_points(name, size):
    x, values = pt.dmatrix(), np.random.default_rng(size).normal(size=(size, 4, 4))
    output = GRAPHS[name](x)
    (batch,) = BatchedFunction([x], [output], [np.ones((4, 4))])(size, values)
    np.testing.assert_allclose(batch, one_at_a_time(x, output, values), rtol=1e-7, atol=1e-10)


@pytest.mark.parametrize("operation", [pt.linalg.cholesky, pt.linalg.inv])
def test_one_bad_matrix_spoils_only_its_own_point(operation):
    x, values = pt.dmatrix(), np.array([np.eye(3), np.zeros((3, 3)), np.eye(3)])
    (batch,) = BatchedFunction([x], [operation(x)], [np.eye(3)])(3, values)
    assert np.isnan(batch).any(axis=(1, 2)).tolist() == [False, True, False]


@pytest.mark.parametrize(
    "mean", [lambda b: b[0] + X @ b, lambda b: 2 * b[1] * X[:, 0] - b[2], lambda b: pt.exp(X @ b)]
)
def test_a_rewritten_sum_keeps_its_value(mean):
    b, values = pt.dvector(), RNG.normal(size=(5, 4))
    term = pt.switch(b[3] > 0, -0.5 * ((Y - mean(b)) / b[3]) ** 2 - pt.log(b[3]) - 3, -np.inf)
    values[:2, 3] = 1.5, -1
    (batch,) = BatchedFunction([b], [summed(term, [b])], [np.ones(4)])(5, values)
    np.testing.assert_allclose(batch, one_at_a_time(b, term.sum(), values), rtol=1e-11)


def test_a_normal_regression_costs_nothing_per_row():
    def cost(n):
        with pm.Model() as model:
            mean = pm.Normal("a") + pm.Data("X", X[:n]) @ pm.Normal("b", shape=4)
            y = pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y[:n])
        batched = BatchedModel(model)
        return batched.function([summed(batched.log_terms()[y], model.value_vars)]).cost

    assert cost(300) == cost(30)


def test_random_variables_are_drawn_given_their_parents_at_each_point():
    scale = pm.HalfNormal.dist(100)
    child = pm.Normal.dist(np.arange(3), scale, shape=(2, 3))
    scales, children = BatchedFunction([], [scale, child], [])(2000, rng=np.random.default_rng(1))
    standard = (children - np.arange(3)) / scales[:, None, None]
    assert stats.kstest(standard.ravel(), "norm").pvalue > 1e-4


def test_points_and_variables_convert_both_ways_and_leave_the_model_alone():
    with pm.Model() as model:
        upper = pm.Exponential("upper", 1)
        pm.Deterministic("both", pm.Uniform("below", 0, upper) * pm.Dirichlet("w", np.ones(3)))
        pm.Potential("potential", pt.log(pt.exp(upper)))
    graph = set(ancestors(model.potentials + model.deterministics))
    batched, points = BatchedModel(model), RNG.normal(size=(6, 4))
    batched.log_terms()
    variables = batched.variables(points)
    np.testing.assert_allclose(variables["both"].sum(axis=1), variables["below"])
    np.testing.assert_allclose(batched.points(variables), points)
    assert graph == set(ancestors(model.potentials + model.deterministics))


def test_a_huge_deterministic_is_left_out():
    with pm.Model() as model:
        pm.Deterministic("mean", pm.Normal("a") * np.ones(100_000))
    assert list(BatchedModel(model).variables(np.zeros((4000, 1)))) == ["a"]


@pytest.mark.parametrize("name", GRAPHS)
def test_each_alternative_equals_a_batch_that_repeats_it(name):
    x, y, rng = pt.dmatrix(), pt.dmatrix(), np.random.default_rng(1)
    output = GRAPHS[name](y) + GRAPHS[name](x + y) + GRAPHS[name](x)
    function = BatchedFunction([x, y], [output], [np.ones((4, 4))] * 2)
    values, alternatives = rng.normal(size=(5, 4, 4)), rng.normal(size=(3, 4, 4))
    expected = [function(5, values, np.tile(each, (5, 1, 1)))[0] for each in alternatives]
    (found,) = function.for_each(5, [values], [alternatives])
    np.testing.assert_allclose(found, np.concatenate(expected), 1e-7)
