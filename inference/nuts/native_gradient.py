"""Compile a PyMC model's log density and gradient into the C function that nutpie calls.

``nutpie.compile_pymc_model`` spends seconds on wrappers that it cannot cache, at every call. The
wrapper here finds the shapes and addresses of all its arrays in a table at run time, so that one
compiled function, cached in memory and on disk, serves a model with any data.
"""

import ctypes
import hashlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numba
import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numba.core.compiler import Compiler
from numpy.typing import NDArray
from pytensor import config
from pytensor.compile import SharedVariable
from pytensor.graph import clone_replace, rewrite_graph
from pytensor.graph.basic import equal_computations
from pytensor.graph.traversal import graph_inputs

from exactbayes.inference.collector import collector_paused
from exactbayes.inference.graph import internals
from exactbayes.inference.graph.rewrites import widened
from exactbayes.models.core.types import Array

POINT = "point"  # the one variable in nutpie's trace: all unconstrained values in a row

# nutpie's C interface: the dimension, the point, the two results, and the user's data.
_LOGP_SIGNATURE = "int64(uint64, intp, CPointer(float64), CPointer(float64), CPointer(intp))"
# nutpie reads a positive return code as "reject this point" and a negative one as a fatal error.
_LOGP_SOURCE = """
def log_density(n_dim, point, gradient_out, value_out, table):
    {views}
    try:
        value, gradient = graph(*arguments)
    except Exception:
        return 1
    value_out[0] = value.item()
    for i in range(gradient.size):
        gradient_out[i] = gradient[i]
        if not np.isfinite(gradient[i]):
            return 3
    return 0 if np.isfinite(value_out[0]) else 4
"""


class _OwnCopies(Compiler):
    """numba's usual compiler, whose code calls its own copies of the functions linked into it.

    Otherwise a call goes to whichever copy the process loaded first. After compiling that is one
    whose sums have another order, so a seed would give other draws than it does from the cache.
    numba has no option for this, and no hook between linking and optimising.
    """

    def define_pipelines(self) -> list:
        library = internals.JITCodeLibrary(self.state.targetctx.codegen(), "log_density")
        if not {"_final_module", "_optimize_final_module"} <= {*dir(library)}:
            raise internals.UnsupportedRelease("this release of numba links its code another way")
        optimise = library._optimize_final_module

        def hide_then_optimise() -> None:
            for function in library._final_module.functions:
                if function.linkage.name == "linkonce_odr":
                    # An "internal" copy keeps its name, so code loaded later would call it and
                    # crash: the optimiser is free to change the arguments of both kinds.
                    function.linkage = "private"
            optimise()

        library._optimize_final_module = hide_then_optimise
        library.enable_object_caching()
        self.state.library = library
        return super().define_pipelines()


class _Cached(NamedTuple):
    logp: pt.TensorVariable
    inputs: list[pt.TensorVariable]
    n_free: int  # the inputs that are in the point; the others are data
    function: Any


_recent: deque[_Cached] = deque(maxlen=32)  # so that a loop over data sets rewrites no graph again


def nutpie_model(
    model: pm.Model, shapes: Sequence[tuple[int, ...]], start: Callable[[int], Array]
) -> Any:
    """Return `model` as nutpie samples it.

    Parameters
    ----------
    shapes
        The shape of each of ``model.value_vars``.
    start
        Maps a seed to a starting point, (n_dim,).
    """
    function, data = _function_and_data(model, len(shapes))
    n_dim = sum(int(np.prod(shape)) for shape in shapes)
    return internals.nutpie_model(
        POINT,
        n_dim,
        compiled_logp_func=function,
        compiled_expand_func=_copy_point,
        initial_point_func=start,
        shared_data=data,  # keeps alive the arrays whose addresses are in the table
        user_data=_table(shapes, data),
    )


def log_density_of(model: pm.Model, values: Sequence[Array]) -> Callable[[], float]:
    """Return the log density at whatever `values`, those of ``model.value_vars``, hold by then.

    They are contiguous arrays of doubles, to be changed in place. A failure gives minus infinity.
    """
    function, data = _function_and_data(model, n_free=0)
    arrays = {f"value {i}": value for i, value in enumerate(values)} | data
    table, result = _table((), arrays), ctypes.c_double()
    rows = table.ctypes.data_as(ctypes.POINTER(ctypes.c_ssize_t))
    call = partial(function.ctypes, 0, 0, None, ctypes.byref(result), rows)
    # The default keeps alive the arrays whose addresses are in the table.
    return lambda _=arrays: -np.inf if call() else result.value  # type: ignore[misc]


def _function_and_data(model: pm.Model, n_free: int) -> tuple[Any, dict[str, NDArray]]:
    """Compile with the first `n_free` value variables in the point; also copy the model's data."""
    logp = model.logp()
    shared = [var for var in graph_inputs([logp]) if isinstance(var, SharedVariable)]
    data = {str(i): np.array(var.get_value(borrow=True), order="C") for i, var in enumerate(shared)}
    # nutpie's point is in double precision, whatever the model's own variables are.
    inputs = [var.type.clone(dtype="float64")() for var in model.value_vars]
    inputs += [var.type() for var in shared]
    pairs = zip([*model.value_vars, *shared], inputs, strict=True)
    logp = clone_replace(logp, {var: each.astype(var.dtype) for var, each in pairs})
    return _compile(logp, inputs, n_free), data


def _table(shapes: Sequence[tuple[int, ...]], data: Mapping[str, NDArray]) -> NDArray[np.intp]:
    """List each input's place, then its shape: bytes into the point, or the data's address."""
    table, offset = [], 0
    for shape in shapes:
        table += [offset, *shape]
        offset += np.dtype(np.float64).itemsize * int(np.prod(shape))
    for array in data.values():
        table += [array.ctypes.data, *array.shape]
    return np.array(table, dtype=np.intp)


@collector_paused()
def _compile(logp: pt.TensorVariable, inputs: list[pt.TensorVariable], n_free: int) -> Any:
    for known in _recent:
        same_types = [var.type for var in known.inputs] == [var.type for var in inputs]
        same_inputs = same_types and known.n_free == n_free
        if same_inputs and equal_computations([known.logp], [logp], known.inputs, inputs):
            return known.function
    stable = rewrite_graph(widened([logp])[0], include=("canonicalize", "stabilize"), clone=True)
    parts = [
        pt.as_tensor(g, allow_xtensor_conversion=True) for g in pt.grad(stable, inputs[:n_free])
    ]
    gradient = pt.concatenate([part.ravel() for part in parts]) if parts else pt.zeros(0)
    rewritten = pm.compile(inputs, [stable, gradient], mode="NUMBA", on_unused_input="ignore")
    # PyTensor's own cached wrapper would have the whole graph optimised and assembled once more.
    graph, graph_key = internals.numba_funcify_and_cache_key(rewritten.maker.fgraph)
    source = _LOGP_SOURCE.format(views=_views(inputs, n_free))
    # The cached code imports this module by name, so a release that moves it needs new keys.
    identity = f"{graph_key}{source}{_OwnCopies}{config.numba__fastmath}"
    key = graph_key and hashlib.sha256(identity.encode()).hexdigest()
    scope = globals() | {
        "graph": graph,
        "carray": numba.carray,
        "at": internals.address_as_void_pointer,
    }
    wrapper = internals.compile_numba_function_src(source, "log_density", scope, cache_key=key)
    function = numba.cfunc(_LOGP_SIGNATURE, cache=key is not None, pipeline_class=_OwnCopies)(
        wrapper
    )
    _recent.append(_Cached(logp, inputs, n_free, function))
    return function


def _views(inputs: list[pt.TensorVariable], n_free: int) -> str:
    """Write the source that views each input where the table says it is.

    The tuple grows one input at a time, because numba cannot read a call with over 30 arguments.
    """
    lines, row = ["first0 = ()"], 0
    for position, var in enumerate(inputs):
        address = f"point + table[{row}]" if position < n_free else f"table[{row}]"
        shape = "".join(f"table[{row + 1 + axis}], " for axis in range(var.ndim))
        view = f"carray(at({address}), ({shape}), np.{np.dtype(var.dtype).type.__name__})"
        lines.append(f"first{position + 1} = first{position} + ({view},)")
        row += 1 + var.ndim
    return "; ".join([*lines, f"arguments = first{len(inputs)}"])


@numba.cfunc("int64(intp, intp, CPointer(float64), CPointer(float64), voidptr)", cache=True)
def _copy_point(n_dim: int, n_expanded: int, point: Any, out: Any, table: Any) -> int:
    for i in range(n_dim):
        out[i] = point[i]
    return 0
