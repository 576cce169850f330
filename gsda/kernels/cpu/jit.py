"""Compiling loops with Numba, and running them on tensors."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gsda.settings.fingerprint import digest

Array = Any

# Starting Numba's pool resets the thread count of the OpenMP runtime that it shares with torch.
_threads = torch.get_num_threads()
numba.get_num_threads()
torch.set_num_threads(_threads)
# Once glibc has freed a block this large it keeps smaller ones, which else fault in on every step.
torch.empty(31 * 2**20, dtype=torch.uint8)

# Numba notices an edit only in a function's own file, not in those of the helpers compiled into it.
_HERE = Path(__file__).parent
_VERSION = digest(*(path.read_bytes() for path in sorted(_HERE.glob("*.py"))))


def _compiled(function: Callable[..., Any], *, parallel: bool = False, **options: Any) -> Any:
    usual, kind = numba.config.CACHE_DIR, "parallel" if parallel else "serial"
    numba.config.CACHE_DIR = str(Path(usual or _HERE / "__pycache__", _VERSION, kind))
    options |= {"cache": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(function, parallel=parallel, **options)
    finally:
        numba.config.CACHE_DIR = usual


def _as_arrays(given: Any) -> Any:
    if isinstance(given, tuple):
        return tuple(map(_as_arrays, given))
    return given.numpy() if isinstance(given, Tensor) else given


def kernel(loops: Callable[..., None]) -> Callable[..., None]:
    """Compile `loops` on first use, and run it on tensors with as many threads as torch has."""
    serial = _compiled(loops, nogil=True)  # compiles in half the time
    parallel = _compiled(loops, nogil=True, parallel=True)

    def run(*args: Any) -> None:
        threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
        if threads > 1:
            numba.set_num_threads(threads)
        (parallel if threads > 1 else serial)(*_as_arrays(args))

    return run


# For compiled code alone to call. Inlined, since a call would count references to its arrays.
helper = partial(_compiled, forceinline=True, no_cpython_wrapper=True)
# Free to reorder sums, so that they vectorise, and to fuse multiply-adds.
loose_helper = partial(helper, fastmath={"reassoc", "contract"})


def parts_each(clouds: int) -> int:
    """Into how many tasks to cut each cloud, so that every thread has one."""
    return -(-torch.get_num_threads() // clouds)


@helper
def share(total: int, part: Any, parts: int) -> tuple[Any, Any]:
    """The start and stop of one of equal parts of `range(total)`."""
    return total * np.int64(part) // parts, total * np.int64(part + 1) // parts
