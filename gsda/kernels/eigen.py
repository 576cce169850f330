"""Eigenvectors of graph Laplacians, and projection on the lowest ones without forming them."""

import ctypes
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda import kernels
from gsda.runtime.batches import reduced_precision
from gsda.runtime.progress import log

GROUP = 1e-4  # eigenvalues this close count as one repeated eigenvalue
# Too few to split a GROUP, which takes 55 on the sparsest graphs and 65 on the usual ones.
_PURIFICATIONS = 50


def eigh(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Ascending eigenvalues (B, N) and their vectors as columns (B, N, N)."""
    try:
        return torch.linalg.eigh(matrices)
    except torch.linalg.LinAlgError:  # type: ignore[attr-defined]
        log.warning("eigh did not converge; retrying in float64 on the CPU")
        values, vectors = torch.linalg.eigh(matrices.cpu().double())
        return values.to(matrices), vectors.to(matrices)


def low_band(values: Tensor, keep: int) -> Tensor:
    """Which of the ascending `values` are the `keep` lowest, or repeat the last of those."""
    return values <= values[..., keep - 1, None] + GROUP


def project(matrices: Tensor, signals: Tensor, keep: int) -> Tensor:
    """`signals` (B, N, C) projected on the `low_band` eigenvectors of `matrices` (B, N, N)."""
    if not matrices.is_cpu:
        with reduced_precision(False):
            return purified(matrices, keep) @ signals
    # LAPACK gains little from threads on one matrix, so each thread takes its own.
    threads = torch.get_num_threads()
    with (
        _blas().limit(limits=max(1, threads // len(matrices))),
        ThreadPoolExecutor(threads) as pool,
    ):
        return torch.stack(list(pool.map(_reflected, matrices, signals, [keep] * len(signals))))


def purified(matrices: Tensor, keep: int) -> Tensor:
    """The projectors from matrix products alone, by trace-correcting purification.

    With the spectrum mapped into [0, 1], X^2 lowers the trace and 2X - X^2 raises it; both drive
    eigenvalues to 0 or 1. A matrix whose cut is too narrow to settle goes to `eigh`.
    """
    bound = matrices.abs().sum(2).amax(1)[:, None, None].clamp(min=1)
    x = torch.eye(matrices.shape[1], device=matrices.device) - matrices / bound
    for _ in range(_PURIFICATIONS):
        square, trace = kernels.square(x), _trace(x)
        # Squaring moves the trace by `change`, and 2X - X^2 by as much the other way.
        excess, change = trace - keep, _trace(square) - trace
        x.lerp_(square, torch.where(excess * change <= 0, 1.0, -1.0))
    misses = (_trace(x) - _trace(kernels.square(x))).abs() + (_trace(x) - keep).abs()
    unsettled = misses.flatten() > 1e-3
    if unsettled.any():
        values, vectors = eigh(matrices[unsettled])
        x[unsettled] = vectors * low_band(values, keep)[:, None] @ vectors.mT
    return x


def _trace(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, 1, 2).double().sum(1)[:, None, None]


def _reflected(matrix: Tensor, signal: Tensor, keep: int) -> Tensor:
    """With L = Q T Q^T and T = Z diag Z^T, apply Q to the signal instead of to all of Z."""
    size, columns = signal.shape
    a, x = matrix.numpy().copy(), signal.numpy().T.copy()  # Fortran's order
    diagonal, beside, tau = np.empty((3, size), np.float32)
    vectors = np.empty((size, size), np.float32)
    work = np.empty(size * (size + 64) + 8192, np.float32)
    counts = np.empty(5 * size + 3, np.int32)

    def reflect(direction: bytes) -> None:
        _lapack(
            "sormtr", b"L", b"L", direction, size, columns, a, size, tau, x, size, work, len(work)
        )

    _lapack("ssytrd", b"L", size, a, size, diagonal, beside, tau, work, len(work))
    _lapack(
        "sstedc", b"I", size, diagonal, beside, vectors, size, work, len(work), counts, len(counts)
    )
    low = vectors[: int(low_band(torch.from_numpy(diagonal), keep).sum())]
    reflect(b"T")
    x[:] = x @ low.T @ low
    reflect(b"N")
    return torch.from_numpy(x).T


@cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (loads the library that is to be limited)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def _lapack(name: str, *args: bytes | int | np.ndarray) -> None:
    """Call SciPy's LAPACK through ctypes, which, unlike its wrappers, lets go of the GIL."""
    from numba.extending import get_cython_function_address

    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    info = np.zeros(1, np.int32)
    arrays = [np.array(arg, np.int32 if isinstance(arg, int) else None, copy=None) for arg in args]
    routine = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(args) + 1))(address)
    routine(*(array.ctypes.data for array in [*arrays, info]))
    if info[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with code {info[0]}")
