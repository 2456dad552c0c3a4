"""Short names for NumPy's types, whose parameters say nothing here."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]

Scalar: TypeAlias = np.generic | float
