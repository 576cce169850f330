"""Compiling loops with Numba, and running them on tensors."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba import njit
from torch import Tensor

Array = Any

# Starting Numba's pool resets the thread count of the OpenMP runtime that it shares with torch.
_threads = torch.get_num_threads()
numba.get_num_threads()
torch.set_num_threads(_threads)
# Once glibc has freed a block this large it keeps smaller ones, which else fault in on every step.
torch.empty(31 * 2**20, dtype=torch.uint8)


def kernel(loops: Callable[..., None]) -> Callable[..., None]:
    """Compile `loops` on first use, and run it on tensors with as many threads as torch has."""
    compiled = njit(cache=True, parallel=True, nogil=True, error_model="numpy")(loops)

    def run(*args: Any) -> None:
        numba.set_num_threads(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))
        compiled(*(arg.numpy() if isinstance(arg, Tensor) else arg for arg in args))

    return run


helper = njit(cache=True, error_model="numpy")
# Free to reorder sums, so that they vectorise, and to fuse multiply-adds.
loose_helper = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract"})


@helper
def share(total: int, part: Any, parts: int) -> tuple[Any, Any]:
    """The start and stop of one of equal parts of `range(total)`."""
    return total * np.int64(part) // parts, total * np.int64(part + 1) // parts
