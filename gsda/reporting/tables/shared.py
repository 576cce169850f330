"""Captions and columns that several tables have."""

from collections.abc import Callable, Iterable

from gsda.reporting.records import Cell, Records
from gsda.reporting.table import SCALED, Entry, shown
from gsda.settings.registry import ATTACKS, DEFENSES

Row = list[Entry | str]

RATES = "Rates in percent; brackets hold 95% intervals, clustered by shape."
DEFINITIONS = (
    "Distances are means over successful attacks. l2 is the norm of the displacement; Chamfer the "
    "mean squared distance to the nearest point, summed over both directions; Hausdorff the "
    "largest squared distance to the clean cloud."
)


def caption_of(records: Records, experiment: str, *sentences: str, departures: bool = False) -> str:
    methods = [ATTACKS.get(name) for name in records.names(experiment, "attack")]
    methods += [DEFENSES.get(name) for name in records.names(experiment, "defense") if departures]
    notes = [method.note for method in methods if method and method.note]
    return " ".join([*sentences, *notes, records.setting(experiment)])


def distortion_columns(metrics: Iterable[str]) -> tuple[list[str], Callable[[Cell | None], Row]]:
    """Headings and entries for success and these distances."""
    names = list(metrics)
    headings = ["Success", *(SCALED[name][0] for name in names)]
    return headings, lambda cell: [shown(cell, name) for name in ["success", *names]]
