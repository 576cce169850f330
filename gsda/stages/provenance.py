"""What a run was made from."""

import json
from typing import Any

from safetensors import safe_open

from gsda.data.dataset import read_header
from gsda.runtime.files import write_json
from gsda.runtime.machine import versions
from gsda.settings.fingerprint import package_digest


def describe(study: dict[str, Any], data: str, weights: str, output: str) -> None:
    """The device is the one that trained `weights`: this job may be on a cluster's login node."""
    with safe_open(weights, "numpy") as file:
        device = json.loads(file.metadata()["gsda"])["device"]
    found = {
        **read_header(data),
        "device": device,
        "code": package_digest(),
        "versions": versions(),
    }
    write_json(
        output, "provenance", {"preset": study["config"]["preset"], **found, **study}, indent=1
    )
