"""What the subcommands read alike: a model, KEY=VALUE options, and files as a model wants them."""

import sys
from argparse import Namespace
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gsda.data.readers import read_exactly
from gsda.data.releases import lines_of
from gsda.geometry.clouds import PAPER_POINTS, as_clouds, unit_frame, upright
from gsda.models.store import build_foreign, load_model
from gsda.runtime.batches import default_device
from gsda.settings.errors import InputError


def model_of(options: Namespace) -> Any:
    sys.path.append(str(Path.cwd()))
    build = partial(build_foreign, options.code, channels_first=options.channels_first)
    classes = lines_of(options.classes) if options.classes else None
    return load_model(options.model, classes, build=build if options.code else None).to(
        default_device()
    )


def settings_of(options: Namespace) -> dict[str, Any]:
    if wrong := [pair for pair in options.set if "=" not in pair]:
        raise InputError(f"--set {wrong[0]}: write KEY=VALUE")
    return dict(pair.split("=", 1) for pair in options.set)


@dataclass(frozen=True)
class Framed:
    """A file's cloud, upright in the unit ball, and the way back to its own coordinates."""

    original: Tensor
    cloud: Tensor
    up: str

    @classmethod
    def read(cls, path: Path, options: Namespace, model: Any = None) -> "Framed":
        usual = getattr(model, "architecture", {}).get("points", PAPER_POINTS)
        points = read_exactly(path, options.points)
        # Up to twice the usual size is left whole, so that added points are not sampled away.
        if not options.points and len(points) > 2 * usual:
            points = read_exactly(path, usual)
        original = torch.from_numpy(points)
        centre, radius = unit_frame(original)
        cloud = as_clouds(upright((original - centre) / radius, options.up), str(path))
        return cls(original, cloud, options.up)

    def restored(self, cloud: Tensor) -> np.ndarray:
        centre, radius = unit_frame(self.original)
        return (upright(cloud.double(), self.up, undo=True) * radius + centre).numpy()
