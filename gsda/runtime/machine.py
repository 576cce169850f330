"""The cores and cards that are at hand, found without importing torch."""

import atexit
import gc
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from gsda import __version__

WORKFLOW = "GSDA_WORKFLOW_PID"  # set by the Snakemake that starts a job; on a cluster, its own


def cores() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def collect_less() -> None:
    """Spare a process seconds at each end: torch and Numba make many objects and little garbage."""
    gc.set_threshold(200_000)
    # Triton would list at length whatever of its own is left uncollected.
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    return named[1] if named else platform.processor() or platform.machine()


def versions() -> dict[str, str]:
    packages = "torch", "numba", "numpy", "scipy"
    found = {name: version(name) for name in packages}
    return {"gsda": __version__, "python": platform.python_version(), **found}


def cards() -> list[str]:
    """The GPUs, as values for CUDA_VISIBLE_DEVICES."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [card for card in visible.split(",") if card not in ("", "-1")]
    if not shutil.which("nvidia-smi"):
        return []
    listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False)
    return re.findall(r"UUID: (GPU-[\w-]+)", listing.stdout)


@contextmanager
def own_card() -> Iterator[None]:
    """Hold a card that no other job of this user holds, and hide the rest from this process.

    A lone card may be a scheduler's, and its number mean another card to another workflow, so only
    the jobs of one workflow take turns on it.
    """
    if not (present := cards()):
        yield
        return
    import torch  # takes seconds, in which another job may use the card
    from filelock import FileLock, Timeout

    owner = os.getuid() if present[1:] else f"{os.getuid()}-{os.getenv(WORKFLOW, os.getpid())}"
    while True:
        for card in present:
            lock = FileLock(Path(tempfile.gettempdir(), f"gsda-{owner}-card-{card}.lock"))
            with suppress(Timeout):
                lock.acquire(blocking=False)
            if lock.is_locked:
                os.environ["CUDA_VISIBLE_DEVICES"] = card
                try:
                    yield
                finally:
                    torch.cuda.empty_cache()  # the next job sizes its batches by what is free
                    lock.release()
                return
        time.sleep(0.05)
