"""Every undocumented name of a dependency that the inference layer relies on.

``internals.NAME`` looks a name up when it is first used. So a release that drops one breaks no
import, and whatever needs the name raises `UnsupportedRelease`: it never goes on without it.
PyTensor's operations and nutpie's model are too many to list, and pyproject.toml caps those two.
"""

from importlib import import_module
from typing import Any

# tests/evidence/test_private_names.py hides each of these in turn.
_NAMES_BY_MODULE = {
    "numba.core.codegen": "JITCodeLibrary",
    "nutpie.compile_pymc": "CompiledPyMCModel address_as_void_pointer",
    "pymc.backends.arviz": "coords_and_dims_for_inferencedata find_constants find_observations",
    "pymc.dims.distributions.censored": "DimCensoredRV",
    "pymc.dims.distributions.core": "DimSymbolicRandomVariable",
    "pymc.distributions.continuous": "circ_cont_transform pos_cont_transform unit_cont_transform",
    "pymc.distributions.custom": "CustomDistRV CustomSymbolicDistRV",
    "pymc.distributions.distribution": "PartialObservedRV",
    "pymc.distributions.mixture": "_HurdleRV",
    "pymc.distributions.transforms": "_default_transform",
    "pymc.initial_point": "make_initial_point_expression",
    "pymc.logprob.basic": "transformed_conditional_logp",
    "pymc.logprob.transforms": "IntervalTransform",
    "pymc.logprob.utils": (
        "ParameterValueError local_check_parameter_to_ninf_switch replace_rvs_by_values"
    ),
    "pymc.pytensorf": "find_rng_nodes replace_rng_nodes reseed_rngs rewrite_pregrad rvs_in_graph",
    "pytensor.link.numba.cache": "compile_numba_function_src",
    "pytensor.link.numba.dispatch.basic": "numba_funcify_and_cache_key",
    "xarray.core.indexing": "IndexingSupport LazilyIndexedArray explicit_indexing_adapter",
}
HOMES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


class UnsupportedRelease(ImportError):
    """An installed dependency lacks a name that exactbayes needs."""


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(name)
    try:
        return getattr(import_module(HOMES[name]), name)
    except (ImportError, AttributeError) as error:
        package = HOMES[name].partition(".")[0]
        raise UnsupportedRelease(
            f"this release of {package} has no {HOMES[name]}.{name}, which exactbayes needs: "
            f"upgrade exactbayes, or install an earlier {package}"
        ) from error


def is_hurdle(op: object) -> bool:
    """Say whether an operation is one of PyMC's hurdle distributions."""
    return isinstance(op, __getattr__("_HurdleRV"))


def default_transform(op: object, rv: object) -> Any:
    """Return the transform that PyMC gives a random variable, or None."""
    return __getattr__("_default_transform")(op, rv)


def default_transform_rule(op: object) -> Any:
    """Return the function by which PyMC chooses the transform of a kind of distribution."""
    return __getattr__("_default_transform").dispatch(type(op))


def is_same_transform(first: Any, second: Any) -> bool:
    """Say whether two transforms are known to have the same range; False in any doubt."""
    if type(first) is not type(second) or not isinstance(first, __getattr__("IntervalTransform")):
        return type(first) is type(second)
    # Intervals differ in the function that gives their bounds, which is a new closure each time.
    codes = [getattr(getattr(each, "args_fn", None), "__code__", None) for each in (first, second)]
    return codes[0] is not None and codes[0] == codes[1]


def is_in_memory(variable: Any) -> bool:
    """Say whether an xarray variable holds its values; True in any doubt, which loses no data."""
    return getattr(variable, "_in_memory", True)


def nutpie_model(name: str, n_dim: int, **fields: Any) -> Any:
    """Return a model for nutpie whose trace holds one vector, `name`, of `n_dim` entries."""
    return __getattr__("CompiledPyMCModel")(
        shared_var_keys={},
        n_expanded=n_dim,
        shape_info=([name], [slice(0, n_dim)], [(n_dim,)]),
        logp_func=None,
        expand_func=None,
        dims={},
        _n_dim=n_dim,
        _shapes={name: (n_dim,)},
        _coords={},
        **fields,
    )
