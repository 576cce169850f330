"""A data set as a run stores it: clouds of one size, y up, in the unit ball."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np

from gsda.data.convention import CONVENTION, check_convention
from gsda.runtime.files import PathLike, atomic, check_stamp, stamp
from gsda.settings.errors import reading


@dataclass(frozen=True)
class Split:
    points: np.ndarray  # (shapes, points, 3), float32
    labels: np.ndarray  # (shapes,), int64
    ids: list[str]


@dataclass(frozen=True)
class Dataset:
    name: str
    classes: list[str]
    train: Split
    test: Split

    def save(self, path: PathLike) -> None:
        digest = hashlib.sha256()
        with atomic(path) as scratch, h5py.File(scratch, "w") as file:
            for name, split in (("train", self.train), ("test", self.test)):
                file[f"{name}/points"], file[f"{name}/labels"] = split.points, split.labels
                file[f"{name}/ids"] = split.ids
                digest.update(np.ascontiguousarray(split.points).data)
                digest.update(np.ascontiguousarray(split.labels).data)
            summary = {
                "dataset": self.name,
                "classes": self.classes,
                "points": self.train.points.shape[1],
                "train_shapes": len(self.train.ids),
                "test_shapes": len(self.test.ids),
                "data_hash": digest.hexdigest(),
            }
            write_header(file, "dataset", summary)


def write_header(file: h5py.File, kind: str, header: dict[str, Any]) -> None:
    file.attrs["gsda"] = json.dumps({**stamp(kind), **CONVENTION, **header})


def read_header(path: PathLike, kind: str = "dataset") -> dict[str, Any]:
    """What one of our HDF5 files says of itself, once its format and convention are checked."""
    with reading(path), h5py.File(path) as file:
        header = json.loads(file.attrs.get("gsda", "{}"))
        check_stamp(kind, header)
        check_convention(header)
    return {key: value for key, value in header.items() if key not in stamp(kind)}


def read_split(path: PathLike, name: str) -> Split:
    read_header(path)
    with h5py.File(path) as file:
        group = file[name]
        return Split(group["points"][:], group["labels"][:], list(group["ids"].asstr()[:]))


def interleaved(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All rows in a random order that takes the classes in turn, so any prefix is balanced."""
    order = rng.permutation(len(labels))
    turn = np.empty(len(labels), int)
    for label in np.unique(labels):
        mine = labels[order] == label
        turn[mine] = np.arange(mine.sum())
    return order[np.lexsort((labels[order], turn))]


def balanced_rows(labels: np.ndarray, most: int | None) -> np.ndarray:
    """A fixed choice of at most so many rows, balanced over the classes, in their stored order."""
    return np.sort(interleaved(labels, np.random.default_rng(0))[:most])
