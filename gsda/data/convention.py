"""What data and weights must agree on: class names, the up axis and the scale."""

from collections.abc import Mapping, Sequence
from typing import Any

from gsda.settings.errors import InputError

# Data is brought into this convention when it is read.
CONVENTION = {"up": "y", "scale": "unit-ball"}


def check_convention(header: Mapping[str, Any]) -> None:
    for key, ours in CONVENTION.items():
        if header[key] != ours:
            raise InputError(f"was made for {key}={header[key]!r}, but the data has {key}={ours!r}")


def check_classes(stored: Sequence[str], wanted: Sequence[str]) -> None:
    if len(stored) != len(wanted):
        raise InputError(f"has {len(stored)} classes, but the data has {len(wanted)}")
    for label, (a, b) in enumerate(zip(stored, wanted, strict=True)):
        if a != b:
            raise InputError(f"calls class {label} {a!r}, but the data calls it {b!r}")
