"""Plant a slip in each statistical function of the models, and count those that `validate` catches.

A slip makes one intermediate number 30% too large. The functions are those that do floating-point
arithmetic while a few small models are built, solved and sampled. Whether a slip has moved an
answer is decided here, by comparing each side with itself as it was. What both sides share can
only be data and printed settings, so a slip there has to show in the data or in ``describe()``.

``python -m benchmarks.planted_slips linear gp`` runs some families and only prints.
"""

import ast
import contextlib
import gc
import importlib
import multiprocessing
import os
import pkgutil
import signal
import sys
import tempfile
import time
import types
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
import pandas as pd
import pytensor.tensor as pt
from numba.extending import intrinsic, overload
from scipy import special, stats

from benchmarks.harness import ROOT, caches_in, markdown, publish
from exactbayes import models as m
from exactbayes.inference import Validation, validate
from exactbayes.inference.built_model import BuiltModel
from exactbayes.inference.checks.same_density import check_exact, log_joint
from exactbayes.inference.checks.sampler_runs import SamplerRuns, attempt
from exactbayes.inference.checks.validation import hold_against
from exactbayes.inference.graph.function import BatchedFunction
from exactbayes.inference.graph.model import BatchedModel, split
from exactbayes.models.core.protocol import HasHypotheses, SamplingForm
from exactbayes.models.core.types import Draws

CARS = pd.read_csv(ROOT / "notebooks/data/mtcars.csv")[::2]  # few rows, so that priors matter
LINE = "mpg ~ wt + qsec"
MODELS: dict[str, list[Callable[[], Any]]] = {
    "linear": [
        lambda: m.LinearRegression.from_formula(LINE, CARS),
        lambda: m.LinearRegression.from_formula(LINE, CARS, m.JZSPrior(0.35)),
        lambda: m.LinearRegression.from_formula(
            LINE, CARS, m.NormalInverseGamma([20, -2, 0.5], [9, 0.5, 0.1], 2, 9)
        ),
    ],
    "selection": [lambda: m.SpikeSlabRegression.from_formula("mpg ~ wt + qsec + drat", CARS)],
    "mixed": [lambda: m.LinearRegression.from_formula("mpg ~ wt + (1 | cyl)", CARS)],
    "anova": [lambda: m.Anova.from_formula("qsec ~ C(am) + wt", CARS)],
    "logistic": [lambda: m.LogisticRegression.from_formula("am ~ wt", CARS)],
    "counts": [
        lambda: m.PoissonRegression.from_formula("carb ~ wt", CARS),
        lambda: m.NegativeBinomialRegression.from_formula("hp ~ wt", CARS),
    ],
    "grouped-glm": [lambda: m.PoissonRegression.from_formula("carb ~ 1 + (1 | cyl)", CARS)],
    "glm-selection": [
        lambda: m.SpikeSlabRegression.from_formula("am ~ wt + qsec", CARS, family="logistic")
    ],
    "multivariate": [lambda: m.MultivariateNormal(CARS[["mpg", "qsec"]])],
    "gp": [lambda: m.GaussianProcess(CARS.wt, CARS.mpg)],
    "point-null": [
        lambda: m.TTest(CARS.qsec, null=17.2),
        lambda: m.TTest(CARS.mpg[CARS.am == 0], CARS.mpg[CARS.am == 1]),
        lambda: m.ProportionTest(14, 20),
        lambda: m.CorrelationTest(CARS.mpg, CARS.qsec, given=CARS.drat),
        lambda: m.NormalMeanTest(CARS.qsec - 17.2, noise_sd=2, slab_sd=1),
    ],
    "tables": [
        lambda: m.ContingencyTest([[3, 8], [4, 3], [9, 2]], "none", 2),
        lambda: m.ContingencyTest([[4, 1], [2, 6]], "both", 2),
        lambda: m.TwoProportionTest(2, 9, 6, 11, alternative="greater"),
    ],
}
FACTOR, PER_FUNCTION = 1.3, 3
# An answer has moved when a probability or a log evidence has, by these: about 1.5 times what the
# power line of a default run promises.
PROBABILITY, NATS = 0.06, 0.06
LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
DRAWS = 5000  # so that the noise in a probability is a sixth of what counts as a move
SECONDS = 10  # of CPU, ten times the usual: a search that has lost its way may never end
OUTCOMES = {
    "harmless": "no move",
    "error": "error or no end",
    "stated": "in the data or printed prior",
    "disagrees": "disagrees",
    "inconclusive": "inconclusive",
    "agrees": "missed",
}
LIBRARIES = {"np", "pt", "special", "linalg", "math", "stats"}


class Site(NamedTuple):
    """An arithmetic expression in a function."""

    module: str
    function: str
    line: int
    text: str

    @property
    def side(self) -> str:
        parts = set(self.module.split("."))
        exact = parts & {"exact", "classical", "numerics"} and "core" not in parts
        return "PyMC" if "sampled" in parts else "exact" if exact else "shared"


_FLAGS = np.zeros((2, 100_000), bool)  # in memory that compiled code can read and write
_PLANTED, _REACHED = _FLAGS


def probe(index: int, value: Any) -> Any:
    """Note that a site has given a real number, and enlarge that if the slip is planted there."""
    is_number = isinstance(value, float | np.ndarray | pt.TensorVariable)
    if not (is_number and np.dtype(getattr(value, "dtype", float)).kind == "f"):
        return value
    _REACHED[index] = True
    return value * FACTOR if _PLANTED[index] else value


@overload(probe)
def _compiled_probe(index, value):
    """Probe the scalars alone: arrays in the compiled loops are only storage."""
    address, shape = _FLAGS.ctypes.data, _FLAGS.shape

    def of_scalar(index, value):
        flags = numba.carray(_pointer(address), shape, np.bool_)
        flags[1, index] = True
        return value * FACTOR if flags[0, index] else value

    return of_scalar if isinstance(value, numba.types.Float) else lambda index, value: value


@intrinsic
def _pointer(_, address):
    def generate(context, builder, signature, arguments):
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return numba.types.voidptr(address), generate


class Probes(ast.NodeTransformer):
    """Passes every arithmetic expression in the package's functions through `probe`."""

    def __init__(self) -> None:
        self.sites: list[Site] = []
        self._module, self._scope = "", list[str]()
        self._caches: list[Any] = []

    def reached(self) -> dict[Site, None]:
        return dict.fromkeys(self.sites[index] for index in np.flatnonzero(_REACHED))

    def install(self) -> None:
        """Swap the code of every function, before numba has compiled any."""
        fresh = {}
        for found in pkgutil.walk_packages(m.__path__, f"{m.__name__}."):
            module = importlib.import_module(found.name)
            source = Path(module.__file__).read_text("utf-8")
            self._module, vars(module)["_probe"] = found.name, probe
            tree = ast.fix_missing_locations(self.visit(ast.parse(source)))
            fresh |= {place(c): c for c in codes(compile(tree, module.__file__, "exec"))}
        for each in gc.get_objects():
            if type(each) is types.FunctionType and each.__name__ != "<lambda>":
                each.__code__ = fresh.get(place(each.__code__), each.__code__)
            elif type(each) is type(cache(len)) and each.__module__.startswith(m.__name__):
                self._caches.append(each)

    @contextlib.contextmanager
    def plant(self, site: Site | None) -> Iterator[None]:
        _REACHED[:], _PLANTED[: len(self.sites)] = False, [each is site for each in self.sites]
        for each in self._caches:
            each.cache_clear()
        signal.setitimer(signal.ITIMER_PROF, SECONDS if site else 0)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            _PLANTED[:] = False

    def visit(self, node: Any) -> Any:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            self._scope.append(node.name)
            node.body = [self.visit(each) for each in node.body]
            self._scope.pop()
            return node
        if isinstance(node, ast.arg | ast.JoinedStr | ast.Compare | ast.Raise):
            return node  # messages and thresholds are not part of an answer
        text = ast.unparse(node) if isinstance(node, ast.BinOp | ast.Call) else ""
        node = self.generic_visit(node)
        if isinstance(node, ast.BinOp) or text.partition(".")[0] in LIBRARIES:
            self.sites.append(Site(self._module, ".".join(self._scope), node.lineno, text))
            arguments = [ast.Constant(len(self.sites) - 1), node]
            return ast.copy_location(ast.Call(ast.Name("_probe", ast.Load()), arguments, []), node)
        return node


def codes(code: types.CodeType) -> Iterator[types.CodeType]:
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from (each, *codes(each))


def place(code: types.CodeType) -> tuple[str, str, int]:
    return code.co_filename, code.co_qualname, code.co_firstlineno


class Answer(NamedTuple):
    """What one side says, as probabilities and as log densities."""

    probabilities: np.ndarray
    logs: np.ndarray

    def differs(self, other: "Answer") -> bool:
        return not all(
            a.shape == b.shape and np.allclose(a, b, rtol=0, atol=limit, equal_nan=True)
            for a, b, limit in zip(self, other, (PROBABILITY, NATS), strict=True)
        )


class Case:
    """One model: its answers without a slip, and the sites that each side reaches."""

    def __init__(self, build: Callable[[], Any], probes: Probes) -> None:
        self.build, self.exact = build, build().exact()
        self.quantiles = {n: each.ppf(LEVELS) for n, each in self.exact.marginals.items()}
        self.runs, self.stated = start_runs(build()), stated(build())
        self.runs.run_nuts(list(self.quantiles), None)
        if not self.exact.arbitrary_constant:
            self.runs.run_smc()
        self.runs.run_hypotheses()
        if (verdict := self.judge_exact_side(build())).verdict != "agrees":
            raise RuntimeError(f"without a slip:\n{build().describe()}\n{verdict}")
        columns = columns_of(self.exact.joint_draws(DRAWS, np.random.default_rng(1)))
        self.cuts = {name: np.quantile(x, LEVELS, axis=0) for name, x in columns.items()}
        with probes.plant(None):
            self.exact_answer, self.exact_sites = self.exact_side(build()), probes.reached()
        with probes.plant(None):
            self.pymc_answer, self.pymc_sites = self.pymc_side(build()), probes.reached()

    def exact_side(self, model: Any) -> Answer:
        exact = model.exact()
        draws = exact.joint_draws(DRAWS, np.random.default_rng(1))
        found = [self.shares(draws, np.full(DRAWS, 1 / DRAWS))]
        for name, quantiles in self.quantiles.items():
            new, old = exact.marginals[name], self.exact.marginals[name]
            moments = np.array([new.mean(), new.std()]) / old.std()
            # A tenth of an sd in a mean moves a normal's probabilities by 0.04.
            found += [new.cdf(quantiles), old.cdf(new.ppf(LEVELS)), 0.4 * moments]
        logs = np.array([exact.log_evidence, getattr(exact, "log_bf10", 0.0)])
        return Answer(np.concatenate(found), logs)

    def pymc_side(self, model: Any) -> Answer:
        form = model.sampling_form()
        logs, found = [log_joint(model.to_pymc(), self.runs.posterior_points)], []
        for each in filter(None, [form, form.for_smc]):
            log_evidence, weights, draws = importance_sample(each)
            logs.append([log_evidence])
            found.append(self.shares(draws, weights))
        return Answer(np.concatenate(found), np.concatenate(logs))

    def shares(self, draws: Draws, weights: np.ndarray) -> np.ndarray:
        """Return the mass below fixed quantiles, and below the medians of each pair."""
        columns = columns_of(draws)
        below = [columns[n][:, None] <= cuts for n, cuts in self.cuts.items() if n in columns]
        if not below:
            return np.empty(0)
        below = np.concatenate(below, axis=-1).astype(float)
        halves = below[:, len(LEVELS) // 2]
        return np.r_[np.tensordot(weights, below, 1).flat, ((halves.T * weights) @ halves).flat]

    def judge_exact_side(self, model: Any) -> Validation:
        """Do as `validate` does, with the samplers' output that the slip cannot have changed."""
        exact, rng, runs = model.exact(), np.random.default_rng(1), self.runs
        found = attempt("", partial(check_exact, runs.textbook, exact, runs.posterior_points, rng))
        if found.rows and (quick := Validation.judge(**found._asdict())).verdict == "disagrees":
            return quick
        return Validation.judge(**hold_against(exact, runs, None, rng)._asdict())

    def outcome(self, site: Site) -> str:
        model, on_pymc_side = self.build(), site in self.pymc_sites and site.side != "exact"
        if site.side == "shared" and stated(model) != self.stated:
            return "stated"
        if on_pymc_side and start_runs(model).refuted:  # where `validate` would stop
            return "disagrees"
        moved = site in self.exact_sites and self.exact_side(model).differs(self.exact_answer)
        if not (moved or (on_pymc_side and self.pymc_side(model).differs(self.pymc_answer))):
            return "harmless"
        signal.setitimer(signal.ITIMER_PROF, 0)  # `validate` may have to compile
        return (validate(model, seed=1) if on_pymc_side else self.judge_exact_side(model)).verdict


def start_runs(model: Any) -> SamplerRuns:
    rng, is_test = np.random.default_rng(1), isinstance(model, HasHypotheses)
    return SamplerRuns(BuiltModel(model), rng, nuts=True, smc=True, test=is_test)


def stated(model: Any) -> list:
    """Return what a user can read of a model: its description, its data and its design."""
    design = [model.design.matrix] if hasattr(model, "design") else []
    return [
        model.describe(),
        *(np.asarray(x).tolist() for x in [*model.observed.values(), *design]),
    ]


def columns_of(draws: Draws) -> Draws:
    return {name: np.reshape(x, (len(x), -1)).astype(float) for name, x in draws.items()}


def importance_sample(form: SamplingForm) -> tuple[float, np.ndarray, Draws]:
    """Return a form's log evidence, with weights and completed draws, without our samplers.

    Discrete variables come from their prior, and the others from a Student t that adapts.
    """
    rng, batched = np.random.default_rng(1), BatchedModel(form.model)
    terms = [x.sum() for rv, x in batched.log_densities if rv not in batched.discrete]
    density, prior = batched.function(terms), BatchedFunction([], batched.discrete, [])
    dim = max(batched.dim, 1)
    mean, cov = np.zeros(dim), 4 * np.eye(dim)
    for size in (DRAWS // 10,) * 3 + (DRAWS,):
        proposal = stats.multivariate_t(mean, cov, df=4)
        points, discrete = proposal.rvs(size, rng).reshape(size, dim), prior(size, rng=rng)
        logs = sum(density.checked(size, *split(points, batched.shapes), *discrete))
        logs = np.nan_to_num(logs - proposal.logpdf(points) * bool(batched.dim), nan=-np.inf)
        weights = special.softmax(logs)
        mean = weights @ points
        cov = ((points - mean).T * weights) @ (points - mean) + cov * (weights @ weights)
    # Far points have no weight, and may overflow when they are completed.
    kept = weights > 1e-6 / DRAWS
    values = batched.variables(points[kept, : batched.dim], [x[kept] for x in discrete])
    log_evidence = special.logsumexp(logs) - np.log(DRAWS)
    return log_evidence, weights[kept], form.conditional_draws(values, rng).draws


def slips(builds: list[Callable[[], Any]], probes: Probes, done: set) -> Iterator[tuple[Site, str]]:
    """Yield slips at random sites of each function, in the first model that reaches it."""
    rng = np.random.default_rng(1)
    for build in builds:
        case, by_function = Case(build, probes), dict[tuple[str, str], list[Site]]()
        for site in case.exact_sites | case.pymc_sites:
            by_function.setdefault(site[:2], []).append(site)
        for function in sorted(by_function.keys() - done):
            done.add(function)
            sites = by_function[function]
            for site in (sites[k] for k in rng.permutation(len(sites))[:PER_FUNCTION]):
                try:
                    with probes.plant(site):
                        outcome = case.outcome(site)
                except Exception:  # a slip may break anything, and then no answer is given
                    outcome = "error"
                yield site, outcome


def out_of_time(*_: object) -> None:
    raise TimeoutError


def main(families: list[str]) -> None:
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGPROF, out_of_time)
    probes, table, misses, done = Probes(), [], [], set()
    probes.install()
    for family in families or MODELS:
        counts = {side: Counter[str]() for side in ("exact", "PyMC", "shared")}
        for site, outcome in slips(MODELS[family], probes, done):
            counts[site.side][outcome] += 1
            if outcome in ("agrees", "inconclusive"):
                where = f"`{site.module.partition('models.')[2]}.{site.function}`"
                misses.append([family, site.side, where, f"`{site.text[:50]}`", outcome])
                print(*misses[-1], site.line, flush=True)
        for side, n in counts.items():
            if not n:
                continue
            table.append([family, side, n.total(), *(n[each] for each in OUTCOMES)])
            print(*table[-1], f"({time.process_time():.0f} CPU s)", flush=True)
    text = markdown(["family", "side", "slips", *OUTCOMES.values()], table)
    if misses:
        text += "\n\n" + markdown(["family", "side", "function", "slip in", "verdict"], misses)
    print(text)
    if not families:
        publish("methods/validation.md", "slips", text, "python -m benchmarks.planted_slips")


if __name__ == "__main__":
    # Compiled probes hold this run's addresses, so they must stay out of the usual caches.
    with tempfile.TemporaryDirectory() as folder:
        os.environ |= caches_in(folder)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(main, sys.argv[1:]).result()
