"""From NumPy's values to those of strict JSON."""

import math
import os
from collections.abc import Mapping
from typing import Any

import numpy as np


def strict(value: Any) -> Any:
    """`value` in the types of strict JSON, with None for every number that is not finite."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else strict(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
