"""The Gaussian process as a ``pm.gp.Marginal``, in the caller's units and without jitter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py
from pytensor.raise_op import CheckAndRaise

from exactbayes.models.gp.sampled.covariance import Tensor, covariance, describe_pairs, floored
from exactbayes.models.gp.specification import MAX_INTEGRATED_ROWS, ProcessSpecification
from exactbayes.models.priors.scale import ScalePrior

_RELATIVE_JITTER = 1e-11  # the least with which a smooth kernel can be factored on a fine grid


def build(model: ProcessSpecification) -> pm.Model:
    """Return the PyMC model, with the ``pm.gp.Marginal`` as its attribute ``gp``."""
    coords = {"obs": np.arange(len(model.y)), "input": model.inputs.columns}
    with pm.Model(coords=coords) as pymc_model:
        x = _limited(pm.Data("x", model.x, dims=("obs", "input")))
        *values, noise_sd = (
            setting.to_pymc(name)
            if isinstance(setting, ScalePrior)
            else pt.as_tensor(np.float64(setting))
            for name, setting in model.hyperparameters.items()
        )
        if model.noise_floor:
            noise_sd = floored(noise_sd, np.float64(model.noise_floor))
        noise = pm.gp.cov.WhiteNoise(noise_sd)
        if isinstance(model.noise_sd, np.ndarray):
            noise = _RowNoise(
                noise_sd, x, _limited(pm.Data("noise_sd", model.noise_sd, dims="obs"))
            )
        mean = (
            _Mean(model, x) if callable(model.mean) else pm.gp.mean.Constant(np.float64(model.mean))
        )
        gp = _Marginal(mean_func=mean, cov_func=_Covariance(model, values))
        y = pm.Data("y_observed", model.y, dims="obs")
        gp.marginal_likelihood("y", X=x, y=y, sigma=noise, jitter=0.0, dims="obs")
    pymc_model.gp = gp
    return pymc_model


class _Marginal(pm.gp.Marginal):
    """PyMC's class, but for its default jitter of 1e-6, which swamps data in small units."""

    def conditional(
        self,
        name: str,
        Xnew: Any,
        pred_noise: bool = False,
        given: dict | None = None,
        jitter: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        Xnew = _as_rows(Xnew)
        if jitter is None:  # PyMC draws through a Cholesky factor, which a fine grid would break
            jitter = 0.0 if pred_noise else _RELATIVE_JITTER * self.cov_func.diag(Xnew).mean()
        return super().conditional(name, Xnew, pred_noise, given, jitter, **kwargs)

    def predict(self, Xnew: Any, *args: Any, jitter: float = 0.0, **kwargs: Any) -> Any:
        return super().predict(_as_rows(Xnew), *args, jitter=jitter, **kwargs)


class _Covariance(pm.gp.cov.Covariance):
    def __init__(self, model: ProcessSpecification, values: Sequence[Tensor]) -> None:
        super().__init__(input_dim=model.x.shape[1])
        self.layout, self.values = model.layout, values

    def full(self, X: Any, Xs: Any = None) -> Tensor:
        left, right = _as_rows(X), _as_rows(X if Xs is None else Xs)
        same_row = pt.eye(left.shape[0], right.shape[0]) * float(Xs is None)
        return self._between(left[:, None], right[None], same_row)

    def diag(self, X: Any) -> Tensor:
        rows = _as_rows(X)
        return self._between(rows, rows, pt.ones(rows.shape[0]))

    def _between(self, left: Tensor, right: Tensor, same_row: Tensor) -> Tensor:
        pairs = describe_pairs(self.layout, left, right, pt) | {"same row": same_row}
        return covariance(self.layout, self.values, pairs) + pt.zeros_like(same_row)


class _RowNoise(pm.gp.cov.WhiteNoise):
    """Each observed row's own noise; other rows have the noise `sigma`."""

    def __init__(self, sigma: Tensor, x: Tensor, by_row: Tensor) -> None:
        super().__init__(sigma)
        self.x, self.by_row = x, by_row

    def diag(self, X: Any) -> Tensor:
        return pt.sqr(self.by_row) if X is self.x else super().diag(X)


class _Mean(pm.gp.mean.Mean):
    """A NumPy function as the mean. Its values at the observed rows are data, which compiles."""

    def __init__(self, model: ProcessSpecification, x: Tensor) -> None:
        self.model, self.x = model, x
        self.at_x = pm.Data("prior_mean", np.array(model.mean_at(model.x)), dims="obs")

    def __call__(self, X: Any) -> Tensor:
        if X is self.x:
            return self.at_x
        if isinstance(X, pt.TensorConstant):
            return pt.as_tensor(np.array(self.model.mean_at(X.data)))
        function = wrap_py([X.type], [pt.dvector])(lambda rows: np.array(self.model.mean_at(rows)))
        return function(X)


def _limited(data: Tensor) -> Tensor:
    """Let a long series label the draws of its O(n) form, but refuse to evaluate it."""
    if len(data.get_value(borrow=True)) <= MAX_INTEGRATED_ROWS:
        return data
    refusal = (
        f"to_pymc() has a dense covariance matrix, for which the limit is {MAX_INTEGRATED_ROWS:,} "
        "rows: use exact(), or give the model itself to sample, evidence or validate"
    )
    return CheckAndRaise(ValueError, refusal)(data, data.shape[0] <= MAX_INTEGRATED_ROWS)


def _as_rows(inputs: Any) -> Tensor:
    """Return an (m, n_inputs) tensor; a vector is one input."""
    rows = inputs if isinstance(inputs, pt.TensorVariable) else np.asarray(inputs, float)
    return pt.as_tensor(rows[:, None] if rows.ndim == 1 else rows)
