"""PyTorch tensor support that never imports PyTorch: a caller with a tensor already has."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray


def is_tensor(value: Any) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def convert_to_numpy(tensor: Any) -> NDArray[Any]:
    """Return the values of `tensor` in host memory, detached from its gradient.

    Floats narrower than 32 bits become float32, because NumPy lacks bfloat16 and 8-bit floats.
    """
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return np.asarray((tensor.float() if is_narrow else tensor).numpy(force=True))
