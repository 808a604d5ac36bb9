"""`xp` for Numba. Results are float32, as on a GPU; Numba alone would widen them at every literal."""

import numba
import numpy as np
from numba import float32

from yolov3.formula.xp import Value

jit = numba.njit(error_model="numpy")

abs = jit(lambda x: np.abs(float32(x)))
divide = jit(lambda a, b: float32(a) / float32(b))
exp = jit(lambda x: np.exp(float32(x)))
log = jit(lambda x: np.log(float32(x)))
maximum = jit(lambda a, b: float32(a) if float32(a) > float32(b) else float32(b))
minimum = jit(lambda a, b: float32(a) if float32(a) < float32(b) else float32(b))
power = jit(lambda x, p: float32(x) if p == 1 else float32(x) ** float32(p))
sqrt = jit(lambda x: np.sqrt(float32(x)))
where = jit(lambda condition, a, b: float32(a) if condition else float32(b))


@jit
def sigmoid(x: Value) -> Value:
    return float32(1) / (float32(1) + np.exp(-float32(x)))
