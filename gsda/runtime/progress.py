"""Progress and time left: a bar in a terminal, a line now and then in a job's log."""

import logging
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm

log = logging.getLogger("gsda")


class _Lines:
    """A stream for tqdm that logs each redraw, since the bars of parallel jobs would collide."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info(text.strip())

    def flush(self) -> None:
        pass


def progress(items: Iterable[Any] | None, label: str, **options: Any) -> tqdm:
    """A tqdm over `items` that stays silent for short work, or with neither log nor terminal."""
    if log.handlers:
        line = "{desc}: {percentage:.0f}% in {elapsed}, {remaining} left"
        lines = {"file": _Lines(), "bar_format": line, "position": 0}
        return tqdm(items, label, mininterval=20, maxinterval=60, delay=5, **lines, **options)
    return tqdm(items, label, delay=2, leave=False, disable=None, **options)
