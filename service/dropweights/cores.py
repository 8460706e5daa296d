"""How many threads to use."""

from functools import cache

import joblib


@cache
def available_cores() -> int:
    """The cores that this process may use. ONNX Runtime itself would count the whole host's."""
    return int(joblib.cpu_count())
