"""What a run was made from."""

from typing import Any

from gsda.data.dataset import read_header
from gsda.runtime.files import weights_header, write_json
from gsda.runtime.machine import versions
from gsda.settings.fingerprint import package_digest


def describe(study: dict[str, Any], data: str, weights: str, output: str) -> None:
    """The device is the one that trained `weights`: this job may be on a cluster's login node."""
    found = {
        **read_header(data),
        "device": weights_header(weights)["device"],
        "code": package_digest(),
        "versions": versions(),
    }
    write_json(
        output, "provenance", {"preset": study["config"]["preset"], **found, **study}, indent=1
    )
