"""Work in batches that fit the device."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from gsda.runtime.machine import processor
from gsda.runtime.progress import log

# On a CPU the batch ignores free memory, so that runs repeat exactly, and stays in cache.
CPU_POINTS_PER_THREAD = 2048
CPU_PAIRS = 2**26  # of points, whatever the threads: each takes up to 16 bytes in a graph basis
GPU_POINTS = 2**18  # enough to fill a large card
GPU_MOST_POINTS = 2**20  # so that 1,024 channels of them stay within 32-bit indices
# A first guess for a small one: what the unfused DGCNN holds. Heavier models shrink from there.
GPU_BYTES_PER_POINT = 65_536


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def device_name() -> str:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else processor()


def batch_size(
    points: int, device: torch.device, cpu_batch: int | None = None, lightness: float = 1
) -> int:
    """How many clouds of this many points to take at once."""
    if device.type == "cuda":
        free, _ = torch.cuda.mem_get_info(device)
        free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        room = free * 2 // 3 // (int(GPU_BYTES_PER_POINT / lightness) + 8 * points)
        return max(1, min(room, int(lightness * GPU_POINTS), GPU_MOST_POINTS) // points)
    share = torch.get_num_threads() * int(lightness * CPU_POINTS_PER_THREAD)
    return cpu_batch or max(1, min(share // points, CPU_PAIRS // points**2))


def attack_batch_size(
    model: torch.nn.Module, points: int, device: torch.device, cpu_batch: int | None = None
) -> int:
    """The `batch_size` of attacks on `model`."""
    lightness = getattr(model, "lightness", 1)
    if device.type == "cuda" and lightness >= 1:
        lightness *= 2  # to spread the fixed cost of a step's hundred small kernels
    return batch_size(points, device, cpu_batch, lightness)


def in_batches[T](work: Callable[[slice], T], stop: int, size: int, start: int = 0) -> Iterator[T]:
    """Call `work` on consecutive slices, halving their size whenever the GPU's memory runs out."""
    while start < stop:
        rows = slice(start, min(start + size, stop))
        try:
            result = work(rows)
        except torch.OutOfMemoryError:
            size = (rows.stop - start) // 2
            if not size:
                raise
            log.warning("out of GPU memory; going on with batches of %d", size)
            continue
        yield result
        start = rows.stop


def mapped(function: Callable[..., torch.Tensor], *clouds: torch.Tensor) -> torch.Tensor:
    """`function` of equally long tensors, the first being clouds, evaluated in batches."""
    first = clouds[0]
    size = batch_size(first.shape[1], first.device)
    parts = in_batches(lambda rows: function(*(c[rows] for c in clouds)), len(first), size)
    return torch.cat(list(parts))


@contextmanager
def reduced_precision(allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 on a GPU, and integer products in our CPU kernels, within the block."""
    backends = torch.backends.cuda.matmul, torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = "tf32" if allowed else "ieee"
        yield
    finally:
        for backend, precision in zip(backends, before, strict=True):
            backend.fp32_precision = precision


def precision_is_reduced() -> bool:
    return torch.backends.cuda.matmul.fp32_precision == "tf32"
