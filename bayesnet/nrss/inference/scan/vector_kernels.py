"""The compiler options of the scan's kernels, and the vector loops that they share."""

import numpy as np

from bayesnet.array_types import Float32Array
from bayesnet.runtime.jit import compile_kernel

_FASTMATH = {"reassoc", "contract", "nsz", "nnan", "ninf", "afn", "arcp"}
# A call that is not inlined resolves to one copy of its helper in the process that compiles it, and
# to another from the cache. Under fastmath the copies round differently.
# A module that uses these options must import a kernel from here, so that its cache follows them.
compile_scan_kernel = compile_kernel(fastmath=_FASTMATH, error_model="numpy", forceinline=True)


@compile_scan_kernel
def copy_vector(source: Float32Array, out: Float32Array) -> None:
    """Fill `out` from `source`. Unlike a slice assignment, this vectorizes and compiles quickly."""
    for k in range(out.size):
        out[k] = source[k]


@compile_scan_kernel
def compute_max_and_sum(values: Float32Array) -> tuple[np.float32, np.float32]:
    """Return the maximum and the sum of non-negative `values`.

    They sort as their bits do, and integer maxima vectorize.
    """
    maximum, total = np.int32(0), np.float32(0)
    for k in range(values.size):
        maximum = max(maximum, np.float32(values[k]).view(np.int32))
        total += values[k]
    return np.int32(maximum).view(np.float32), total
