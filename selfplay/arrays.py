"""Array type aliases, and JIT compilation for loops that NumPy cannot vectorize."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Bools = NDArray[np.bool_]

F = TypeVar("F", bound=Callable[..., object])


def jit_compile(function: F) -> F:
    """Compile `function` with Numba on its first call. It must not allocate arrays."""
    fastmath_flags = {"reassoc", "contract", "nsz", "nnan"}
    # Disable the Numba runtime: its reference counting dominates short calls.
    runtime_options: dict[str, Any] = {"_nrt": False}
    jit = numba.njit(
        cache=True, nogil=True, fastmath=fastmath_flags, error_model="numpy", **runtime_options
    )
    return cast(F, jit(function))


def compute_softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights
