"""Aliases for the array dtypes that cross module boundaries."""

import numpy as np
from numpy.typing import NDArray

type Float64Array = NDArray[np.float64]
type Float32Array = NDArray[np.float32]
type IndexArray = NDArray[np.intp]
type BoolArray = NDArray[np.bool_]
