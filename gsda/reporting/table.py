"""A table as plain text in cells, whichever way it is shown."""

import math
import textwrap
from dataclasses import dataclass, field

from gsda.reporting.records import Cell
from gsda.reporting.statistics import Estimate

NOT_RUN, DASH = "not run", "\N{EN DASH}"


@dataclass(frozen=True)
class Entry:
    text: str
    interval: str = ""

    def __str__(self) -> str:
        return f"{self.text} {self.interval}".strip()


@dataclass
class Table:
    title: str
    caption: str
    columns: list[str]
    rows: list[list[Entry | str]]
    labels: int = 1  # leading columns of text
    groups: list[tuple[str, int]] = field(default_factory=list)  # spans over the other columns
    prose: bool = False  # cells are sentences, which wrap

    def body(self) -> list[tuple[bool, list[Entry]]]:
        """Each row, with repeats of the labels above it blank, and whether it opens a block."""
        shown: list[tuple[bool, list[Entry]]] = []
        above: list[Entry | str] = [""] * self.labels
        for row in self.rows:
            same = next((i for i in range(self.labels - 1) if row[i] != above[i]), self.labels - 1)
            entries = [e if isinstance(e, Entry) else Entry(e) for e in [""] * same + row[same:]]
            shown.append((bool(shown) and not same and (self.labels > 1 or self.prose), entries))
            above = row
        return shown

    def text(self) -> str:
        """For a terminal."""
        spans = [""] * self.labels + [n * (i == 0) for n, size in self.groups for i in range(size)]
        grid = [spans] * bool(self.groups) + [self.columns]
        grid += [[str(entry) for entry in row] for _, row in self.body()]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in grid]
        lines.insert(1 + bool(self.groups), "-" * max(map(len, lines)))
        return "\n".join([self.title, *lines, textwrap.fill(self.caption, 100), ""])


def percent(estimate: Estimate, decimals: int = 0) -> Entry:
    return number(estimate, 100, decimals)


def number(estimate: Estimate, factor: float = 1, decimals: int | None = None) -> Entry:
    """To three significant digits unless `decimals` are given; a dash where nothing applies."""
    value, low, high = (factor * x for x in estimate[:3])
    if math.isnan(value):
        return Entry(DASH)
    if decimals is None:
        decimals = min(4, max(0, 2 - math.floor(math.log10(abs(value) or 1))))
    interval = "" if math.isnan(high) else f"[{low:z.{decimals}f}, {high:z.{decimals}f}]"
    return Entry(f"{value:z.{decimals}f}", interval)


# How each metric is headed and scaled.
SCALED = {
    "l2": ("l2", 1),
    "median_l2": ("Median l2", 1),
    "chamfer": ("Chamfer ×1e4", 1e4),
    "hausdorff": ("Hausdorff ×1e3", 1e3),
    "curvature": ("Curvature ×1e3", 1e3),
    "spectral": ("Spectral", 1),
    "low_band": ("Low band", 1),
    "seconds": ("Seconds", 1),
}


def shown(cell: Cell | None, metric: str = "success") -> Entry:
    if cell is None:
        return Entry(NOT_RUN)
    if metric in SCALED:
        return number(cell.metric(metric), SCALED[metric][1])
    return percent(cell.metric(metric), int("accuracy" in metric))
