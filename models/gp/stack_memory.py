"""Scratch arrays for compiled loops, which LLVM can keep in registers."""

from typing import Any

from numba import types
from numba.extending import intrinsic

type States = tuple[int, ...]  # an entry for each state: numba knows its length, and unrolls loops


@intrinsic
def stack_memory(_: Any, states: Any) -> Any:
    """Reserve zeros on the stack for a square matrix, or three rows, as wide as `states`."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        size = len(states) * max(3, len(states))
        doubles = context.get_value_type(types.UniTuple(types.float64, size))
        with builder.goto_entry_block():
            block = builder.alloca(doubles)
        builder.store(doubles(None), block)
        return builder.bitcast(block, doubles.element.as_pointer())

    return types.CPointer(types.float64)(states), generate
