"""Adversarial sets: our HDF5 files, IF-Defense's .npz, and PLY for viewers."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from gsda.data.convention import CONVENTION, check_classes, check_convention
from gsda.data.dataset import read_header, write_header
from gsda.runtime.files import PathLike, atomic
from gsda.settings.errors import InputError, reading

NO_TARGET = -1


@dataclass(frozen=True)
class AdversarialSet:
    """Row i of every array belongs to the same attack."""

    adversarial: np.ndarray
    clean: np.ndarray | None  # another group's file may lack it
    labels: np.ndarray
    targets: np.ndarray
    ids: list[str]
    classes: list[str]
    notes: dict[str, Any] = field(default_factory=dict)  # settings, seconds and device


def write_sets(path: PathLike, sets: Mapping[str, AdversarialSet], classes: list[str]) -> None:
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        write_header(file, "adversarial", {"classes": classes, "sets": list(sets)})
        for number, one in enumerate(sets.values()):
            group = file.create_group(str(number))
            for key in ("adversarial", "clean", "labels", "targets"):
                if getattr(one, key) is not None:
                    group[key] = getattr(one, key)
            group["ids"] = np.array(one.ids, h5py.string_dtype())
            group.attrs["notes"] = json.dumps(one.notes)


def read_set(paths: Sequence[PathLike], name: str | None = None) -> AdversarialSet:
    """The named set, or the only one, joined from the shards that hold it."""
    shards = [shard for path in paths if (shard := _read_shard(path, name)).ids]
    if not shards:
        raise InputError(f"{paths[0]}: holds no clouds")

    def joined(key: str) -> Any:
        parts = [getattr(shard, key) for shard in shards]
        return None if parts[0] is None else np.concatenate(parts)

    notes = shards[0].notes | {"seconds": sum(s.notes.get("seconds", 0) for s in shards)}
    arrays = (joined(key) for key in ("adversarial", "clean", "labels", "targets"))
    return AdversarialSet(*arrays, joined("ids").tolist(), shards[0].classes, notes)  # type: ignore


def _read_shard(path: PathLike, name: str | None) -> AdversarialSet:
    header = read_header(path, "adversarial")
    with reading(path), h5py.File(path) as file:
        names = header["sets"]
        if name not in names and (name or len(names) > 1):
            raise InputError(f"choose one of its sets: {', '.join(map(repr, names))}")
        group = file[str(names.index(name) if name else 0)]
        return AdversarialSet(
            group["adversarial"][:],
            group["clean"][:] if "clean" in group else None,
            group["labels"][:],
            group["targets"][:],
            list(group["ids"].asstr()[:]),
            header["classes"],
            json.loads(group.attrs["notes"]),
        )


def export_npz(path: PathLike, one: AdversarialSet) -> None:
    """IF-Defense's keys, and beside them the clean clouds, class names and convention."""
    kind = np.uint8 if len(one.classes) <= 256 else np.int64
    arrays: dict[str, Any] = {"test_pc": one.adversarial, "test_label": one.labels.astype(kind)}
    if (one.targets != NO_TARGET).all():
        arrays["target_label"] = one.targets.astype(kind)
    if one.clean is not None:
        arrays["clean_pc"] = one.clean
    with atomic(path) as scratch, scratch.open("wb") as file:
        np.savez(file, **arrays, classes=one.classes, ids=one.ids, **CONVENTION)  # type: ignore[arg-type]


def import_npz(path: PathLike, classes: Sequence[str]) -> AdversarialSet:
    """A file in IF-Defense's layout, whose labels count through `classes`."""
    with reading(path), np.load(path, allow_pickle=False) as file:
        if "classes" in file:
            check_classes(file["classes"].tolist(), classes)
            check_convention({key: str(file[key]) for key in CONVENTION})
        clouds, labels = file["test_pc"], file["test_label"].reshape(-1).astype(np.int64)
        if clouds.ndim != 3 or clouds.shape[2] < 3 or len(clouds) != len(labels):
            raise InputError(f"has {len(labels)} labels for test_pc of shape {clouds.shape}")
        if not np.isfinite(clouds).all():
            raise InputError("holds NaN or infinite coordinates")
        targeted = "target_label" in file
        targets = np.full_like(labels, NO_TARGET)
        if targeted:
            targets[:] = file["target_label"].reshape(-1)
        given = np.concatenate([labels, targets] if targeted else [labels])
        if (wrong := given[(given < 0) | (given >= len(classes))]).size:
            raise InputError(f"label {wrong[0]} is out of range for {len(classes)} classes")
        if (targets == labels).any():
            raise InputError(f"the target of cloud {(targets == labels).argmax()} equals its label")
        ids = file["ids"].tolist() if "ids" in file else [str(i) for i in range(len(labels))]
        clouds = clouds[..., :3].astype(np.float32)
        return AdversarialSet(clouds, file.get("clean_pc"), labels, targets, ids, list(classes))


def write_ply(path: PathLike, points: np.ndarray, comment: str = "") -> None:
    """A binary PLY in the array's own precision, which trimesh's writer would not keep."""
    kind, code = ("double", "<f8") if points.dtype == np.float64 else ("float", "<f4")
    comment = comment.replace("end_header", r"end\u005fheader")  # readers stop at those words
    header = ["ply", "format binary_little_endian 1.0", f"comment {comment}".strip()]
    header += [f"element vertex {len(points)}", *(f"property {kind} {axis}" for axis in "xyz")]
    with atomic(path) as scratch:
        scratch.write_bytes(
            "\n".join([*header, "end_header\n"]).encode() + points.astype(code).tobytes()
        )


def export_ply(folder: PathLike, one: AdversarialSet) -> None:
    """Numbered clean and adversarial files, each with its shape, label and target in a comment."""
    for row, (name, label, target) in enumerate(zip(one.ids, one.labels, one.targets, strict=True)):
        aim = None if target == NO_TARGET else one.classes[target]
        comment = json.dumps(
            {"shape": name, "label": one.classes[label], "target": aim, **CONVENTION}
        )
        write_ply(Path(folder, f"{row:05}-adversarial.ply"), one.adversarial[row], comment)
        if one.clean is not None:
            write_ply(Path(folder, f"{row:05}-clean.ply"), one.clean[row], comment)
